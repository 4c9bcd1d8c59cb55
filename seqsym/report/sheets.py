"""A sheet is some columns of a table in words and rounded numbers, ready for any markup."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, starmap
from typing import NamedTuple

from seqsym.bench.result import Result
from seqsym.console import duration
from seqsym.errors import unknown
from seqsym.report.rows import REMARKS, Row, explained, grouped, network_words
from seqsym.report.tables import Table
from seqsym.scores.blocks import U_IN_BRIEF
from seqsym.scores.matrices import M_IN_BRIEF
from seqsym.scores.score import Column, Panel, dig

DASH = "–"
ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
COST_TITLES = {
    "seeds": "seeds",
    "parameters": "parameters",
    "training_seconds": "training",
    "training_sequences": "sequences",
    "network": "network",
}
"""The title of each column of costs, by its key in CSV and JSON."""
COSTS = tuple(COST_TITLES.values())
TOPICS = ("errors", "horizons", "unseen", "retrieval", "probes", "structure", "laws", "own")


class Cell(NamedTuple):
    text: str
    best: bool = False
    marks: Sequence[str] = ()
    """Remarks on the row, which a table for print puts in footnotes to its name."""


@dataclass
class Sheet:
    title: str
    header: list[str]
    sections: list[list[list[Cell]]]
    """Each section is a group of rows, and a rule is drawn between one section and the next."""
    notes: list[str]
    """What a reader must know about these particular runs."""
    definitions: list[str] = field(default_factory=list)
    """What the columns and the words in them mean. Other sheets may have the same sentences."""
    seeds: Collection[int] = ()
    """The numbers of seeds that the rows are means of."""
    label: str = ""
    """Words that tell this sheet from others, for a reference to it."""

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for section in self.sections for row in section]


def sheets(
    table: Table, topics: Collection[str] = TOPICS, for_print: bool = False
) -> Iterator[Sheet]:
    """Yield a sheet for each panel that has something to show.

    The first has the table's notes and, unless it is for print, the rows' costs and remarks.
    """
    first = True
    for panel in table.panels:
        columns = [column for column in panel.columns if column.shown]
        has_scores = any(column.key in row.values for column in columns for row in table.runs)
        # A user's score is shown even if it gave no finite number, so that it does not vanish.
        always = panel.topic == "errors" or (panel.topic == "own" and bool(columns))
        if panel.topic not in topics or not (always or has_scores):
            continue
        keys = [column.key for column in columns]
        if first and not for_print:
            keys += [*COST_TITLES, "remarks"]
        sheet = _sheet(table, keys, panel, every_run=first or always)
        sheet.notes = table.notes + table.gaps if first else []
        yield sheet
        first = False
    if "blocks" in topics:
        yield from filter(None, (block_sheet(run) for row in table.rows for run in row.results))


def chosen_sheet(table: Table, keys: Sequence[str], for_print: bool = False) -> Sheet | None:
    """Return one sheet with those of these columns that the table has, if it has any."""
    known = {*COST_TITLES, *(column.key for column in table.columns)}
    if not (keys := [key for key in keys if key in known]):
        return None
    sheet = _sheet(table, keys if for_print else [*keys, "remarks"], None, every_run=True)
    sheet.notes = table.notes + table.gaps
    return sheet


def error_keys(table: Table) -> list[str]:
    """Return the keys of the main errors that some row has, or of all if no row has any."""
    keys = [c.key for panel in table.panels if panel.topic == "errors" for c in panel.columns]
    return [key for key in keys if any(key in row.values for row in table.rows)] or keys


def column_keys(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """Return the key of each column, which is named by that key or by a title that is its alone."""
    columns = {column.key: column for table in tables for column in table.columns}
    titles = {key: column.title for key, column in columns.items()} | COST_TITLES
    known = {titles[key]: key for key, *others in grouped(titles, titles.get) if not others}
    known |= {key: key for key in titles}
    for name in names:
        if name not in known:
            usual = (key for key in titles if key not in columns or columns[key].shown)
            raise unknown("column", name, usual)
    return list(dict.fromkeys(known[name] for name in names))


def _sheet(table: Table, keys: Sequence[str], panel: Panel | None, every_run: bool) -> Sheet:
    """Lay out the columns of these keys. With no `panel`, they may come from several.

    A row is left out if it has nothing in them, unless `every_run` keeps the user's own.
    """
    columns = {column.key: column for column in table.columns if column.key in keys}
    has_costs = any(key in COST_TITLES for key in keys)

    def is_shown(row: Row) -> bool:
        is_wanted = row.kind == "run" or table.rows_are_named or (has_costs and bool(row.results))
        return (every_run and is_wanted) or any(key in row.values for key in columns)

    def title(key: str) -> str:
        if (column := columns.get(key)) is None:
            return COST_TITLES.get(key, key)
        return (column.title if panel else column.full_title or column.title) + ARROWS[
            column.better
        ]

    def cells(row: Row) -> list[Cell]:
        found = dict(zip(COST_TITLES, costs(row), strict=True))
        found["remarks"] = Cell(", ".join(_remarks(row)))
        found |= {key: cell(row, column) for key, column in columns.items()}
        marks = [*row.remarks, *filter(None, [diverged(row)])]
        return [Cell(row.name, marks=marks), *(found[key] for key in keys)]

    rows = list(filter(is_shown, table.rows))
    keys = [key for key in keys if key != "remarks" or any(map(_remarks, rows))]
    definitions = [sentence for key in keys if key in columns for sentence in columns[key].brief]
    if "remarks" in keys:
        used = {remark for row in rows for remark in row.remarks}
        definitions += [explained(word, text) for word, text in REMARKS.items() if word in used]
    if "network" in keys and any(row.kind == "published" for row in rows):
        definitions += starmap(explained, network_words(rows).items())
    subject = panel.title if panel else ""
    sections = groupby(rows, lambda row: row.name in table.ranked or row.kind)
    return Sheet(
        f"{table.title}: {subject}" if subject else table.title,
        ["method", *map(title, keys)],
        [list(map(cells, section)) for _, section in sections],
        [],
        definitions,
        {sum(bool(run.metrics) for run in row.results) for row in rows} - {0},
        f"{table.dataset} {table.tier} {'not standard' if table.reasons else ''} {subject}",
    )


def _remarks(row: Row) -> list[str]:
    return ["leaderboard", *row.remarks] if row.kind == "leaderboard" else row.remarks


def diverged(row: Row) -> str:
    """Say how many of a row's seeds diverged, if any did."""
    failed, total = sum(run.status == "diverged" for run in row.results), len(row.results)
    return f"{failed} of {total} seed{'s' * (total > 1)} diverged" if failed else ""


def reading_aids(found: Sequence[Sheet], best: str = "The best is in bold.") -> Iterator[str]:
    """Explain the ± and the mark of the best cells, where these sheets have them."""
    if max(seeds := {count for sheet in found for count in sheet.seeds}, default=0) > 1:
        yield f"Mean ± standard deviation over {'up to ' * (len(seeds) > 1)}{max(seeds)} seeds."
    if any(cell.best for sheet in found for row in sheet.rows for cell in row):
        yield best


def defined_once(found: Iterable[Sheet]) -> list[str]:
    return list(dict.fromkeys(sentence for sheet in found for sentence in sheet.definitions))


def legend(panel: Panel) -> list[str]:
    """Return the full definitions of a panel's columns, and say which way is better."""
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
    failed = sum(result.status == "diverged" for result in row.results)
    return [
        Cell(
            f"{len(row.seeds) - failed} of {len(row.seeds)} ({failed} diverged)"
            if failed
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
    meaning = "Blocks: how far each block of U·M·U⁻¹ moves when one factor moves alone."
    title, header = f"{result.title}: blocks", ["rows", *factors, "follows"]
    return Sheet(title, header, [rows], [], [M_IN_BRIEF, U_IN_BRIEF, meaning], label=title)
