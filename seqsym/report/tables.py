"""Results gathered into tables: what is averaged, what is ranked, and what stands beside it."""

import csv
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, pstdev
from typing import Any, Literal, NamedTuple, TypeVar

from seqsym.baselines.presets import Tier
from seqsym.bench.result import Result
from seqsym.bench.standard import DOUBLE_BUDGET
from seqsym.files import LEADERBOARD, json_hash
from seqsym.generators.catalog import built_in
from seqsym.report.gaps import gap
from seqsym.scores.errors import EQUIVARIANCE, PREDICTION, VAL_ERRORS
from seqsym.scores.probes import CLASS_PROBE, TRANSITION_PROBE
from seqsym.scores.score import Column, Metrics, Panel, dig
from seqsym.scores.suite import OWN, panels
from seqsym.settings import Values

CITATION = "Miyato, Koyama and Fukumizu (NeurIPS 2022)"


class Value(NamedTuple):
    mean: float
    std: float | None = None


Curves = dict[tuple[str, str], list[Value]]
"""Values by horizon, for each (split, score)."""


@cache
def published(dataset: str) -> dict[str, Curves]:
    """By method."""
    methods: dict[str, Curves] = {}
    with (LEADERBOARD / "published.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset]
    for row in sorted(rows, key=lambda row: int(row["horizon"])):
        curves = methods.setdefault(row["method"], {})
        value = Value(float(row["mean"]), float(row["std"]) if row["std"] else None)
        curves.setdefault((row["split"], f"{row['metric']}_error"), []).append(value)
    return methods


Item = TypeVar("Item")


@dataclass
class Row:
    name: str
    kind: Literal["run", "leaderboard", "baseline", "published"]
    values: dict[str, Value]
    """By column. A score that the row lacks is absent."""
    results: Sequence[Result] = ()
    best: set[str] = field(default_factory=set)

    @property
    def seeds(self) -> list[int]:
        return [result.seed for result in self.results]

    @property
    def parameters(self) -> int | None:
        return self.results[0].parameters if self.results else None

    @property
    def sequences(self) -> int | None:
        return self.results[0].training_sequences if self.results else None

    @property
    def network(self) -> str:
        return self.results[0].network if self.results else ""

    @property
    def training_seconds(self) -> float | None:
        times = [r.training_seconds for r in self.results if r.training_seconds is not None]
        return fmean(times) if times else None


@dataclass
class Table:
    dataset: str
    tier: Tier
    reasons: list[str]
    """Why its runs are not standard."""
    panels: Sequence[Panel]
    rows: list[Row]
    notes: list[str]
    gaps: list[str] = field(default_factory=list)
    """On whether two of its rows differ by more than noise."""
    ranked: set[str] = field(default_factory=set)
    """The names of the rows that are compared with each other."""

    @property
    def columns(self) -> list[Column]:
        return [column for panel in self.panels for column in panel.columns]

    @property
    def runs(self) -> list[Row]:
        return [row for row in self.rows if row.results]

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.tier} tier{' (not standard)' if self.reasons else ''}"


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def tables(
    results: Iterable[Result], leaderboard: Sequence[tuple[str, Sequence[Result]]] | None = None
) -> list[Table]:
    """One table for each set of runs that may be ranked together.

    Each also gets those of the `leaderboard`'s named rows that have its tier and its data.
    """

    def board(result: Result) -> tuple[Any, ...]:
        kind = (result.dataset, result.tier, result.reasons, result.protocol_version)
        # Standard runs share a budget, in however many steps they spent it.
        return (*kind, 0 if result.standard else result.steps or 0, result.data.identity)

    ordered = sorted(results, key=lambda result: (board(result), result.method, result.seed))
    return [
        _table(group, leaderboard)
        for group in grouped(ordered, lambda result: json_hash(board(result)))
    ]


