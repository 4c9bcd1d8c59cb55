"""What is wrong with a leaderboard or an entry. Nothing here takes a run's word for anything."""

from collections.abc import Iterator, Mapping, Sequence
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
    read_verified,
)
from seqsym.scores.score import dig
from seqsym.scores.suite import panels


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
    if base:
        problems += [*_not_for_submitters(folder, base), *_taken_over(entries, base)]
    if problems:
        raise SeqsymError(
            "\n".join([f"The leaderboard has {len(problems)} problem(s).", *problems])
        )
    return list(entries.values())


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
    if all(run.status == "diverged" for run in runs):
        yield "every seed diverged"


def _about_run(run: SubmittedRun) -> Iterator[str]:
    if run.format_version != 1 or run.protocol_version != PROTOCOL_VERSION:
        yield f"format version {run.format_version} of protocol {run.protocol_version} is unknown"
    elif not run.standard or run.reasons or not run.data.standard:
        yield f"not standard ({'; '.join(run.reasons) or 'so it says'})"
    elif run.dataset not in built_in():
        yield "its dataset is not a built-in one"
    else:
        recipe = built_in()[run.dataset]
        yield from budget_departures(recipe, run.tier, run.method, run.training_sequences)
        yield from _about_data(run, recipe)
        yield from _about_scores(run, recipe)
        if run.origin != "external" and run.status == "finished" and not run.weights_sha256:
            yield "the hash of its weights is missing"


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
    standard = DataConfig(recipe=recipe.model_dump(mode="json", by_alias=True), sources=sources)
    # Shards are part of a run's identity, and only a run of seqsym's own is known to have none.
    if (
        run.origin == "bench"
        and not recipe.TRAINS_ON_SHARDS
        and run.data.identity != standard.identity()
    ):
        yield "the hash of its data is not that of the standard recipe"


def _about_scores(run: SubmittedRun, recipe: Recipe) -> Iterator[str]:
    if bool(run.metrics) != (run.status == "finished"):
        yield "a finished run has scores, and a diverged one has none"
    if run.baselines.keys() != set(UNTRAINED):
        yield f"its baselines must be {', '.join(UNTRAINED)}"
    for metrics in (run.metrics, *run.baselines.values()):
        if unsound := list(_unsound(metrics, "")):
            yield f"{unsound[0]} is not a finite number from 0 up"
            continue
        try:
            numbers = [c.read(metrics) for panel in panels([metrics]) for c in panel.columns]
            wrong = not all(isinstance(number, int | float | None) for number in numbers)
        except TypeError:
            wrong = True
        if wrong:
            yield "its scores are not laid out as result.json has them"
            continue
        for split, length in recipe.lengths:
            for score in ("prediction_error", "equivariance_error"):
                errors = dig(metrics, (split, score))
                if errors is not None and len(errors) != length - recipe.context:
                    yield f"{split}.{score} must have {length - recipe.context} horizons"


def _unsound(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            # The one place with words is the list of the factors that a block follows.
            if not (isinstance(item, str) and isinstance(value, list) and "blocks.found" in path):
                yield from _unsound(item, f"{path}.{key}".lstrip("."))
    elif type(value) not in (int, float) or not 0 <= value < 1e300:
        yield path
