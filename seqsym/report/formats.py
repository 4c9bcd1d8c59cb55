"""Tables are written as text, Markdown, LaTeX, CSV or JSON, and users' names stay text in each."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.markup import latex_text, markdown_text
from seqsym.report.ablation import variants, varied
from seqsym.report.rows import Row, averages, grouped, run_rows
from seqsym.report.sheets import TOPICS, Sheet, legend, sheets
from seqsym.report.tables import Table, tables
from seqsym.scores.errors import VAL_ERRORS
from seqsym.scores.score import Column
from seqsym.scores.suite import GLOSSARY, ROW_KEYS, panels


def _sections(sheet: Sheet, safe: Callable[[str], str], best: str) -> list[list[list[str]]]:
    """Return the header and the sections, escaped by `safe`, with the best cells set as `best`."""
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


def _latex(sheet: Sheet, label: str) -> str:
    """Return a table whose caption is the sheet's title, and whose notes stand under it."""
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(line) + r" \\" for line in section)
        for section in _sections(sheet, latex_text, r"\textbf{{{}}}")
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}[!htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex_text(sheet.title)}.}}",
            rf"\label{{{label}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}",
            r"\toprule",
            body,
            r"\bottomrule",
            r"\end{tabular}",
            rf"\par\smallskip\parbox{{\linewidth}}{{{latex_text(' '.join(sheet.notes))}}}",
            r"\end{table}",
        ]
    )


def _labels(found: Sequence[Sheet]) -> Iterator[str]:
    """Yield a LaTeX label for each sheet, made from its title. No two are the same."""
    seen: Counter[str] = Counter()
    for sheet in found:
        words = "-".join(re.findall("[a-z0-9]+", sheet.title.lower().replace(" tier", "")))
        seen[words] += 1
        yield f"tab:{words}" if seen[words] == 1 else f"tab:{words}:{seen[words]}"


def _seed_by_seed(table: Table) -> Table:
    """Return a table in which each seed has a row of its own."""

    def seeds(row: Row) -> Iterator[Row]:
        for result in row.results:
            one = Row(row.name, row.kind, averages([result.metrics], table.columns), [result])
            one.remarks = row.remarks
            yield one

    return replace(table, rows=[one for row in table.rows for one in [*seeds(row)] or [row]])


def _flat_rows(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """Return one flat dict for each row of each table, with each setting that varies."""
    keys = list(dict.fromkeys(column.key for table in tables for column in table.columns))
    found, taken = variants(tables), {*ROW_KEYS, *keys, *(f"{key}_std" for key in keys)}
    settings = {id(variant.row): variant.settings for variant in found}
    names = {key: f"set_{key}" if key in taken else key for key in varied(found)}
    return [
        {
            "dataset": table.dataset,
            "tier": table.tier,
            "method": row.name,
            "kind": row.kind,
            "standard": row.results[0].standard if row.results else not table.reasons,
            "reasons": row.results[0].reasons if row.results else table.reasons,
            "seeds": row.seeds,
            "diverged": [result.seed for result in row.results if result.status == "diverged"],
            "parameters": row.parameters,
            "training_seconds": row.training_seconds,
            "training_sequences": row.sequences,
            "network": row.network,
            "best": sorted(row.best),
            "remarks": row.remarks,
            **{name: settings.get(id(row), {}).get(key) for key, name in names.items()},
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


def render(
    tables: Sequence[Table],
    form: str = "text",
    topics: Collection[str] = TOPICS,
    each_seed: bool = False,
) -> str:
    """Write tables in one format. CSV and JSON have every score, and the rest those of `topics`."""
    tables = list(map(_seed_by_seed, tables)) if each_seed else tables
    if form == "json":
        return json.dumps(_flat_rows(tables), indent=2)
    if form == "csv":
        return _csv(tables)
    found = [sheet for table in tables for sheet in sheets(table, topics)]
    if form == "latex":
        return "\n\n".join(map(_latex, found, _labels(found)))
    return "\n\n".join(map({"text": text, "markdown": markdown}[form], found))


def best_on_val(results: Iterable[Result]) -> Iterator[str]:
    """Name the best settings of each method that was run with several on the same data."""
    trained = [result for result in results if result.origin == "bench"]
    for rivals in grouped(trained, lambda result: (result.data.identity, result.method)):
        score = rivals[0].settings["select"]
        probe = Column(score, score, ("val", score, "mean"))
        column = next((column for column in VAL_ERRORS.columns if column.key == score), probe)
        rows = list(run_rows(rivals, [column]))
        # Averaged over its good seeds alone, a setting that diverges would look better than it is.
        sound = [row for row in rows if row.values and all(r.metrics for r in row.results)]
        if len(rows) > 1 and sound:
            best = min(sound, key=lambda row: row.values[score].mean)
            yield (
                f"Best on val of {rivals[0].dataset}: {best.name}, "
                f"with {score.replace('_', ' ')} {best.values[score].mean:.4g}."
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
    """Return what every score means, in Markdown, for the manual."""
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