def _table(
    results: list[Result], leaderboard: Sequence[tuple[str, Sequence[Result]]] | None
) -> Table:
    first = results[0]
    alike = (first.tier, first.protocol_version, first.data.identity)
    others = [
        (name, seeds)
        for name, seeds in leaderboard or ()
        if (seeds[0].tier, seeds[0].protocol_version, seeds[0].data.identity) == alike
        and not first.dev
    ]
    everything = [*results, *(result for _, seeds in others for result in seeds)]
    own = {name: score for result in results for name, score in result.own_scores.items()}
    layout = panels([result.metrics for result in everything], own)
    layout = (
        [VAL_ERRORS, *(panel for panel in layout if panel.topic == OWN)] if first.dev else layout
    )
    columns = [column for panel in layout for column in panel.columns]
    runs = list(run_rows(results, columns))
    for name, seeds in others:
        values = averages([result.metrics for result in seeds], columns)
        runs.append(Row(f"{name} (leaderboard)", "leaderboard", values, seeds))
    comparable = first.tier == "paper" and first.data.standard
    paper = published_rows(first.dataset, columns) if comparable else []
    # The published rows are ranked only among the board's, and where their data is ours.
    among = leaderboard is not None and paper and not built_in()[first.dataset].unlike_the_papers
    ranked = [*runs, *paper] if among else runs
    # Those that are over the budget, or otherwise not standard, are not ranked with the board's.
    mark_best([row for row in ranked if first.standard or row.kind == "run"], columns)

    notes = []
    if any(len(row.results) > 1 for row in runs):
        notes.append("Mean ± standard deviation over seeds.")
    if first.reasons:
        notes.append(f"Not standard: {'; '.join(first.reasons)}.")
    notes += [
        f"{row.name} diverged on seed {result.seed}, which its scores leave out."
        for row in runs
        for result in row.results
        if result.status == "diverged"
    ]
    notes += [
        f"{row.name} lacks a finite {_listed(lacking)} in one seed or more, so that is a dash."
        for row in runs
        if (lacking := _lacking(row, columns))
    ]
    notes += [
        f"{row.name}'s predictions in seed {result.seed} stop being finite at some horizon."
        for row in runs
        for result in row.results
        if any(
            None in (dig(result.metrics, (split, PREDICTION.key)) or ())
            for split in ("test", "long")
        )
    ]
    skipped = {name: why for result in results for name, why in result.skipped.items()}
    notes += [f"The {name} is a dash, since {why}." for name, why in skipped.items()]
    if leaderboard is not None and not others:
        notes.append("The leaderboard has no row on this data.")
    if doubled := [name for name in DOUBLE_BUDGET if any(r.method == name for r in everything)]:
        notes.append(f"As in the paper, {' and '.join(doubled)} may see twice as many sequences.")
    notes += [
        f"{row.name} declares: {', '.join(row.results[0].declares)}."
        for row in runs
        if row.results[0].declares
    ]
    if paper:
        notes += centring_notes(runs)
        other = " and ".join(
            filter(None, [built_in()[first.dataset].unlike_the_papers, "test draws"])
        )
        notes.append(f"Published: {CITATION}, whose {other} differ from ours.")
    elif published(first.dataset) and not (first.dev or first.changes):
        notes.append("The published scores compare only with the paper tier on standard data.")
    rows = [
        *(ranked if leaderboard is None else sorted(ranked, key=rank_key)),
        *baseline_rows(first.baselines, columns),
        *([] if among else paper),
    ]
    table = Table(first.dataset, first.tier, first.reasons, layout, rows, notes)
    table.ranked, table.gaps = {row.name for row in ranked}, compare(table)
    return table


def rank_key(row: Row) -> tuple[float, ...]:
    keys = (EQUIVARIANCE.key, PREDICTION.key, TRANSITION_PROBE.key)
    return tuple(row.values.get(key, (math.inf,))[0] for key in keys)


def _lacking(row: Row, columns: Sequence[Column]) -> list[str]:
    """The scores that some of a row's finished seeds have, and not all."""
    seeds = [result.metrics for result in row.results if result.metrics]
    return [
        column.key
        for column in columns
        if column.key not in row.values and any(column.read(seed) is not None for seed in seeds)
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} other scores"


def centring_notes(rows: Iterable[Row]) -> list[str]:
    """What must be said wherever these rows stand beside the paper's."""
    if not any(run.settings.get("centring") for row in rows for run in row.results):
        return []
    return [
        "A centred network shifts each frame's centre of mass to the middle. That is a prior about "
        "translation which the paper's network lacks, so its rows are not reproductions."
    ]


