"""Tables as text, Markdown, LaTeX, CSV and JSON. Names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from seqsym.markup import latex_text, markdown_text
from seqsym.report.sheets import TOPICS, Sheet, sheets
from seqsym.report.tables import Table


def _blocks(sheet: Sheet, safe: Callable[[str], str], best: str) -> list[list[list[str]]]:
    """The header and each section, passed through `safe`, with the best in the format `best`."""
    return [[list(map(safe, sheet.header))]] + [
        [[(best if cell.best else "{}").format(safe(cell.text)) for cell in row] for row in rows]
        for rows in sheet.sections
    ]


def text(sheet: Sheet) -> str:
    blocks = _blocks(sheet, str, "*{}")
    lines = [line for block in blocks for line in block]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
        return "  ".join([line[0].ljust(widths[0]), *rest]).rstrip()

    rule = "-" * len(aligned(lines[0]))
    body = f"\n{rule}\n".join("\n".join(map(aligned, block)) for block in blocks)
    legend = ["* marks the best."] * any(cell.best for row in sheet.rows for cell in row)
    return "\n".join([sheet.title, "", body, "", *sheet.notes, *legend]).rstrip()


def markdown(sheet: Sheet) -> str:
    head, *rows = (line for block in _blocks(sheet, markdown_text, "**{}**") for line in block)
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = markdown_text(" ".join(sheet.notes))
    return f"### {markdown_text(sheet.title)}\n\n{body}\n\n{notes}".rstrip()


def _latex(sheet: Sheet) -> str:
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(line) + r" \\" for line in block)
        for block in _blocks(sheet, latex_text, r"\textbf{{{}}}")
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}[!htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex_text(' '.join([f'{sheet.title}.', *sheet.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}",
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


def render(tables: Sequence[Table], form: str = "text", topics: Collection[str] = TOPICS) -> str:
    """CSV and JSON have every score. The formats for reading have those of `topics`."""
    if form == "json":
        return json.dumps(_records(tables), indent=2)
    if form == "csv":
        return _csv(tables)
    write = {"text": text, "markdown": markdown, "latex": _latex}[form]
    return "\n\n".join(write(sheet) for table in tables for sheet in sheets(table, topics))
