"""What makes a run standard, as the reasons why one is not."""

from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.generators.catalog import built_in, published_fingerprint
from seqsym.generators.recipe import SPLITS, Recipe

BATCH = 32
"""A tier's budget is its steps times this many sequences."""
PAPER_SEEDS = (1, 2, 3)


def data_departures(config: Config, data: RunData) -> list[str]:
    """Why the sequences that a run is scored on are not its tier's."""
    recipe, standard = data.recipe, built_in().get(data.recipe.name)
    if standard is None:
        return ["the recipe is not a built-in one"]
    usual = standard.definition()
    changed = [key for key, value in recipe.definition().items() if value != usual.get(key)]
    reasons = [f"the recipe has other {', '.join(changed)}"] if changed else []

    wants_sample = config.tier == "quick" and recipe.HAS_SAMPLE
    for role, source in config.data.sources.items():
        if source.is_sample != wants_sample or not source.published:
            wanted = "the embedded sample" if wants_sample else "the published source"
            reasons.append(f"{source.name} is not {wanted} of {role}")

    sizes = _scoring_departures(data, standard)
    return reasons + sizes or _fingerprint_departures(config, data)


def training_departures(config: Config, data: RunData) -> list[str]:
    reasons = []
    standard = built_in().get(config.dataset, data.recipe)
    steps, training = getattr(standard, config.tier).steps, config.training
    if training.steps != steps:
        reasons.append(f"{training.steps:,} steps in place of {steps:,}")
    elif training.batch_size > BATCH:
        reasons.append(f"batches of {training.batch_size} are over the budget of {BATCH}")
    if data.manifest:
        count = data.manifest.splits["train"].count
        reasons.append(f"trained on {count:,} stored sequences in place of the endless stream")
    if config.tier == "paper" and config.seed not in PAPER_SEEDS:
        reasons.append("the paper tier takes seeds 1, 2 and 3")
    return reasons


def _scoring_departures(data: RunData, standard: Recipe) -> list[str]:
    stored = data.manifest.splits if data.manifest else {}
    resized = []
    for name, split in SPLITS.items():
        size = data.recipe.count(split), standard.length(split)
        if name in stored:
            size = stored[name].count, stored[name].length
        if name != "train" and size != (standard.count(split), standard.length(split)):
            resized.append(name)
    reasons = [f"scored on another size of {', '.join(resized)}"] if resized else []
    if data.manifest and data.manifest.seed != 0 and stored.keys() - {"train"}:
        reasons.append(f"scored on shards of seed {data.manifest.seed} in place of 0")
    return reasons


def _fingerprint_departures(config: Config, data: RunData) -> list[str]:
    sources = list(config.data.sources.values())
    return [
        f"the {kind} of {name} do not have the published fingerprint"
        for kind, by_split in data.fingerprints.items()
        for name, found in by_split.items()
        if published_fingerprint(config.dataset, kind, sources, name) not in (None, found)
    ]
