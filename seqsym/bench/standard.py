"""The rules for a standard run. Each function lists the reasons why a run departs from them."""

from collections.abc import Mapping

from seqsym.baselines.presets import Tier
from seqsym.bench.config import Setup
from seqsym.bench.data import RunData
from seqsym.generators.catalog import built_in, published_fingerprint
from seqsym.generators.recipe import SPLITS, Recipe
from seqsym.generators.sequences import Sequences
from seqsym.sources.source import SourceInfo

BATCH = 32
"""A tier's budget is its steps times this many sequences."""
DOUBLE_BUDGET = ("simclr", "cpc")
"""The paper trains these methods on batches of 64, so they may see twice as many sequences."""
PAPER_SEEDS = (1, 2, 3)


def data_departures(setup: Setup, data: RunData) -> list[str]:
    """List why the sequences that a run is scored on are not its tier's."""
    recipe, standard = data.recipe, built_in().get(data.recipe.name)
    if setup.changes:
        changes = ", ".join(f"{key}={value}" for key, value in setup.changes.items())
        return [f"scored with {changes}, which is not what it was trained on"]
    if setup.dev:
        return ["scored on val alone, with --dev"]
    if standard is None or recipe.family_sha256:
        return ["the recipe is not a built-in one"]
    if not recipe.HAS_STANDARD:
        return ["the data is the user's own"]
    usual = standard.definition()
    changed = [key for key, value in recipe.definition().items() if value != usual.get(key)]
    reasons = [f"the recipe has other {', '.join(changed)}"] if changed else []

    if data.missing:
        return reasons + _scoring_departures(data, standard)
    reasons += source_departures(setup, recipe).values()
    sizes = _scoring_departures(data, standard)
    return reasons + sizes or fingerprint_departures(
        setup.dataset, setup.data.sources, data.fingerprints
    )


def source_departures(setup: Setup, recipe: Recipe) -> dict[SourceInfo, str]:
    """Say of each source that is not its tier's why it is not."""
    wants_sample = setup.tier == "quick" and recipe.HAS_SAMPLE
    wanted = "the embedded sample" if wants_sample else "the published source"
    return {
        source: f"{source.name} is not {wanted} of {role}"
        for role, source in setup.data.sources.items()
        if source.is_sample != wants_sample or not source.published
    }


def other_sources(setup: Setup, recipe: Recipe, reasons: list[str]) -> list[str]:
    """Name the sources that are a run's only `reasons`, if they may be near copies."""
    departures = source_departures(setup, recipe)
    may_be_copies = all(s.name in recipe.NEAR_COPIES or not s.published for s in departures)
    are_all = reasons == list(departures.values())
    return [source.name for source in departures] if may_be_copies and are_all else []


def budget(recipe: Recipe, tier: Tier, method: str) -> int:
    """Return the most sequences that a standard run may train on."""
    return getattr(recipe, tier).steps * BATCH * (2 if method in DOUBLE_BUDGET else 1)


def budget_departures(
    standard: Recipe, tier: Tier, method: str, sequences: int | None
) -> list[str]:
    allowed = budget(standard, tier, method)
    if sequences is None:
        return ["its training budget is not declared"]
    if sequences > allowed:
        return [f"{sequences:,} sequences are over the budget of {allowed:,}"]
    return []


def training_departures(setup: Setup, data: RunData, sequences: int | None) -> list[str]:
    standard = built_in().get(setup.dataset, data.recipe)
    reasons = budget_departures(standard, setup.tier, setup.method, sequences)
    if data.manifest and setup.origin == "bench":
        count, usual = data.manifest.splits["train"].count, standard.counts.train
        if not standard.TRAINS_ON_SHARDS:
            reasons.append(f"trained on {count:,} stored sequences in place of the endless stream")
        elif count != usual:
            reasons.append(f"trained on {count:,} stored sequences in place of {usual:,}")
    if setup.tier == "paper" and setup.seed not in PAPER_SEEDS:
        reasons.append("the paper tier takes seeds 1, 2 and 3")
    return reasons


def departures_in_training_data(trained_on: Sequences, data: RunData) -> list[str]:
    """List why the sequences that a model was trained on elsewhere are not its tier's."""
    reasons, ours = [], data.config.sources
    if trained_on.split.name != "train":
        reasons.append(f"trained on the {trained_on.split.name} split")
    if trained_on.recipe.definition() != data.recipe.definition():
        reasons.append(
            f"trained on {trained_on.recipe.name}, with another recipe than it is scored on"
        )
    elif trained_on.sources != ours:
        theirs = " and ".join(source.name for source in trained_on.sources.values())
        scored = " and ".join(source.name for source in ours.values())
        reasons.append(f"trained on {theirs}, which may hold the test objects of {scored}")
    if trained_on.length > data.recipe.context + data.recipe.predicted:
        reasons.append(f"trained on sequences of {trained_on.length} frames")
    return reasons


def _scoring_departures(data: RunData, standard: Recipe) -> list[str]:
    stored = data.manifest.splits if data.manifest else {}
    resized = []
    for name, split in SPLITS.items():
        size = data.recipe.count(split), standard.length(split)
        if name in stored:
            size = stored[name].count, stored[name].length
        # Unless it is set, an unseen split's count follows that of test, which is reported itself.
        if split.unseen and name not in stored and size[0] == data.recipe.counts.usual_unseen:
            continue
        if name != "train" and size != (standard.count(split), standard.length(split)):
            resized.append(name)
    if data.recipe.counts.blocks != standard.counts.blocks:
        resized.append("blocks")
    reasons = [f"scored on another size of {', '.join(resized)}"] if resized else []
    if not data.missing and data.split("long") is None:
        reasons.append("there is no long split to score")
    if data.manifest and data.manifest.seed != 0 and stored.keys() - {"train"}:
        reasons.append(f"scored on shards of seed {data.manifest.seed} in place of 0")
    return reasons


def fingerprint_departures(
    dataset: str, sources: Mapping[str, SourceInfo], found: Mapping[str, Mapping[str, str]]
) -> list[str]:
    return [
        f"the {kind} of {split} do not have the published fingerprint"
        for kind in ("frames", "labels")
        for split in ("test", "long")
        if published_fingerprint(dataset, kind, sources, split)
        not in (None, found.get(kind, {}).get(split))
    ]
