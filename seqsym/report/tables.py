"""Results gathered into tables: what is averaged, what is ranked, and what stands beside it."""

import csv
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, pstdev
from typing import Any, Literal, NamedTuple, TypeVar

from seqsym.bench.result import Result
from seqsym.bench.standard import DOUBLE_BUDGET
from seqsym.files import LEADERBOARD, json_hash
from seqsym.generators.catalog import built_in
from seqsym.scores.errors import VAL_ERRORS
from seqsym.scores.score import Column, Metrics, Panel
from seqsym.scores.suite import panels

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
    kind: Literal["run", "baseline", "published"]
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
    def training_seconds(self) -> float | None:
        times = [r.training_seconds for r in self.results if r.training_seconds is not None]
        return fmean(times) if times else None


@dataclass
class Table:
    dataset: str
    tier: str
    reasons: list[str]
    """Why its runs are not standard."""
    panels: Sequence[Panel]
    rows: list[Row]
    notes: list[str]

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


def tables(results: Iterable[Result]) -> list[Table]:
    """One table for each set of runs that may be ranked together."""

    def board(result: Result) -> tuple[Any, ...]:
        kind = (result.dataset, result.tier, result.reasons, result.protocol_version)
        # Standard runs share a budget, in however many steps they spent it.
        return (*kind, 0 if result.standard else result.steps or 0, result.data.identity)

    ordered = sorted(results, key=lambda result: (board(result), result.method, result.seed))
    return [_table(group) for group in grouped(ordered, lambda result: json_hash(board(result)))]


def _table(results: list[Result]) -> Table:
    first = results[0]
    layout = [VAL_ERRORS] if first.dev else panels([result.metrics for result in results])
    columns = [column for panel in layout for column in panel.columns]
    runs = list(run_rows(results, columns))
    mark_best(runs, columns)
    comparable = first.tier == "paper" and first.data.standard
    paper = published_rows(first.dataset, columns) if comparable else []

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
    if doubled := [name for name in DOUBLE_BUDGET if any(r.method == name for r in results)]:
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
    elif published(first.dataset):
        notes.append("The published figures compare only with the paper tier on standard data.")
    rows = [*runs, *baseline_rows(first, columns), *paper]
    return Table(first.dataset, first.tier, first.reasons, layout, rows, notes)


def centring_notes(rows: Iterable[Row]) -> list[str]:
    """What must be said wherever these rows stand beside the paper's."""
    if not any(run.settings.get("centring") for row in rows for run in row.results):
        return []
    return [
        "A centred network shifts each frame's centre of mass to the middle. That is a prior about "
        "translation which the paper's network lacks, so its rows are not reproductions."
    ]


def run_rows(results: list[Result], columns: Sequence[Column]) -> Iterator[Row]:
    """A row for each method and settings. Where a method has several, the names tell them apart."""
    for of_method in grouped(results, lambda result: result.method):
        variants = grouped(of_method, lambda result: json_hash(result.settings))
        settings = [variant[0].settings for variant in variants]
        keys = sorted({key for some in settings for key in some})
        varied = [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
        for variant in variants:
            first = variant[0]
            detail = ", ".join(f"{k}={first.settings[k]}" for k in varied if k in first.settings)
            # A copy of a run, in another folder, is no second seed.
            seeds = [copies[0] for copies in grouped(variant, lambda result: result.seed)]
            values = averages([result.metrics for result in seeds], columns)
            yield Row(
                f"{first.method} ({detail})" if detail else first.method, "run", values, seeds
            )


def averages(seeds: list[Metrics], columns: Sequence[Column]) -> dict[str, Value]:
    values = {}
    for column in columns:
        numbers = [number for metrics in seeds if (number := column.read(metrics)) is not None]
        if numbers:
            values[column.key] = Value(
                fmean(numbers), pstdev(numbers) if len(numbers) > 1 else None
            )
    return values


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


def baseline_rows(result: Result, columns: Sequence[Column]) -> list[Row]:
    scores = result.baselines.items()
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
