"""The rules find what is wrong with a leaderboard or an entry, and take no run at its word."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, get_args

from seqsym.baselines.method import declarations
from seqsym.baselines.presets import Preset, load_preset
from seqsym.baselines.registry import OURS, find_method
from seqsym.baselines.untrained import BLURRED_LAST, UNTRAINED
from seqsym.bench.config import PROTOCOL_VERSION, DataConfig
from seqsym.bench.standard import PAPER_SEEDS, budget_departures, fingerprint_departures
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, standard_sources
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.entry import (
    RESULTS,
    VERIFIED,
    Entry,
    SubmittedRun,
    Verified,
    entry_paths,
    read_verified,
    require_leaderboard,
)
from seqsym.leaderboard.layout import ROUNDING, layout_problem
from seqsym.leaderboard.pictures import picture_path, picture_problems, pictured
from seqsym.report.published import known_baselines, published_baselines
from seqsym.report.rows import blur_error
from seqsym.scores.errors import EQUIVARIANCE, PREDICTION, UNRELATED
from seqsym.scores.score import dig
from seqsym.scores.suite import disagreements, panels
from seqsym.sources.source import SAMPLE


def check(folder: Path, base: Path | None = None) -> list[Entry]:
    """Return a leaderboard's entries, or raise one error that lists all its problems.

    For a pull request, `base` is the leaderboard as it was before.
    """
    for given in filter(None, (folder, base)):
        require_leaderboard(given)
    entries, problems = dict[str, Entry](), []
    for path in entry_paths(folder):
        try:
            entry = Entry.load(path)
            read_verified(folder, entry.name)
        except SeqsymError as error:
            problems.append(str(error))
            continue
        problems += [f"{path}: {why}." for why in objections(entry)]
        if path.name != f"{entry.name}.json":
            problems.append(f"{path}: the file must be named {RESULTS}/{entry.name}.json.")
        if entries.setdefault(entry.name.lower(), entry) is not entry:
            problems.append(f"{path}: the name {entry.name} is taken.")
    problems += other_baselines(entries.values())
    if not problems:  # A picture is judged by its row, so the rows must be sound first.
        problems += picture_problems(folder, entries.values())
    if base and not problems:
        problems += _verified_pictures(entries.values(), folder, base)
    if base:
        problems += [*_not_for_submitters(folder, base), *_taken_over(entries, base)]
    if problems:
        raise SeqsymError(
            "\n".join([f"The leaderboard has {len(problems)} problem(s).", *problems])
        )
    return list(entries.values())


def other_baselines(entries: Iterable[Entry]) -> Iterator[str]:
    """Find the runs whose baselines differ from the known ones, although their data is the same.

    Where we have not had a board's data, the first entry's scores of each baseline stand.
    """
    known = {
        (board["identity"], name): ("ours", metrics)
        for board in published_baselines().values()
        for name, metrics in board["baselines"].items()
    }
    for entry, run in [(one, run) for one in entries for run in one.runs]:
        identity = _identity(run)
        for name, metrics in {} if layout_problem(run) else run.baselines.items():
            if name in ("mean-frame", BLURRED_LAST) and run.data.identity != identity:
                continue  # These two baselines use the mean frame of the run's own shards.
            whose, right = known.setdefault((identity, name), (f"{entry.name}'s", metrics))
            if gap := next(disagreements(right, metrics), None):
                yield f"{entry.name}, {run.title}: its baseline {name} is not {whose}: {gap}."
                break


def _identity(run: SubmittedRun) -> str:
    """Return the identity of the data that a run stands for, even if it read that from shards."""
    return _standard_identity(run) or run.data.identity


def _standard_identity(run: SubmittedRun) -> str | None:
    """Return the identity of the standard recipe when it is rendered from the run's sources.

    A dataset that is only ever read from shards has none.
    """
    if (recipe := built_in().get(run.dataset)) is None or recipe.TRAINS_ON_SHARDS:
        return None
    values = recipe.model_dump(mode="json", by_alias=True)
    return DataConfig(recipe=values, sources=run.data.sources).identity()


def _not_for_submitters(folder: Path, base: Path) -> Iterator[str]:
    for path in sorted(folder.glob(f"{VERIFIED}/*")):
        before = base / VERIFIED / path.name
        if not (path.is_file() and before.is_file() and _marks(path) <= _marks(before)):
            yield f"{path}: only a maintainer may mark a row verified. Leave this file out."


def _marks(path: Path) -> set[tuple[str, str]]:
    return {(key, mark.model_dump_json()) for key, mark in Verified.read_file(path).runs.items()}


def _verified_pictures(entries: Iterable[Entry], folder: Path, base: Path) -> Iterator[str]:
    """Find the pictures of verified runs that are changed or gone."""
    for entry in entries:
        checked = read_verified(base, entry.name).runs
        for run in (run for run in pictured(entry) if run.content_hash() in checked):
            new, old = (picture_path(place, entry.name, run) for place in (folder, base))
            if old.exists() and not (new.exists() and old.read_bytes() == new.read_bytes()):
                yield f"{new}: only a maintainer may change the picture of a verified run."


def _taken_over(entries: Mapping[str, Entry], base: Path) -> Iterator[str]:
    before = {old.name.lower(): old for old in map(Entry.load, entry_paths(base))}
    for name, entry in entries.items():
        if entry.keeps_name and not (name in before and before[name].keeps_name):
            yield from (f"{entry.name}: {why}." for why in _about_name(entry))
    for old in before.values():
        if (new := entries.get(old.name.lower())) is None:
            yield f"{old.name}: only a maintainer may remove an entry."
        elif new.runs[0].method != old.runs[0].method:
            yield f"{old.name}: the name is taken by the method {old.runs[0].method}."


def objections(entry: Entry) -> Iterator[str]:
    """Yield each rule that an entry breaks."""
    methods = sorted({run.method for run in entry.runs})
    if len(methods) > 1:
        yield f"an entry is one method, and these runs are of {', '.join(methods)}"
    if not entry.keeps_name:
        yield from _about_name(entry)
    for runs in entry.rows():
        yield from (f"{runs[0].dataset}, {runs[0].tier} tier: {why}" for why in _about_row(runs))
        for run in runs:
            yield from (f"{run.title}: {why}" for why in _about_run(run))


def _about_name(entry: Entry) -> Iterator[str]:
    """A built-in method's names each stand for one preset of it, on every board."""
    name, first = entry.name.lower(), entry.runs[0]
    owners = {f"{method}-{preset}": method for method in OURS for preset in get_args(Preset)}
    owner = name if name in OURS else owners.get(name)
    if name in UNTRAINED or owner not in (None, first.method):
        yield f"the name {entry.name} is taken by a built-in method"
    elif owner and (names := set(map(_built_in_name, entry.runs))) != {name}:
        right = names.pop() if len(names) == 1 else None
        cure = f"name this entry {right}" if right else "choose a name of your own"
        yield f"the name {entry.name} stands for another preset or network, so {cure}"
    if first.method in OURS and (first.source_sha256 or first.origin == "external"):
        yield f"{first.method} is the name of a built-in method, and these runs have other code"


