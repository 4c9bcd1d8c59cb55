"""What is wrong with a leaderboard or an entry. Nothing here takes a run's word for anything."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from seqsym.baselines.registry import BUILT_IN
from seqsym.baselines.untrained import UNTRAINED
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
    entry_paths,
    published_baselines,
    read_verified,
)
from seqsym.scores.errors import PREDICTION
from seqsym.scores.score import dig
from seqsym.scores.suite import disagreements, panels


def check(folder: Path, base: Path | None = None) -> list[Entry]:
    """The entries, if all is well. `base` is the leaderboard that a pull request would change."""
    if not folder.is_dir() or (folder.name == RESULTS and any(folder.glob("*.json"))):
        raise SeqsymError(
            f"{folder} is not a leaderboard. Give --leaderboard the folder that has {RESULTS}/."
        )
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
    problems += _other_baselines(entries.values())
    if base:
        problems += [*_not_for_submitters(folder, base), *_taken_over(entries, base)]
    if problems:
        raise SeqsymError(
            "\n".join([f"The leaderboard has {len(problems)} problem(s).", *problems])
        )
    return list(entries.values())


def _other_baselines(entries: Iterable[Entry]) -> Iterator[str]:
    """They depend on the data alone. Where we have not had that, the first entry's stand."""
    known = {
        board["identity"]: ("ours", board["baselines"]) for board in published_baselines().values()
    }
    for entry, run in [(one, run) for one in entries for run in one.runs]:
        identity = _standard_identity(run) or run.data.identity
        whose, baselines = known.setdefault(identity, (f"{entry.name}'s", run.baselines))
        with suppress(TypeError):  # which `objections` has named
            for name, metrics in baselines.items():
                if name == "mean-frame" and run.data.identity != identity:
                    continue  # it is the mean of that run's own shards
                if gap := next(disagreements(metrics, run.baselines.get(name, {})), None):
                    yield f"{entry.name}, {run.title}: its baseline {name} is not {whose}: {gap}."
                    break


def _standard_identity(run: SubmittedRun) -> str | None:
    """Of its dataset, when that is rendered from its sources. None if it is only ever in shards."""
    if (recipe := built_in().get(run.dataset)) is None or recipe.TRAINS_ON_SHARDS:
        return None
    values = recipe.model_dump(mode="json", by_alias=True)
    return DataConfig(recipe=values, sources=run.data.sources).identity()


def _not_for_submitters(folder: Path, base: Path) -> Iterator[str]:
    for path in sorted(folder.glob(f"{VERIFIED}/*")):
        before = base / VERIFIED / path.name
        if not (path.is_file() and before.is_file() and before.read_bytes() == path.read_bytes()):
            yield f"{path}: only a maintainer may mark a row verified. Leave this file out."


def _taken_over(entries: Mapping[str, Entry], base: Path) -> Iterator[str]:
    for old in map(Entry.load, entry_paths(base)):
        if (new := entries.get(old.name.lower())) is None:
            yield f"{old.name}: only a maintainer may remove an entry."
        elif new.runs[0].method != old.runs[0].method:
            yield f"{old.name}: the name is taken by the method {old.runs[0].method}."


def objections(entry: Entry) -> Iterator[str]:
    methods = sorted({run.method for run in entry.runs})
    if len(methods) > 1:
        yield f"an entry is one method, and these runs are of {', '.join(methods)}"
    reserved = entry.name.lower()
    owner = reserved.removesuffix("-compact")
    if reserved in UNTRAINED or (owner in BUILT_IN and methods != [owner]):
        yield f"the name {entry.name} is taken by a built-in method"
    # Runs from before there were presets record none, and stay as they were named.
    others = {run.preset for run in entry.runs if run.tier == "paper"} - {None, "paper"}
    if reserved in BUILT_IN and others:
        yield (
            f"on a paper-tier board the name {entry.name} is kept for the paper's preset, "
            f"so name this entry {reserved}-{min(map(str, others))}"
        )
    for runs in entry.rows():
        yield from (f"{runs[0].dataset}, {runs[0].tier} tier: {why}" for why in _about_row(runs))
        for run in runs:
            yield from (f"{run.title}: {why}" for why in _about_run(run))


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
    for field in ("parameters", "training_sequences", "declares", "origin", "source_sha256"):
        if any(getattr(run, field) != getattr(first, field) for run in runs):
            yield f"its seeds differ in their {field}"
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
    if not isinstance(metrics, dict):
        return {path}
    return {
        name
        for key, value in metrics.items()
        for name in _scores_in(value, f"{path}.{key}".lstrip("."))
    }


def _about_run(run: SubmittedRun) -> Iterator[str]:
    if run.format_version != 1 or run.protocol_version != PROTOCOL_VERSION:
        yield f"format version {run.format_version} of protocol {run.protocol_version} is unknown"
    elif not run.standard or run.reasons or not run.data.standard:
        yield f"not standard ({'; '.join(run.reasons) or 'so it says'})"
    elif run.dev or run.changes:
        yield "it was scored with --dev, or on other data than its own"
    elif run.dataset not in built_in() or not built_in()[run.dataset].HAS_STANDARD:
        yield "its dataset is not a built-in one"
    else:
        recipe = built_in()[run.dataset]
        yield from budget_departures(recipe, run.tier, run.method, run.training_sequences)
        yield from _about_cost(run)
        yield from _about_hashes(run)
        yield from _about_data(run, recipe)
        yield from _about_scores(run, recipe)
        if run.origin != "external" and run.status == "finished" and not run.weights_sha256:
            yield "the hash of its weights is missing"


