"""A sheet is one panel of a table in words and rounded numbers, ready for any markup."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from seqsym.bench.result import Result
from seqsym.console import duration
from seqsym.report.rows import Row, explained
from seqsym.report.tables import Table
from seqsym.scores.blocks import OF_BLOCK, OF_FACTOR
from seqsym.scores.score import Column, Panel, dig

DASH = "–"
COSTS = ("seeds", "parameters", "training", "sequences", "network")
TOPICS = ("errors", "horizons", "unseen", "retrieval", "probes", "structure", "laws", "own")


class Cell(NamedTuple):
    text: str
    best: bool = False


@dataclass
class Sheet:
    title: str
    header: list[str]
    sections: list[list[list[Cell]]]
    """Each section is a group of rows, and a rule is drawn between one section and the next."""
    notes: list[str]

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for section in self.sections for row in section]


def sheets(table: Table, topics: Collection[str] = TOPICS) -> Iterator[Sheet]:
    """Yield a sheet for each panel that has something to show.

    The first sheet also has each row's costs and remarks, and the table's notes.
    """
    first, has_remarks = True, any(row.remarks for row in table.rows)
    for panel in table.panels:
        columns = [column for column in panel.columns if column.shown]
        rows = [row for row in table.rows if any(c.key in row.values for c in columns)]
        # A user's score is shown even if it gave no finite number, so that it does not vanish.
        always = panel.topic == "errors" or (panel.topic == "own" and columns)
        if panel.topic not in topics or not (always or any(row.results for row in rows)):
            continue
        if first or always:
            rows = [row for row in table.rows if row.results or row in rows]
        extras = [*COSTS, *(["remarks"] if has_remarks else [])] if first else []
        sections = [
            [
                [
                    Cell(row.name),
                    *(cell(row, column) for column in columns),
                    *[*costs(row), Cell(", ".join(row.remarks))][: len(extras)],
                ]
                for row in section
            ]
            for _, section in groupby(rows, lambda row: row.name in table.ranked or row.kind)
        ]
        yield Sheet(
            f"{table.title}: {panel.title}" if panel.title else table.title,
            ["method", *(column.title for column in columns), *extras],
            sections,
            [*legend(panel), *(table.notes + table.gaps if first else [])],
        )
        first = False
    if "blocks" in topics:
        yield from filter(None, (block_sheet(run) for row in table.rows for run in row.results))


def legend(panel: Panel) -> list[str]:
    """Return sentences that say what a panel's columns mean, and which way is better."""
    columns = [column for column in panel.columns if column.shown]
    meanings = [explained(column.title, column.about) for column in columns if column.about]
    ways = []
    for way in ("lower", "higher"):
        if titles := [column.title for column in columns if column.better == way]:
            *others, last = titles
            named = f"{', '.join(others)} and {last} columns" if others else f"{last} column"
            where = "" if len(titles) == len(columns) else f" in the {named}"
            ways.append(f"{way.capitalize()} is better{where}.")
    return [*filter(None, [panel.about]), *meanings, *ways]


def cell(row: Row, column: Column) -> Cell:
    if column.key not in row.values:
        return Cell(DASH)
    mean, spread = row.values[column.key]
    numbers = [mean] if spread is None or not column.decimals else [mean, spread]
    text = " ± ".join(f"{n:.{column.decimals}{'f' if abs(n) < 1e6 else 'e'}}" for n in numbers)
    return Cell(text, column.key in row.best)


def count(parameters: int) -> str:
    return f"{parameters / 1e6:.2f} M" if parameters >= 100_000 else f"{parameters:,}"


def costs(row: Row) -> list[Cell]:
    diverged = sum(result.status == "diverged" for result in row.results)
    return [
        Cell(
            f"{len(row.seeds) - diverged} of {len(row.seeds)} ({diverged} diverged)"
            if diverged
            else f"{len(row.seeds) or ''}"
        ),
        Cell("" if row.parameters is None else count(row.parameters)),
        Cell("" if row.training_seconds is None else duration(row.training_seconds)),
        Cell("" if row.sequences is None else f"{row.sequences:,}"),
        Cell(row.network),
    ]


def block_sheet(result: Result) -> Sheet | None:
    """Return a sheet that shows which factors each of a run's blocks follows."""
    if not (blocks := dig(result.metrics, ("blocks", "found"))):
        return None
    factors = list(blocks[0]["movement"])
    rows = []
    for block in blocks:
        first, last = block["rows"][0], block["rows"][-1]
        amounts = (block["movement"][name] for name in factors)
        rows.append(
            [
                Cell(f"{first}" if first == last else f"{first} to {last}"),
                *(Cell(DASH if amount is None else f"{amount:.2f}") for amount in amounts),
                Cell(", ".join(block["factors"]) or "none"),
            ]
        )
    note = (
        "U is one change of basis that splits every transition matrix M into blocks. This is how "
        "far each block of U·M·U⁻¹ moves when one factor moves alone. Ideally, each block "
        f"follows one factor. It follows a factor that moves it by more than {OF_FACTOR:.0%} of "
        f"the most that this factor moves any block, and by more than {OF_BLOCK:.0%} of the most "
        "that any factor moves this block."
    )
    return Sheet(f"{result.title}: blocks", ["rows", *factors, "follows"], [rows], [note])
