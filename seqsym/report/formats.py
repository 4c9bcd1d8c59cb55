"""Tables as text, Markdown, LaTeX, CSV and JSON. Names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from seqsym.console import duration
from seqsym.markup import latex_text, markdown_text
from seqsym.report.tables import Column, Row, Table

DASH = "–"
COSTS = ("seeds", "parameters", "training")


def header(table: Table) -> list[str]:
    return ["method", *(column.title for column in table.columns), *COSTS]


def cells(table: Table, row: Row, text: Callable[[str], str], best: str) -> list[str]:
    """A row's cells, each passed through `text`, and the best ones put into the format `best`."""
    scores = [
        (best if column.key in row.best else "{}").format(text(_number(row, column)))
        for column in table.columns
    ]
    diverged = sum(result.status == "diverged" for result in row.results)
    costs = (
        f"{len(row.seeds) or ''}" + f" ({diverged} diverged)" * bool(diverged),
        "" if row.parameters is None else _count(row.parameters),
        "" if row.training_seconds is None else duration(row.training_seconds),
    )
    return [text(row.name), *scores, *map(text, costs)]


def sections(table: Table) -> list[list[Row]]:
    return [list(rows) for _, rows in groupby(table.rows, lambda row: row.kind)]


def _number(row: Row, column: Column) -> str:
    if column.key not in row.values:
        return DASH
    numbers = [number for number in row.values[column.key] if number is not None]
    return " ± ".join(f"{n:.{column.decimals}{'f' if abs(n) < 1e6 else 'e'}}" for n in numbers)


def _count(parameters: int) -> str:
    return f"{parameters / 1e6:.2f} M" if parameters >= 100_000 else f"{parameters:,}"


def _text(table: Table) -> str:
    blocks = [[header(table)]]
    blocks += [[cells(table, row, str, "*{}") for row in rows] for rows in sections(table)]
    lines = [line for block in blocks for line in block]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
        return "  ".join([line[0].ljust(widths[0]), *rest]).rstrip()

    rule = "-" * len(aligned(lines[0]))
    body = f"\n{rule}\n".join("\n".join(map(aligned, block)) for block in blocks)
    legend = ["* marks the best."] if any(row.best for row in table.rows) else []
    return "\n".join([table.title, "", body, "", *table.notes, *legend])


def _markdown(table: Table) -> str:
    head = header(table)
    lines = [head, ["---", *["---:"] * (len(head) - 1)]]
    lines += [cells(table, row, markdown_text, "**{}**") for row in table.rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"### {markdown_text(table.title)}\n\n{body}\n\n{markdown_text(' '.join(table.notes))}"


def _latex(table: Table) -> str:
    head = list(map(latex_text, header(table)))
    blocks = [[head]]
    blocks += [[cells(table, r, latex_text, r"\textbf{{{}}}") for r in s] for s in sections(table)]
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(line) + r" \\" for line in block) for block in blocks
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{latex_text(' '.join([f'{table.title}.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
            r"\toprule",
            body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _records(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """One flat record for each row of each table."""
    keys = list(dict.fromkeys(column.key for table in tables for column in table.columns))
    return [
        {
            "dataset": table.dataset,
            "tier": table.tier,
            "method": row.name,
            "kind": row.kind,
            "standard": not table.reasons,
            "reasons": table.reasons,
            "seeds": row.seeds,
            "diverged": [result.seed for result in row.results if result.status == "diverged"],
            "parameters": row.parameters,
            "training_seconds": row.training_seconds,
            "best": sorted(row.best),
            **{
                name: number
                for key in keys
                for name, number in zip(
                    (key, f"{key}_std"), row.values.get(key, (None, None)), strict=True
                )
            },
        }
        for table in tables
        for row in table.rows
    ]


def _csv(tables: Sequence[Table]) -> str:
    def cell(value: Any) -> Any:
        text = "; ".join(map(str, value)) if isinstance(value, list) else value
        # A spreadsheet would run text that starts like a formula.
        return f"'{text}" if isinstance(text, str) and re.match(r"[-=+@\t\r]", text) else text

    records, buffer = _records(tables), io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([list(records[0]), *(map(cell, record.values()) for record in records)])
    return buffer.getvalue().rstrip("\n")


def render(tables: Sequence[Table], form: str = "text") -> str:
    if form == "json":
        return json.dumps(_records(tables), indent=2)
    if form == "csv":
        return _csv(tables)
    return "\n\n".join(map({"text": _text, "markdown": _markdown, "latex": _latex}[form], tables))
