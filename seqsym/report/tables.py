"""A table gathers the runs that may be compared, with the baselines and the paper's rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

from seqsym.baselines.presets import Tier
from seqsym.bench.result import Result
from seqsym.bench.standard import DOUBLE_BUDGET
from seqsym.files import json_hash
from seqsym.generators.catalog import built_in
from seqsym.report.gaps import gap
from seqsym.report.published import CITATION, known_baselines, published_rows
from seqsym.report.published import published as published
from seqsym.report.rows import (
    NEAR_COPY,
    REMARKS,
    UNRANKED,
    Row,
    averages,
    baseline_rows,
    explained,
    grouped,
    mark_best,
    mark_like_a_blur,
    network_words,
    rank_key,
    recipe_settings,
    run_rows,
    value_order,
)
from seqsym.scores.errors import EQUIVARIANCE, FAR, PREDICTION, VAL_ERRORS
from seqsym.scores.score import Column, Metrics, Panel, dig
from seqsym.scores.suite import OWN, panels

Leaderboard = Sequence[tuple[str, Sequence[Result]]]
"""Each of the leaderboard's rows is its entry's name and its seeds."""


@dataclass
class Table:
    dataset: str
    tier: Tier
    reasons: list[str]
    """These are the reasons why the table's runs are not standard."""
    panels: Sequence[Panel]
    rows: list[Row]
    notes: list[str]
    gaps: list[str] = field(default_factory=list)
    """These sentences say whether two of the rows differ by more than noise."""
    ranked: set[str] = field(default_factory=set)
    """These are the names of the rows that are compared with each other."""

    @property
    def columns(self) -> list[Column]:
        return [column for panel in self.panels for column in panel.columns]

    @property
    def runs(self) -> list[Row]:
        return [row for row in self.rows if row.results]

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.tier} tier{' (not standard)' if self.reasons else ''}"


def tables(results: Iterable[Result], leaderboard: Leaderboard | None = None) -> list[Table]:
    """Return one table for each set of runs that may be ranked together.

    Each table also gets those of the `leaderboard`'s rows that have its tier and its data.
    """

    def board(result: Result) -> tuple[Any, ...]:
        kind = (result.dataset, result.tier, result.reasons, result.protocol_version)
        # Standard runs share a budget, in however many steps they spent it.
        return (*kind, 0 if result.standard else result.steps or 0, result.data.identity)

    def order(result: Result) -> tuple[Any, ...]:
        """The tables of a sweep over a key of the recipe come in the order of its values."""
        *kind, identity = board(result)
        recipe = sorted((key, value_order(value)) for key, value in recipe_settings(result).items())
        return *kind, recipe, identity

    ordered = sorted(results, key=lambda result: (result.method, result.seed))
    boards = grouped(ordered, lambda result: json_hash(board(result)))
    found = []
    for alike in sorted(boards, key=lambda alike: order(alike[0])):
        draws = grouped(alike, lambda result: json_hash(result.data.fingerprints))
        for group in draws:
            found.append(table := _table(group, leaderboard))
            if len(draws) > 1:
                table.notes.append(
                    "Other runs with this recipe were scored on other frames, so they are in "
                    "another table. A dataset family must draw with `self.draws` alone."
                )
    return found


