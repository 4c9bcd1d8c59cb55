"""TABLE.md has the boards in Markdown, and after them a key to what they show."""

from collections.abc import Iterable, Iterator, Sequence

from seqsym.leaderboard.board import HEADLINE, PROBES, Board, BoardRow, key
from seqsym.markup import markdown_text
from seqsym.report.formats import markdown
from seqsym.report.sheets import COSTS, Cell, Sheet, cell, costs, legend
from seqsym.scores.errors import ERRORS
from seqsym.scores.score import Panel

TABLE = "TABLE.md"


def board_sheets(board: Board) -> Iterator[Sheet]:
    """Yield a board's errors, and then the probes of the rows that have no errors."""
    if rows := board.having(HEADLINE):
        yield _sheet(board.title, rows, HEADLINE, board.notes)
    if board.without_errors:
        title = f"{board.title}: methods that draw no frames"
        yield _sheet(title, board.without_errors, PROBES, [] if rows else board.notes)


def _sheet(title: str, rows: Sequence[BoardRow], panel: Panel, notes: list[str]) -> Sheet:
    lines = [
        [
            Cell(row.name),
            Cell(str(row.rank or row.unranked)),
            Cell(row.status),
            *(cell(row, column) for column in panel.columns),
            Cell(", ".join(row.remarks)),
            *costs(row),
        ]
        for row in rows
    ]
    header = ["method", "rank", "status", *(c.title for c in panel.columns), "remarks", *COSTS]
    return Sheet(title, header, [lines], notes)


def markdown_table(all_boards: Iterable[Board]) -> str:
    """Return the text of TABLE.md, which has every board that has more than the blur."""
    filled = [board for board in all_boards if board.methods]
    rows = [row for board in filled for row in (*board.having(HEADLINE), *board.without_errors)]
    columns = legend(ERRORS) + [PROBES.about] * any(board.without_errors for board in filled)
    words = [f"**{markdown_text(w)}**: {text}" for w, text in key(rows, HEADLINE.columns).items()]
    parts = [
        "# Leaderboard",
        "Rows are ranked by equivariance error, and show the mean ± standard deviation over seeds. "
        "Lower is better, and bold is the best of the ranked rows. The [key](#key) is at the end.",
        *(markdown(sheet) for board in filled for sheet in board_sheets(board)),
        "### Key",
        "\n".join(f"- {line}" for line in [*columns, *words]),
        "`seqsym leaderboard build` writes this file.",
    ]
    return "\n\n".join(parts) + "\n"