def run_rows(results: list[Result], columns: Sequence[Column]) -> Iterator[Row]:
    """A row for each model. Where a method has several, the names say how they differ."""
    for of_method in grouped(results, lambda result: result.method):
        # Those from before our code was hashed are taken to have had that of the others.
        code = next(filter(None, (result.built_in_sha256 for result in of_method)), None)
        every = [_traits(result, code) for result in of_method]
        # Compared, and not hashed: a setting of 0 may be stored as 0.0.
        traits = [some for place, some in enumerate(every) if some not in every[:place]]
        variants = [
            [r for r, own in zip(of_method, every, strict=True) if own == t] for t in traits
        ]
        keys = sorted({key for some in traits for key in some})
        varied = [key for key in keys if any(t.get(key) != traits[0].get(key) for t in traits)]
        settings = [key for key in varied if any(key in result.settings for result in of_method)]
        if len({json_hash([some.get(key) for key in settings]) for some in traits}) == len(traits):
            varied = settings  # the cost follows from them
        for variant, own in zip(variants, traits, strict=True):
            for place, seeds in _one_of_each_seed(variant):
                details = [*(f"{key}={own[key]}" for key in varied if key in own), *place]
                name = f"{seeds[0].method} ({', '.join(details)})" if details else seeds[0].method
                yield Row(name, "run", averages([seed.metrics for seed in seeds], columns), seeds)


def _traits(result: Result, code: str | None) -> Values:
    """What the seeds of one model have in common."""
    cost = {"parameters": result.parameters, "sequences": result.training_sequences}
    code = result.built_in_sha256 or code
    return {
        **cost,
        "declares": "+".join(result.declares),
        "code": code and code[:8],
        **result.settings,
    }


def _one_of_each_seed(results: list[Result]) -> Iterator[tuple[list[str], list[Result]]]:
    """A copy of a run counts once. Other results of one seed are rows apart, named by folder."""
    different = [
        copies[0]
        for copies in grouped(
            results, lambda r: json_hash([r.seed, r.weights_sha256, _headline(r)])
        )
    ]
    if len({result.seed for result in different}) == len(different):
        yield [], different
        return
    for beside in grouped(different, lambda result: result.folder.parent):
        if len({result.seed for result in beside}) == len(beside):
            yield [f"in {beside[0].folder.parent}"], beside
        else:
            yield from (([f"in {result.folder}"], [result]) for result in beside)


def _headline(result: Result) -> list[float | None]:
    columns = (PREDICTION, EQUIVARIANCE, TRANSITION_PROBE, CLASS_PROBE, *VAL_ERRORS.columns)
    return [column.read(result.metrics) for column in columns]


def averages(seeds: list[Metrics], columns: Sequence[Column]) -> dict[str, Value]:
    """Over the seeds that finished. A score that one of those lacks has no mean."""
    values, finished = {}, [metrics for metrics in seeds if metrics]
    for column in columns:
        numbers = [number for metrics in finished if (number := column.read(metrics)) is not None]
        if numbers and len(numbers) == len(finished):
            values[column.key] = Value(
                fmean(numbers), pstdev(numbers) if len(numbers) > 1 else None
            )
    return values


def compare(table: Table, names: Sequence[str] = ()) -> list[str]:
    """Whether the gap between two rows is more than noise; by default, between the best two.

    With the leaderboard's rows in the table, one of the default two is the user's own.
    """
    rows = [
        row for row in table.runs if PREDICTION.key in row.values or EQUIVARIANCE.key in row.values
    ]
    rows.sort(key=rank_key)
    if names:
        named = {row.name: row for row in rows}
        two = [named[name] for name in names if name in named]
    else:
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


def mark_best(runs: list[Row], columns: Sequence[Column]) -> None:
    for column in columns:
        rivals = [row for row in runs if column.key in row.values]
        if column.better and len({row.values[column.key].mean for row in rivals}) > 1:
            best = (min if column.better == "lower" else max)(
                row.values[column.key].mean for row in rivals
            )
            for row in rivals:
                if row.values[column.key].mean == best:
                    row.best.add(column.key)


def baseline_rows(baselines: Mapping[str, Metrics], columns: Sequence[Column]) -> list[Row]:
    scores = baselines.items()
    return [Row(name, "baseline", averages([metrics], columns)) for name, metrics in scores]


def published_rows(dataset: str, columns: Sequence[Column]) -> list[Row]:
    rows = []
    for method, curves in published(dataset).items():
        values = {}
        for column in columns:
            match column.path:
                case (str(split), str(score), int(at)) if at < len(curves.get((split, score), [])):
                    values[column.key] = curves[split, score][at]
        if values:
            rows.append(Row(f"{method} (published)", "published", values))
    return rows
