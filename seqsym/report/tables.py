"""A table gathers the runs that may be compared, with the baselines and the paper's rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqsym.baselines.presets import Tier
from seqsym.bench.result import Result
from seqsym.bench.standard import DOUBLE_BUDGET
from seqsym.errors import SeqsymError, unknown
from seqsym.files import json_hash
from seqsym.generators.catalog import built_in
from seqsym.report.gaps import gap
from seqsym.report.published import CITATION, known_baselines, published_rows
from seqsym.report.published import published as published
from seqsym.report.rows import (
    NEAR_COPY,
    UNRANKED,
    Row,
    averages,
    baseline_rows,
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
    """Why the table's runs are not standard."""
    panels: Sequence[Panel]
    rows: list[Row]
    notes: list[str]
    """What a reader must know about these particular runs."""
    gaps: list[str] = field(default_factory=list)
    """Sentences that say whether two of the rows differ by more than noise."""
    ranked: set[str] = field(default_factory=set)
    """The names of the rows that are compared with each other."""
    rows_are_named: bool = False
    """Whether the user asked for each row by name."""

    @property
    def columns(self) -> list[Column]:
        return [column for panel in self.panels for column in panel.columns]

    @property
    def runs(self) -> list[Row]:
        return [row for row in self.rows if row.results]

    @property
    def title(self) -> str:
        tiers = {self.tier, *(row.results[0].tier for row in self.runs)}
        tier = f"{self.tier} tier" if len(tiers) == 1 else "both tiers"
        return f"{self.dataset}, {tier}{' (not standard)' if self.reasons else ''}"


def tables(
    results: Iterable[Result], leaderboard: Leaderboard | None = None, names: Sequence[str] = ()
) -> list[Table]:
    """Return one table for each set of runs that may be ranked together.

    Each table also gets those of the `leaderboard`'s rows that have its tier and its data. With
    `names` it has just the rows of those names, in that order.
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
            found.append(table := _table(group, leaderboard, names))
            if len(draws) > 1:
                table.notes.append(
                    "Other runs with this recipe were scored on other frames, so they are in "
                    "another table. A dataset family must draw with `self.draws` alone."
                )
    for name in names:
        if not any(_named(table.rows, [name]) for table in found):
            known = (row.name for table in tables(ordered, leaderboard) for row in table.rows)
            raise unknown("row on the data of these runs:", name, dict.fromkeys(known))
    # A table of other data is not wanted merely because it has a baseline that was named.
    with_own = [table for table in found if any(row.kind == "run" for row in table.rows)]
    return with_own or [table for table in found if table.rows]


def _table(results: list[Result], leaderboard: Leaderboard | None, names: Sequence[str]) -> Table:
    def board(result: Result) -> tuple[Any, ...]:
        return result.tier, result.protocol_version, result.data.identity, result.data.fingerprints

    first = results[0]
    others = [(name, seeds) for name, seeds in leaderboard or () if board(seeds[0]) == board(first)]
    results, versioned = _with_versions_apart(results)
    everything = [*results, *(result for _, seeds in others for result in seeds)]
    layout = _layout(everything, results)
    columns = [column for panel in layout for column in panel.columns]

    runs = _named(_scored_rows(results, others, columns), names)
    paper = _named(_published_beside(everything, columns), names)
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

    notes = [*_notes_on_runs(first, runs, columns), *versioned]
    if paper or not names:
        notes += _notes_on_paper(first, runs, paper)
    if leaderboard is not None and not (others or names):
        notes.append("The leaderboard has no row on this data.")
    table = Table(first.dataset, first.tier, first.reasons, layout, _named(rows, names), notes)
    table.ranked, table.rows_are_named = {row.name for row in ranked}, bool(names)
    table.gaps = compare(table)
    return table


def scored_on(result: Result) -> str:
    """Return a key that two results share if their errors were taken on the same test data."""
    # The same frames give other errors after a longer context, and then they have fewer horizons.
    horizons = len(dig(result.baselines, ("black", "test", PREDICTION.key)) or ())
    frames = result.data.fingerprints.get("frames") or result.data.identity
    return json_hash([result.protocol_version, result.dev, frames, horizons])


def for_figure(results: Sequence[Result], others: Leaderboard = ()) -> Table:
    """Gather runs and leaderboard rows of any budget, which were scored on the same test data.

    Their order is kept, and they are not ranked.
    """
    everything = [*results, *(result for _, seeds in others for result in seeds)]
    if len(apart := grouped(everything, scored_on)) > 1:
        kinds = (
            f"{r.method} on {r.dataset}, {r.tier} tier ({scored_on(r)[:8]})" for r, *_ in apart
        )
        raise SeqsymError(
            "One figure shows errors on one set of test data, and these were scored on "
            f"{len(apart)}: {'; '.join(kinds)}. Give those of only one."
        )
    if len({result.data.identity for result in results}) > 1:
        # A run on stored shards is no further seed of a run on the endless stream.
        results = [
            result.model_copy(update={"trained_on": result.trained_on or result.data.identity})
            for result in results
        ]
    first, layout = everything[0], _layout(everything, results)
    columns = [column for panel in layout for column in panel.columns]
    rows = [
        *_scored_rows(list(results), others, columns),
        *baseline_rows(baselines_of(everything), columns),
        *_published_beside(everything, columns),
    ]
    reasons = [why for why in first.reasons if all(why in r.reasons for r in everything)]
    return Table(first.dataset, first.tier, reasons, layout, rows, [])


def _layout(results: Sequence[Result], of_user: Sequence[Result]) -> list[Panel]:
    own = {name: score for result in of_user for name, score in result.own_scores.items()}
    layout = panels([result.metrics for result in results], own)
    return [VAL_ERRORS, *(p for p in layout if p.topic == OWN)] if results[0].dev else layout


def _scored_rows(results: list[Result], others: Leaderboard, columns: list[Column]) -> list[Row]:
    rows = list(run_rows(results, columns))
    for name, seeds in others:
        is_taken = any(result.method == name for result in results)
        rows.append(
            Row(
                f"{name} (leaderboard)" if is_taken else name,
                "leaderboard",
                averages([result.metrics for result in seeds], columns),
                seeds,
                remarks=[] if seeds[0].standard else [NEAR_COPY],
            )
        )
    return rows


def _published_beside(results: Sequence[Result], columns: Sequence[Column]) -> list[Row]:
    compares = any(r.tier == "paper" and (r.data.standard or r.other_sources) for r in results)
    return published_rows(results[0].dataset, columns) if compares else []


def _named(rows: list[Row], names: Sequence[str]) -> list[Row]:
    """Return the rows of these names in their order, or all rows if there are no names.

    A method's name stands for all of the user's rows of that method.
    """
    found = {
        row.name: row
        for name in names
        for row in rows
        if name == row.name or (row.kind == "run" and name == row.results[0].method)
    }
    return list(found.values()) if names else rows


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
