"""A tier's equivariance errors as a table of methods by dataset, with the blur as its last line."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from seqsym.leaderboard.board import Board, BoardRow
from seqsym.report.rows import NEAR_COPY, grouped
from seqsym.scores.errors import EQUIVARIANCE


class Dataset(NamedTuple):
    """A column of the table."""

    board: Board
    note: str
    rows: list[BoardRow]

    def note_on(self, row: BoardRow) -> str:
        """Say why a row is unranked, unless its column or its line says so."""
        if row.kind == "baseline":
            return NEAR_COPY if row.copy else ""
        return "" if self.note else row.unranked


@dataclass
class Overview:
    tier: str
    datasets: list[Dataset]
    lines: list[tuple[BoardRow, list[list[BoardRow]]]]
    """Each line has one of its rows, to name it, and then its rows in each column."""
    left_out: list[str]
    """The entries that have no equivariance error in this tier."""

    @property
    def rows(self) -> list[BoardRow]:
        return [row for dataset in self.datasets for row in dataset.rows]


def overview(boards: Iterable[Board], tier: str) -> Overview:
    """Published rows on other data than ours get a column of their own, which has no blur."""
    datasets, entered = [], set()
    for board in (board for board in boards if board.tier == tier):
        entered |= {row.name for row in board.submitted}
        rows = [row for row in board.rows if row.has([EQUIVARIANCE])]
        apart = [row for row in rows if row.kind == "published" and row.unranked]
        datasets.append(Dataset(board, "", [row for row in rows if row not in apart]))
        datasets += [Dataset(board, apart[0].unranked, apart)] if apart else []
    datasets = [one for one in datasets if any(row.kind != "baseline" for row in one.rows)]

    rows = sorted((row for dataset in datasets for row in dataset.rows), key=_line)
    lines = [
        (first, [[row for row in one.rows if _line(row) == _line(first)] for one in datasets])
        for first, *_ in grouped(rows, _line)
    ]
    left_out = sorted(entered - {row.name for row in rows if row.entry})
    return Overview(tier, datasets, lines, left_out)


def _line(row: BoardRow) -> tuple[bool, str, bool, str]:
    return row.kind == "baseline", row.method.lower(), bool(row.entry), row.name