def _built_in_name(run: SubmittedRun) -> str | None:
    """Return NAME or NAME-PRESET for a built-in method's run, if it has its preset's network."""
    preset: Any = run.preset or "paper"  # A run of the authors' code names none.
    if run.method not in OURS or preset not in get_args(Preset):
        return None
    if run.training_sequences == 0:  # With nothing to train, the preset makes no difference.
        return run.method
    network = run.setting("method", "network")
    options = load_preset(find_method(run.method), run.tier, preset).options
    if network != options.get("network", network):
        return None
    return run.method if preset == "paper" else f"{run.method}-{preset}"


def _about_row(runs: Sequence[SubmittedRun]) -> Iterator[str]:
    first, seeds = runs[0], [run.seed for run in runs]
    listed = ", ".join(map(str, seeds))
    if any((run.settings, run.data) != (first.settings, first.data) for run in runs):
        yield "its runs differ in their settings or data; give only those of one preset"
    elif len(set(seeds)) < len(seeds):
        yield f"a seed is there twice, in {listed}"
    elif first.tier == "paper" and tuple(seeds) != PAPER_SEEDS:
        yield f"the paper tier takes exactly seeds 1, 2 and 3, not {listed}"
    elif 1 not in seeds:
        yield f"the quick tier needs seed 1, and has only {listed}"
    for field in (
        "parameters",
        "training_sequences",
        "declares",
        "origin",
        "source_sha256",
        "near_copy",
    ):
        if any(getattr(run, field) != getattr(first, field) for run in runs):
            yield f"its seeds differ in their {field}"
    if len({(run.method_version, run.built_in_sha256) for run in runs}) > 1:
        yield "its seeds were trained by different built-in code; train them all with one"
    if not (finished := [run for run in runs if run.status == "finished"]):
        yield "every seed diverged"
    for one, other in combinations(finished, 2):
        same_weights = one.weights_sha256 and one.weights_sha256 == other.weights_sha256
        # A model that is not trained at all may well be the same for every seed.
        if (
            same_weights or _errors_or_all(one) == _errors_or_all(other)
        ) and one.training_sequences:
            yield f"seeds {one.seed} and {other.seed} are one run, with the same weights or scores"
        if lacking := _scores_in(one.metrics) ^ _scores_in(other.metrics):
            yield f"only one of seeds {one.seed} and {other.seed} has {min(lacking)}"


