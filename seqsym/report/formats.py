"""Tables as text, Markdown, LaTeX, CSV and JSON. Names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.markup import latex_text, markdown_text
from seqsym.report.sheets import TOPICS, Sheet, legend, sheets
from seqsym.report.tables import Table, grouped, run_rows, tables
from seqsym.scores.score import Column
from seqsym.scores.suite import GLOSSARY, panels


def _sections(sheet: Sheet, safe: Callable[[str], str], best: str) -> list[list[list[str]]]:
    """The header and each section, passed through `safe`, with the best in the format `best`."""
    return [[list(map(safe, sheet.header))]] + [
        [[(best if cell.best else "{}").format(safe(cell.text)) for cell in row] for row in rows]
        for rows in sheet.sections
    ]


def text(sheet: Sheet) -> str:
    sections = _sections(sheet, str, "*{}")
    lines = [line for section in sections for line in section]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
        return "  ".join([line[0].ljust(widths[0]), *rest]).rstrip()

    rule = "-" * len(aligned(lines[0]))
    body = f"\n{rule}\n".join("\n".join(map(aligned, section)) for section in sections)
    stars = ["* marks the best."] if any(cell.best for row in sheet.rows for cell in row) else []
    return "\n".join([sheet.title, "", body, "", *sheet.notes, *stars]).rstrip()


def markdown(sheet: Sheet) -> str:
    head, *rows = (
        line for section in _sections(sheet, markdown_text, "**{}**") for line in section
    )
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = markdown_text(" ".join(sheet.notes))
    return f"### {markdown_text(sheet.title)}\n\n{body}\n\n{notes}".rstrip()


def _latex(sheet: Sheet) -> str:
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(line) + r" \\" for line in section)
        for section in _sections(sheet, latex_text, r"\textbf{{{}}}")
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


def _flat_rows(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """One flat dict for each row of each table."""
    keys = list(dict.fromkeys(column.key for table in tables for column in table.columns))
    return [
        {
            "dataset": table.dataset,
            "tier": table.tier,
            "method": row.name,
            "kind": row.kind,
            "standard": row.kind == "leaderboard" or not table.reasons,
            "reasons": [] if row.kind == "leaderboard" else table.reasons,
            "seeds": row.seeds,
            "diverged": [result.seed for result in row.results if result.status == "diverged"],
            "parameters": row.parameters,
            "training_seconds": row.training_seconds,
            "training_sequences": row.sequences,
            "network": row.network,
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

    flat, buffer = _flat_rows(tables), io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([list(flat[0]), *(map(cell, row.values()) for row in flat)])
    return buffer.getvalue().rstrip("\n")


def render(tables: Sequence[Table], form: str = "text", topics: Collection[str] = TOPICS) -> str:
    """CSV and JSON have every score. The formats for reading have those of `topics`."""
    if form == "json":
        return json.dumps(_flat_rows(tables), indent=2)
    if form == "csv":
        return _csv(tables)
    write = {"text": text, "markdown": markdown, "latex": _latex}[form]
    return "\n\n".join(write(sheet) for table in tables for sheet in sheets(table, topics))


def best_on_val(results: Iterable[Result]) -> Iterator[str]:
    """A sentence for each method that was run with several settings on the same data."""
    trained = [result for result in results if result.origin == "bench"]
    for rivals in grouped(trained, lambda result: (result.data.identity, result.method)):
        score = rivals[0].settings["select"]
        path = ("val", score, "mean" if score == "transition_probe" else 0)
        rows = list(run_rows(rivals, [Column("val", score, path)]))
        # Averaged over its good seeds alone, a setting that diverges would look better than it is.
        sound = [row for row in rows if row.values and all(r.metrics for r in row.results)]
        if len(rows) > 1 and sound:
            best = min(sound, key=lambda row: row.values["val"].mean)
            yield (
                f"Best on val of {rivals[0].dataset}: {best.name}, "
                f"with {score.replace('_', ' ')} {best.values['val'].mean:.4g}."
            )
        elif len(rows) > 1 and not any(row.values for row in rows):
            yield (
                f"{rivals[0].method} has no {score.replace('_', ' ')} on val, so none is named "
                "the best. Pick another score with `--set select=…`."
            )


def summary(results: Sequence[Result]) -> str:
    pictures = (result.folder / FIGURES / "predictions.png" for result in results)
    lines = [*best_on_val(results), *(f"Picture: {path}" for path in pictures if path.exists())]
    return "\n".join(
        [render(tables(results), topics=("errors", "retrieval", "probes", "own")), "", *lines]
    ).rstrip()


def definitions() -> str:
    """What every score means, in Markdown, for the manual."""
    words = "\n".join(
        f"| {term} | {markdown_text(meaning)} |" for term, meaning in GLOSSARY.items()
    )
    parts = [f"| word | meaning |\n|---|---|\n{words}"]
    for panel in panels([]):
        if panel.topic != "horizons":
            title = panel.title or "errors"
            lines = "\n".join(f"- {markdown_text(line)}" for line in legend(panel))
            parts.append(f"### {title[0].upper()}{title[1:]}\n\n{lines}")
    return "\n\n".join(parts)