def _table(results: list[Result], leaderboard: Leaderboard | None) -> Table:
    def scored_on(result: Result) -> tuple[Any, ...]:
        return result.tier, result.protocol_version, result.data.identity, result.data.fingerprints

    first = results[0]
    others = [
        (n, seeds) for n, seeds in leaderboard or () if scored_on(seeds[0]) == scored_on(first)
    ]
    results, versioned = _with_versions_apart(results)
    everything = [*results, *(result for _, seeds in others for result in seeds)]
    own = {name: score for result in results for name, score in result.own_scores.items()}
    layout = panels([result.metrics for result in everything], own)
    if first.dev:
        layout = [VAL_ERRORS, *(panel for panel in layout if panel.topic == OWN)]
    columns = [column for panel in layout for column in panel.columns]

    runs = list(run_rows(results, columns))
    for name, seeds in others:
        values = averages([result.metrics for result in seeds], columns)
        remarks = [] if seeds[0].standard else [NEAR_COPY]
        runs.append(Row(f"{name} (leaderboard)", "leaderboard", values, seeds, remarks=remarks))
    beside_the_paper = first.tier == "paper" and (first.data.standard or first.other_sources)
    paper = published_rows(first.dataset, columns) if beside_the_paper else []
    same_data = paper and first.data.standard and not built_in()[first.dataset].unlike_the_papers
    # The published rows are ranked only among the board's, and only where their data is ours.
    among = leaderboard is not None and same_data
    ranked = [*(row for row in runs if row.learnt_its_motion), *(paper if among else [])]
    # Runs that are over the budget, or otherwise not standard, are not ranked with the board's.
    mark_best([row for row in ranked if first.standard or row.kind == "run"], columns)
    baselines = baselines_of(everything)
    mark_like_a_blur([*runs, *(paper if same_data else [])], baselines)
    rows = [
        *(ranked if leaderboard is None else sorted(ranked, key=rank_key)),
        *(row for row in runs if not row.learnt_its_motion),
        *baseline_rows(baselines, columns),
        *([] if among else paper),
    ]

    notes = [
        *_notes_on_runs(first, runs, columns),
        *versioned,
        *_notes_on_paper(first, runs, paper),
    ]
    if leaderboard is not None and not others:
        notes.append("The leaderboard has no row on this data.")
    used = {remark for row in rows for remark in row.remarks}
    notes += [explained(word, meaning) for word, meaning in REMARKS.items() if word in used]
    table = Table(first.dataset, first.tier, first.reasons, layout, rows, notes)
    table.ranked = {row.name for row in ranked}
    table.gaps = compare(table)
    return table


def baselines_of(results: Sequence[Result]) -> dict[str, Metrics]:
    """Return the baselines on the data that these results share.

    One that a result lacks comes from another, or from those that ship with the leaderboard.
    """
    found = {} if results[0].dev else dict(known_baselines(results[0].data.identity))
    for result in reversed(results):
        found |= result.baselines
    return found


def _with_versions_apart(results: list[Result]) -> tuple[list[Result], list[str]]:
    """Give each version of a user's score a name of its own, so that no two are averaged.

    This returns copies of the results, and a note for each score that has several versions.
    """
    versions: dict[str, set[str | None]] = {}
    for result in results:
        for name, score in result.own_scores.items():
            versions.setdefault(name, set()).add(score.sha256)
    edited = [name for name, hashes in versions.items() if len(hashes) > 1]

    def renamed(result: Result) -> Result:
        def apart(values: dict[str, Any]) -> dict[str, Any]:
            return {names.get(name, name): value for name, value in values.items()}

        own = result.own_scores.items()
        names = {name: f"{name}@{str(score.sha256)[:8]}" for name, score in own if name in edited}
        metrics = {k: apart(v) if k == OWN else v for k, v in result.metrics.items()}
        return result.model_copy(update={"metrics": metrics, "own_scores": apart(dict(own))})

    notes = [
        f"These runs were scored by different versions of {name}, which are kept apart by their "
        "hashes. To compare the runs, score them all with one version: `seqsym eval RUN --score …`."
        for name in edited
    ]
    return list(map(renamed, results)), notes