def _errors_or_all(run: SubmittedRun) -> object:
    return run.metrics.get("test", {}).get("prediction_error") or run.metrics


def _scores_in(metrics: Any, path: str = "") -> set[str]:
    """Return the dotted name of each score in nested metrics."""
    if not isinstance(metrics, dict):
        return {path}
    return {
        name
        for key, value in metrics.items()
        for name in _scores_in(value, f"{path}.{key}".lstrip("."))
    }


def _about_run(run: SubmittedRun) -> Iterator[str]:
    is_only_source = 0 < len(run.other_sources) == len(run.reasons)
    known = SubmittedRun.model_fields["format_version"].default, PROTOCOL_VERSION
    if (run.format_version, run.protocol_version) != known:
        yield f"format version {run.format_version} of protocol {run.protocol_version} is unknown"
    elif run.near_copy and (run.standard or run.data.standard or not is_only_source):
        yield (
            "a run on a near copy is standard in all but its source, and this one is not "
            f"({'; '.join(run.reasons) or 'it says that it is standard'})"
        )
    elif not run.near_copy and (not run.standard or run.reasons or not run.data.standard):
        hint = ". If that is a resized or compressed copy, say so with --near-copy SENTENCE"
        why = "; ".join(run.reasons) or "so it says"
        yield f"not standard ({why}){hint if run.other_sources else ''}"
    elif run.dev or run.changes:
        yield "it was scored with --dev, or on other data than its own"
    elif run.dataset not in built_in() or not built_in()[run.dataset].HAS_STANDARD:
        yield "its dataset is not a built-in one"
    else:
        recipe = built_in()[run.dataset]
        yield from budget_departures(recipe, run.tier, run.method, run.training_sequences)
        yield from _about_cost(run)
        yield from _about_code(run)
        yield from _about_data(run, recipe)
        yield from _about_scores(run, recipe)
        if run.origin != "external" and run.status == "finished" and not run.weights_sha256:
            yield "the hash of its weights is missing"


def _about_cost(run: SubmittedRun) -> Iterator[str]:
    steps, batch = run.setting("training", "steps"), run.setting("training", "batch_size")
    had_nothing_to_train = run.steps == run.training_sequences == 0
    if steps is None and (run.origin == "external" or had_nothing_to_train):
        return
    if not (type(steps) is type(batch) is int):
        yield "its settings lack `steps` or `batch_size`"
    elif (steps, steps * batch) != (run.steps, run.training_sequences):
        yield (
            f"its settings make {steps:,} steps and {steps * batch:,} sequences, "
            f"but it reports {run.steps} and {run.training_sequences}"
        )
    if not run.parameters:
        yield "its parameter count is missing"


