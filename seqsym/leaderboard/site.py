"""The leaderboard as static pages, which need no network."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seqsym.baselines.presets import Training, load_preset
from seqsym.baselines.registry import BUILT_IN, find_method
from seqsym.bench.result import Result
from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD, write_file
from seqsym.generators.catalog import built_in, load_data
from seqsym.generators.data import Locations
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.board import KINDS, TABLE, Board, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.report import charts, sheets
from seqsym.report.charts import png
from seqsym.report.page import CAPTIONS, Picture, templates
from seqsym.report.tables import grouped
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, PREDICTION, UNRELATED
from seqsym.scores.probes import TRANSITION_PROBE
from seqsym.sources.download import without_downloads
from seqsym.sources.source import SAMPLE, Unavailable

MARK = ".seqsym-site"
"""Lists the files that the last build wrote."""


def build_site(boards: Sequence[Board], out: Path) -> Path:
    if not (out / MARK).exists() and out.exists() and any(out.glob("[!.]*")):
        raise SeqsymError(f"{out} holds files that are not this site. Choose another --out.")
    pages = _pages(boards) | {SCHEMA: schema_text(), TABLE: markdown_table(boards)}
    before = (out / MARK).read_text().split() if (out / MARK).exists() else []
    write_file(out / MARK, "\n".join({*before, *pages}))
    for name, content in pages.items():
        write_file(out / name, content)
    for path in out.glob("*.html"):
        if path.name in before and path.name not in pages:
            path.unlink()
    write_file(out / MARK, "\n".join(sorted(pages)))
    return out / "index.html"


def _pages(boards: Sequence[Board]) -> dict[str, str]:
    environment = templates("seqsym.leaderboard")
    environment.globals |= {"kinds": KINDS, "sheets": sheets, "command": command, "page": _page}
    datasets = grouped(boards, lambda board: board.recipe.name)
    strips = {first.recipe.name: _strip(first.recipe) for first, *_ in datasets}
    datasets.sort(key=lambda tiers: -sum(len(board.table.runs) for board in tiers))

    render = environment.get_template
    pages = {"index.html": render("index.html").render(datasets=datasets, strips=strips)}
    for tiers in datasets:
        for board in tiers:
            plot = charts.horizons(board.table)
            pages[_page(board)] = render("board.html").render(
                board=board,
                tiers=tiers,
                errors=(EQUIVARIANCE, PREDICTION, UNRELATED),
                errors_note=" ".join(sheets.legend(ERRORS)),
                probes=next(panel for panel in board.table.panels if panel.topic == "probes"),
                plot=plot and Picture.embedded(png(plot), CAPTIONS["horizons"]),
                strip=strips[board.recipe.name],
            )
    placed = [(board, s) for board in boards for s in board.standings if s.entry]
    for rows in grouped(placed, lambda row: row[1].name):
        page = render("entry.html").render(
            entry=rows[0][1].entry, rows=rows, headline=(EQUIVARIANCE, PREDICTION, TRANSITION_PROBE)
        )
        pages[f"entry-{rows[0][1].name}.html"] = page
    return pages


def _page(board: Board) -> str:
    return f"{board.recipe.name}-{board.table.tier}.html"


def _strip(recipe: Recipe) -> Picture | None:
    """From the embedded sample, or from a source that is already in the cache."""
    if (drawn := LEADERBOARD / "strips" / f"{recipe.name}.png").exists():
        return Picture.embedded(
            drawn.read_bytes(), "Sequences of the sample that stands in for it."
        )
    if recipe.TRAINS_ON_SHARDS:
        return None
    try:
        with without_downloads():
            data = load_data(recipe, Locations(SAMPLE if recipe.HAS_SAMPLE else None))
    except Unavailable:
        return None
    with TemporaryDirectory() as scratch:
        save_preview(data.split("test"), path := Path(scratch) / "strip.png", count=4)
        origin = " of the embedded sample" if recipe.HAS_SAMPLE else ""
        return Picture.embedded(path.read_bytes(), f"Two test pairs{origin}. A pair moves alike.")


def command(runs: Sequence[Result]) -> str:
    first = runs[0]
    recipe, seeds = built_in()[first.dataset], ",".join(str(run.seed) for run in runs)
    if first.origin == "external":
        given = f"{first.dataset!r}, tier={first.tier!r}, name={first.method!r}"
        budget = f"training_sequences={first.training_sequences}"
        return "\n".join(f"seqsym.evaluate(model, {given}, seed={r.seed}, {budget})" for r in runs)
    if first.origin == "imported":
        return "seqsym import LOGDIR --out RUN\nseqsym eval RUN"

    usual = {name: field.default for name, field in Training.model_fields.items()}
    usual |= {"source": first.settings.get("source")}
    usual |= {"paper.width": recipe.paper.width, "paper.blocks": recipe.paper.blocks}
    preset: Any = first.preset or {"quick": "small", "paper": "paper"}[first.tier]
    method = f"FILE.py:{first.method}"
    if first.method in BUILT_IN:
        method, spec = first.method, find_method(first.method)
        usual |= spec.resolve({}) | load_preset(spec, first.tier, preset)
    words = ["seqsym", "bench", "--method", method, "--dataset", first.dataset]
    words += [
        "--tier",
        first.tier,
        "--seeds",
        seeds,
        *(["--data", "DIR"] if recipe.TRAINS_ON_SHARDS else []),
    ]
    words += ["--preset", preset]
    for key, value in first.settings.items():
        if value is not None and value != usual.get(key):
            words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)