def _notes_on_runs(first: Result, runs: Sequence[Row], columns: Sequence[Column]) -> Iterator[str]:
    results = [result for row in runs for result in row.results]
    if any(len(row.results) > 1 for row in runs):
        yield "Mean ± standard deviation over seeds."
    if first.reasons:
        yield f"Not standard: {'; '.join(first.reasons)}."
    if first.dev and not any(FAR.key in row.values for row in runs):
        yield "With --dev, the far error is scored only if `--set select=far_error` asks for it."
    for row in runs:
        for result in row.results:
            yield from _notes_on_seed(row.name, result)
        if lacking := _lacking(row, columns):
            yield f"{row.name} lacks a finite {lacking} in one seed or more, so that is a dash."
        if declared := [word for word in row.declares if word not in UNRANKED]:
            yield f"{row.name} declares: {', '.join(declared)}."
    yield from superseded_notes(runs)
    skipped = {name: why for result in results for name, why in result.skipped.items()}
    yield from (f"The {name} is a dash, since {why}." for name, why in skipped.items())
    if doubled := [name for name in DOUBLE_BUDGET if any(r.method == name for r in results)]:
        yield f"As in the paper, {' and '.join(doubled)} may see twice as many sequences."


def _notes_on_seed(name: str, result: Result) -> Iterator[str]:
    if result.status == "diverged":
        yield f"{name} diverged on seed {result.seed}, which its scores leave out."
    if any(None in (dig(result.metrics, (s, PREDICTION.key)) or ()) for s in ("test", "long")):
        yield f"{name}'s predictions in seed {result.seed} stop being finite at some horizon."
    for score, value in result.metrics.get(OWN, {}).items():
        if value is None or (isinstance(value, dict) and None in value.values()):
            yield f"The score {score} is not finite for {name} in seed {result.seed}."


def _lacking(row: Row, columns: Sequence[Column]) -> str:
    """Name the scores that some of a row's finished seeds have, and that have no mean."""
    seeds = [result.metrics for result in row.results if result.metrics]
    keys = [
        column.key
        for column in columns
        if column.key not in row.values and any(column.read(seed) is not None for seed in seeds)
    ]
    return ", ".join(keys) if len(keys) < 4 else f"{keys[0]} and {len(keys) - 1} other scores"


def superseded_notes(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        if names := {
            name for run in row.results for old in run.superseded.values() for name in old
        }:
            yield (
                f"{row.name} has a dash for {min(names)}, whose definition has been corrected. "
                "`seqsym eval` scores it again."
            )


def _notes_on_paper(first: Result, runs: Sequence[Row], paper: Sequence[Row]) -> Iterator[str]:
    if paper:
        yield from reproduction_notes(runs)
        yield from starmap(explained, network_words(runs).items())
        other = filter(None, [built_in()[first.dataset].unlike_the_papers, "test draws"])
        yield f"Published: {CITATION}, whose {' and '.join(other)} differ from ours."
        if sources := first.other_sources:
            yield (
                f"These runs used {' and '.join(sources)}, so they compare with the published rows "
                "only as far as that is a near copy of the standard source."
            )
    elif published(first.dataset) and not (first.dev or first.changes):
        yield "The paper's scores are left out: they compare only with the paper tier's own data."


def reproduction_notes(rows: Iterable[Row]) -> Iterator[str]:
    """Yield what must be said wherever these rows stand beside the paper's."""
    if words := [f"'{word}'" for word in network_words(rows) if word != "resnet"]:
        yield (
            f"Rows marked {' or '.join(words)} have another network than the paper's, so they are "
            "not reproductions."
        )


def compare(table: Table, names: Sequence[str] = ()) -> list[str]:
    """Say whether the gap between two rows is more than noise.

    Without `names`, these are the user's best row and the best of the other rows that are ranked.
    """
    rows = [
        row for row in table.runs if PREDICTION.key in row.values or EQUIVARIANCE.key in row.values
    ]
    rows.sort(key=rank_key)
    if names:
        named = {row.name: row for row in rows}
        two = [named[name] for name in names if name in named]
    else:
        rows = [row for row in rows if row.learnt_its_motion]
        ours = [row for row in rows if row.kind == "run"][:1]
        two = ours + [row for row in rows if row not in ours][:1]
    if len(two) != 2 or table.panels[0] is VAL_ERRORS:
        return []
    first, second = two
    both = [c for c in (EQUIVARIANCE, PREDICTION) if c.key in first.values.keys() & second.values]
    return [
        gap((first.name, second.name), (first.results, second.results), c)
        for c in both[: 2 if names else 1]
    ]