def _about_code(run: SubmittedRun) -> Iterator[str]:
    is_built_in = run.origin != "external" and run.method in OURS and not run.source_sha256
    if run.source_sha256 and run.settings.get("source") != run.source_sha256[:12]:
        yield "its settings have another hash of its code than source_sha256"
    if run.origin == "bench" and not (is_built_in or run.source_sha256):
        yield "a user's method has a hash of its code, and this one has none"
    if is_built_in and (missing := set(declarations(OURS[run.method])) - set(run.declares)):
        yield f"{run.method} must declare {', '.join(sorted(missing))}"


def _about_data(run: SubmittedRun, recipe: Recipe) -> Iterator[str]:
    wanted = recipe.standard_sources(sample=run.tier == "quick" and recipe.HAS_SAMPLE)
    sources, known = run.data.sources, standard_sources()
    # MNIST's sample is the same everywhere, so nobody needs a near copy of it.
    copied = {
        role
        for role, source in sources.items()
        if run.near_copy and source.name in run.other_sources
        if recipe.NEAR_COPIES or not (source.published or wanted.get(role, "").startswith(SAMPLE))
    }
    if sources.keys() != wanted.keys() or any(
        sources[role].name != wanted[role] for role in wanted.keys() - copied
    ):
        yield f"its sources must be {' and '.join(wanted.values()) or 'none'}"
        return
    for source in (s for role, s in sources.items() if s.published or role not in copied):
        right = known.get(source.name)
        if not (source.published and right and right.sha256 in (None, source.sha256)):
            yield f"{source.name} does not have the published hash"
    yield from fingerprint_departures(run.dataset, sources, run.data.fingerprints)
    # Shards are part of a run's identity, and only a run of seqsym's own is known to have none.
    if run.origin == "bench" and _standard_identity(run) not in (None, run.data.identity):
        yield "the hash of its data is not that of the standard recipe"


def _about_scores(run: SubmittedRun, recipe: Recipe) -> Iterator[str]:
    if bool(run.metrics) != (run.status == "finished"):
        yield "a finished run has scores, and a diverged one has none"
    # A run with no blur of its own is held against its board's.
    if {*run.baselines, BLURRED_LAST} != set(UNTRAINED):
        yield f"its baselines must be {', '.join(UNTRAINED)}"
    if problem := layout_problem(run):
        yield problem
        return
    # None of our scores can be negative, but for rounding. A user's own can be anything.
    for column in (column for panel in panels([run.metrics]) for column in panel.columns):
        number = column.read(run.metrics)
        if number is not None and not -ROUNDING <= number <= column.most + ROUNDING:
            yield f"{column.key} cannot be {number}"
    for name, metrics in {"": run.metrics, **run.baselines}.items():
        predicts = name or PREDICTION.read(metrics) is not None
        for split, length in (*recipe.lengths, ("val", recipe.lengths.test)):
            for score in (PREDICTION.key, EQUIVARIANCE.key, UNRELATED.key):
                errors, horizons = dig(metrics, (split, score)), length - recipe.context
                needed = predicts and score == PREDICTION.key and split != "val"
                if (needed or errors is not None) and len(errors or ()) != horizons:
                    yield f"{name}.{split}.{score} must have {horizons} horizons".lstrip(".")

    blur = blur_error(known_baselines(_identity(run))) or blur_error(run.baselines)
    unrelated = UNRELATED.read(run.metrics)
    if blur is not None and unrelated is not None and unrelated < blur / 3:
        yield (
            f"its unrelated error of {unrelated:.2f} is under a third of {BLURRED_LAST}'s "
            f"{blur:.2f}. With a stranger's transition, only a model that already knows the test "
            "frames can predict so well"
        )
    elif unrelated is None and EQUIVARIANCE.read(run.metrics) is not None:
        yield "it has an equivariance error, so it must have the unrelated control too"