def _about_cost(run: SubmittedRun) -> Iterator[str]:
    steps, batch = run.settings.get("steps"), run.settings.get("batch_size")
    if run.origin == "external" and steps is None:
        return
    if not (type(steps) is type(batch) is int):
        yield "its settings lack `steps` or `batch_size`"
    elif (steps, steps * batch) != (run.steps, run.training_sequences):
        yield (
            f"its settings make {steps:,} steps and {steps * batch:,} sequences, "
            f"but it claims {run.steps} and {run.training_sequences}"
        )
    if not run.parameters:
        yield "its parameter count is missing"


def _about_hashes(run: SubmittedRun) -> Iterator[str]:
    hashes = {
        "weights_sha256": run.weights_sha256,
        "source_sha256": run.source_sha256,
        "built_in_sha256": run.built_in_sha256,
        "data.identity": run.data.identity,
        **{f"the hash of {source.name}": source.sha256 for source in run.data.sources.values()},
        **{
            f"the fingerprint of {split}'s {kind}": value
            for kind, some in run.data.fingerprints.items()
            for split, value in some.items()
        },
    }
    for name, value in hashes.items():
        if value is not None and not re.fullmatch("[0-9a-f]{64}", value):
            yield f"{name} is not a SHA-256 hash"
    if run.commit is not None and not re.fullmatch("[0-9a-f]{40,64}(-dirty)?", run.commit):
        yield "its commit is not a hash"
    if (
        run.settings.get("source") != (run.source_sha256 and run.source_sha256[:12])
        and run.source_sha256
    ):
        yield "its settings have another hash of its code than source_sha256"
    if run.origin == "bench" and (run.method in BUILT_IN) == bool(run.source_sha256):
        yield "a user's method has a hash of its code, and a built-in one has none"


def _about_data(run: SubmittedRun, recipe: Recipe) -> Iterator[str]:
    wanted = recipe.standard_sources(sample=run.tier == "quick" and recipe.HAS_SAMPLE)
    sources, known = run.data.sources, standard_sources()
    if {role: source.name for role, source in sources.items()} != wanted:
        yield f"its sources must be {' and '.join(wanted.values()) or 'none'}"
        return
    for source in sources.values():
        if not source.published or known[source.name].sha256 not in (None, source.sha256):
            yield f"{source.name} does not have the published hash"
    yield from fingerprint_departures(run.dataset, sources, run.data.fingerprints)
    # Shards are part of a run's identity, and only a run of seqsym's own is known to have none.
    if run.origin == "bench" and _standard_identity(run) not in (None, run.data.identity):
        yield "the hash of its data is not that of the standard recipe"


def _about_scores(run: SubmittedRun, recipe: Recipe) -> Iterator[str]:
    if bool(run.metrics) != (run.status == "finished"):
        yield "a finished run has scores, and a diverged one has none"
    if run.baselines.keys() != set(UNTRAINED):
        yield f"its baselines must be {', '.join(UNTRAINED)}"
    for name, metrics in {"": run.metrics, **run.baselines}.items():
        if unsound := next(_not_numbers(metrics, name), None):
            yield f"{unsound} is not a finite number"
            continue
        try:
            numbers = {c: c.read(metrics) for panel in panels([metrics]) for c in panel.columns}
            wrong = not all(isinstance(number, int | float | None) for number in numbers.values())
        except (TypeError, AttributeError, ValueError):
            wrong = True
        if wrong:
            yield "its scores are not laid out as result.json has them"
            continue
        if name and any(
            n is not None and "prediction_error" not in c.path for c, n in numbers.items()
        ):
            yield f"its baseline {name} can have only prediction errors"
        # None of our scores can be negative, but for rounding. A user's own can be anything.
        for column, number in numbers.items():
            if number is not None and not -1e-6 <= number <= column.most + 1e-6:
                yield f"{column.key} cannot be {number}"
        for split, length in (*recipe.lengths, ("val", recipe.lengths.test)):
            for score in ("prediction_error", "equivariance_error", "unrelated_error"):
                errors, horizons = dig(metrics, (split, score)), length - recipe.context
                needed = (
                    score == "prediction_error"
                    and split != "val"
                    and (name or PREDICTION.read(metrics) is not None)
                )
                if (needed or errors is not None) and not (
                    isinstance(errors, list) and len(errors) == horizons
                ):
                    yield f"{name}.{split}.{score} must have {horizons} horizons".lstrip(".")
                elif errors and min(errors) < 0:
                    yield f"{split}.{score} cannot be {min(errors)}"


def _not_numbers(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            # The one place with words is the list of the factors that a block follows.
            if not (isinstance(item, str) and isinstance(value, list) and "blocks.found" in path):
                yield from _not_numbers(item, f"{path}.{key}".lstrip("."))
    elif type(value) not in (int, float) or not abs(value) < 1e150:
        yield path
