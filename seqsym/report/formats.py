"""Tables are written as text, Markdown, LaTeX, CSV or JSON, and users' names stay text in each."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle
from string import ascii_lowercase
from typing import Any

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.markup import latex_text, markdown_text
from seqsym.report.ablation import variants, varied
from seqsym.report.rows import Row, averages, grouped, run_rows
from seqsym.report.sheets import (
    TOPICS,
    Sheet,
    chosen_sheet,
    column_keys,
    defined_once,
    error_keys,
    legend,
    reading_aids,
    sheets,
)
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


def _aligned(sheet: Sheet) -> str:
    sections = _sections(sheet, str, "*{}")
    lines = [line for section in sections for line in section]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
        return "  ".join([line[0].ljust(widths[0]), *rest]).rstrip()

    rule = "-" * len(aligned(lines[0]))
    body = f"\n{rule}\n".join("\n".join(map(aligned, section)) for section in sections)
    return "\n".join([sheet.title, "", body, "", *sheet.notes]).rstrip()


def text(sheet: Sheet) -> str:
    return _text([sheet])


def _text(found: Sequence[Sheet], notes: bool = True) -> str:
    words = [*defined_once(found), *reading_aids(found, "* marks the best.")] if notes else []
    return "\n\n".join([*map(_aligned, found), "\n".join(words)]).rstrip()


def markdown(sheet: Sheet) -> str:
    head, *rows = (
        line for section in _sections(sheet, markdown_text, "**{}**") for line in section
    )
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = markdown_text(" ".join(sheet.notes))
    return f"### {markdown_text(sheet.title)}\n\n{body}\n\n{notes}".rstrip()


def _markdown(found: Sequence[Sheet], notes: bool) -> str:
    words = [*defined_once(found), *reading_aids(found)] if notes else []
    return "\n\n".join([*map(markdown, found), markdown_text(" ".join(words))]).rstrip()


def _latex(found: Sequence[Sheet], notes: bool) -> str:
    """Return a float for each sheet. Each defines its own columns, since a paper may part them."""
    seen: Counter[str] = Counter()
    floats = []
    for sheet in found:
        label = "-".join(re.findall("[a-z0-9]+", sheet.label.lower()))
        seen[label] += 1
        floats.append(_float(sheet, label if seen[label] == 1 else f"{label}:{seen[label]}", notes))
    return "\n\n".join(floats)


def _float(sheet: Sheet, label: str, notes: bool) -> str:
    remarks = dict.fromkeys(mark for name, *_ in sheet.rows for mark in name.marks)
    letters = dict(zip(remarks, cycle(ascii_lowercase)))
    header, *sections = _sections(sheet, latex_text, r"\textbf{{{}}}")
    for line, (name, *_) in zip(chain(*sections), sheet.rows, strict=True):
        if name.marks:
            line[0] += rf"\textsuperscript{{{','.join(sorted(letters[m] for m in name.marks))}}}"
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(line) + r" \\" for line in section) for section in (header, *sections)
    )
    caption = [
        latex_text(" ".join([f"{sheet.title}.", *reading_aids([sheet])])),
        *(rf"\textsuperscript{{{letters[m]}}}{latex_text(m.capitalize())}." for m in letters),
    ]
    note = latex_text(" ".join(defined_once([sheet]))) if notes else ""
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit the page.",
            # These are for the author, who knows which of them the paper must say.
            *(f"% {' '.join(words.split())}" for words in sheet.notes),
            r"\begin{table}[!htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}",
            rf"\caption{{{' '.join(caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}",
            r"\toprule",
            body,
            r"\bottomrule",
            r"\end{tabular}}",
            *([rf"\par\smallskip\parbox{{\linewidth}}{{{note}}}"] if note else []),
            r"\end{table}",
        ]
    )


def _seed_by_seed(table: Table) -> Table:
    """Return a table in which each seed has a row of its own."""

    def seeds(row: Row) -> Iterator[Row]:
        for result in row.results:
            one = Row(row.name, row.kind, averages([result.metrics], table.columns), [result])
            one.remarks = row.remarks
            yield one

    return replace(table, rows=[one for row in table.rows for one in [*seeds(row)] or [row]])


def _flat_rows(tables: Sequence[Table], chosen: Sequence[str]) -> list[dict[str, Any]]:
    """Return one flat dict for each row, with the settings that vary and the `chosen` scores."""
    keys = list(dict.fromkeys(column.key for table in tables for column in table.columns))
    found, taken = variants(tables), {*ROW_KEYS, *keys, *(f"{key}_std" for key in keys)}
    settings = {id(variant.row): variant.settings for variant in found}
    names = {key: f"set_{key}" if key in taken else key for key in varied(found)}
    keys = [key for key in chosen or keys if key in keys]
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


def _csv(flat: Sequence[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        text = "; ".join(map(str, value)) if isinstance(value, list) else value
        # A spreadsheet would run text that starts like a formula.
        return f"'{text}" if isinstance(text, str) and re.match(r"[-=+@\t\r]", text) else text

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([list(flat[0]), *(map(cell, row.values()) for row in flat)])
    return buffer.getvalue().rstrip("\n")


def render(
    tables: Sequence[Table],
    form: str = "text",
    topics: Collection[str] = (),
    each_seed: bool = False,
    columns: Sequence[str] = (),
    notes: bool = True,
) -> str:
    """Write tables in one format.

    `columns` makes one sheet of each table, and `topics` a sheet for each panel. With neither,
    LaTeX has the main errors and the other formats have every score.
    """
    keys, for_print = column_keys(tables, columns), form == "latex"
    if form in ("csv", "json"):
        flat = _flat_rows(list(map(_seed_by_seed, tables)) if each_seed else tables, keys)
        return json.dumps(flat, indent=2) if form == "json" else _csv(flat)
    found: list[Sheet] = []
    for table in tables:
        if keys or (for_print and not topics):
            found += filter(None, [chosen_sheet(table, keys or error_keys(table), for_print)])
        else:
            found += sheets(table, topics or TOPICS, for_print)
    found = found if notes else [replace(sheet, notes=[]) for sheet in found]
    return {"text": _text, "markdown": _markdown, "latex": _latex}[form](found, notes)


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
