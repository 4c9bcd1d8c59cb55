"""The site shows the leaderboard and the manual as static pages, which need no network."""

import io
import math
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from seqsym.baselines.presets import TIERS
from seqsym.baselines.registry import OURS
from seqsym.bench.data import RunData
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD, ROOT, write_file
from seqsym.generators.catalog import built_in, load_data
from seqsym.generators.data import Locations
from seqsym.generators.preview import animation, as_levels, save_preview
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.board import HEADLINE, PROBES, Board, BoardRow, key
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.marks import PUBLISHED, STATUSES
from seqsym.leaderboard.overview import overview
from seqsym.leaderboard.pictures import (
    first_finished,
    labels,
    read_picture,
    times,
    why_never_pictured,
)
from seqsym.leaderboard.pretrained import pretrained, shipped
from seqsym.leaderboard.table import TABLE, markdown_table
from seqsym.report import charts, sheets
from seqsym.report.films import png
from seqsym.report.page import CAPTIONS, Picture, templates
from seqsym.report.published import CITATION
from seqsym.report.reproduce import command_parts, placeholders
from seqsym.report.rows import LIKE_A_BLUR, NEAR_COPY, Row, grouped
from seqsym.report.tables import Table
from seqsym.scores.errors import ERRORS, FAR
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Column
from seqsym.sources.download import without_downloads
from seqsym.sources.source import SAMPLE, Unavailable

MARK = ".seqsym-site"
"""Marks a folder as the site, and lists the files that the last build wrote."""
MANUAL = "manual"
MAIN_BOARD = ("mnist", "paper")
SIDE_SCORES = ("unseen", "retrieval", "probes")
MOST_LINES = 6
"""A plot has this many rows beside the blur. With more, its lines cannot be told apart."""
PAPER = "https://arxiv.org/abs/2210.05972"


def build_site(
    boards: Sequence[Board], out: Path, repository: str | None = None, manual: bool = True
) -> Path:
    if not (out / MARK).exists() and out.exists() and any(out.glob("[!.]*")):
        raise SeqsymError(f"{out} holds files that are not this site. Choose another --out.")
    if manual and not (find_spec("mkdocs") and (ROOT / "mkdocs.yml").exists()):
        notice("The site has no manual, which needs a checkout and seqsym's `docs` extra.")
        manual = False
    pages = _pages(boards, repository, manual) | {
        SCHEMA: schema_text(),
        TABLE: markdown_table(boards),
    }
    before = (out / MARK).read_text().split() if (out / MARK).exists() else []
    write_file(out / MARK, "\n".join({*before, *pages}))
    for name, content in pages.items():
        write_file(out / name, content)
    for path in out.glob("*.html"):
        if path.name in before and path.name not in pages:
            path.unlink()
    write_file(out / MARK, "\n".join(sorted(pages)))
    if manual:
        _build_manual(out / MANUAL)
    return out / "index.html"


def _build_manual(folder: Path) -> None:
    """Build the manual with MkDocs, for which a broken link is an error."""
    command = [sys.executable, "-P", "-m", "mkdocs", "build", "--strict", "--site-dir"]
    done = subprocess.run([*command, folder.resolve()], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SeqsymError(f"The manual does not build.\n{done.stderr.strip()}")
    (folder / "404.html").unlink(missing_ok=True)  # Its links work only at the root of a host.


def _pages(boards: Sequence[Board], repository: str | None, manual: bool) -> dict[str, str]:
    environment = templates("seqsym.leaderboard")
    environment.globals |= {
        "statuses": STATUSES,
        "manual_page": _manual_page if manual else lambda _: None,
        "sheets": sheets,
        "key": key,
        "page": _page,
        "filled": _filled,
        "repository": repository,
        "manual": manual,
        "paper": {"citation": CITATION, "address": PAPER},
        "headline": HEADLINE,
        "errors_legend": " ".join(sheets.legend(ERRORS)),
    }
    datasets = grouped(boards, lambda board: board.recipe.name)
    main = next((b for b in boards if (b.recipe.name, b.tier) == MAIN_BOARD), None)
    render = environment.get_template
    pages = {"index.html": render("index.html").render(datasets=datasets, main=main, film=_film())}
    for tiers in datasets:
        preview = _preview(tiers[0].recipe)
        for board in tiers:
            pages[_page(board)] = render("board.html").render(
                board=board,
                tiers=tiers,
                panels=[p for p in board.panels if p.topic in SIDE_SCORES and board.having(p)],
                plots=list(_plots(board)),
                preview=preview,
            )
    placed = [(board, row) for board in boards for row in board.submitted]
    with_weights = {(name, run.content_hash()) for name, run, _ in shipped()}
    for rows in grouped(placed, lambda pair: pair[1].name):
        first = rows[0][1]
        pages[f"entry-{first.name}.html"] = render("entry.html").render(
            entry=first.entry,
            rows=rows,
            probes=PROBES,
            related=sorted({r.name for _, r in placed if r.method == first.method} - {first.name}),
            with_weights=with_weights,
            picture_of=_picture,
            why_no_picture=_why_no_picture,
            command_parts=command_parts,
            placeholders=placeholders,
        )
    overviews = [overview(boards, tier) for tier in reversed(TIERS)]
    shown = [row for one in overviews for row in one.rows]
    words = {PUBLISHED, *(row.unranked for row in shown)}
    pages["methods.html"] = render("methods.html").render(
        overviews=overviews,
        like_a_blur=LIKE_A_BLUR,
        meanings={word: meaning for word, meaning in key(shown).items() if word in words},
    )
    return pages


def _filled(columns: Sequence[Column], rows: Sequence[BoardRow]) -> list[Column]:
    """Leave out the columns that would be all dashes."""
    return [column for column in columns if any(row.has([column]) for row in rows)]


def _plots(board: Board) -> Iterator[Picture]:
    """Yield a board's errors by horizon. Those on `test` come first, since the table has them."""
    captions = {
        "test": "These are the table's own sequences, so each line starts at its row's score.",
        "long": "These are the sequences of the long split, and not the table's, so a line need "
        "not start at its row's score.",
    }
    curves = [p for p in board.panels if p.topic == "horizons" and any(c.shown for c in p.columns)]
    for split, caption in captions.items():
        for panel in (panel for panel in curves if panel.columns[0].path[0] == split):
            rows = [row for row in board.rows if row.has(panel.columns[1:])]
            methods = [row for row in rows if row.kind != "baseline"]
            plotted = methods[:MOST_LINES] + [row for row in rows if row.kind == "baseline"]
            some = " Only the leading rows are drawn." if len(plotted) < len(rows) else ""
            table = Table(board.recipe.name, board.tier, [], [panel], [*map(_line, plotted)], [])
            if plot := charts.horizons(table, [panel]):
                yield Picture.of(plot, f"{CAPTIONS['horizons']} {caption}{some}")


def _line(row: BoardRow) -> Row:
    """Return a row under the name that it has in a plot's legend."""
    detail = " (published)" if row.kind == "published" else f" ({NEAR_COPY})" if row.copy else ""
    return Row(row.name + detail, row.kind, row.values, row.results)


def _manual_page(row: BoardRow) -> str | None:
    """Return the place in the manual that describes a row's method, if that is one of seqsym's."""
    if row.kind == "baseline":
        return f"{MANUAL}/scores.html#the-baselines"
    is_ours = row.method in OURS and not any(run.origin == "external" for run in row.results)
    return f"{MANUAL}/methods.html#{row.method}" if is_ours else None


def _page(board: Board) -> str:
    return f"{board.recipe.name}-{board.tier}.html"


def _film() -> Picture | None:
    """Return a film of the sample's digits, by the shipped model with the lowest far error."""
    if not (models := [(name, run) for name, run, _ in shipped() if run.dataset in built_in()]):
        return None
    name, run = min(models, key=lambda model: FAR.read(model[1].metrics) or math.inf)
    data = RunData(built_in()[run.dataset], Locations(SAMPLE))
    model = ScoredModel(pretrained(name, run.dataset), name, data.task.context, torch.device("cpu"))
    truth = model.frames(data.required("long"), range(6))
    with scoring(model.model):
        predicted = model.predict(context := model.shown(truth), truth.shape[1] - model.context)
    rows = as_levels(torch.stack([truth, torch.cat([context, predicted], dim=1)]))
    animation(rows.movedim(3, -1).numpy(), file := io.BytesIO())
    caption = (
        f"Above are the first long sequences of {run.dataset}, on the embedded sample. Below, "
        f"{name} is shown the first {model.context} frames, and predicts the next "
        f"{predicted.shape[1]}."
    )
    return Picture.embedded(file.getvalue(), caption, scale=1)


def _picture(row: BoardRow) -> dict[str, Any] | None:
    """Return a row's picture with its labels. It is encoded anew, so only pixels are published."""
    if not row.picture:
        return None
    run = first_finished(row.results)
    image = read_picture(row.picture, run)
    source = Picture.embedded(png(image), "").source
    return {"source": source, "run": run, "labels": labels(image, run), "times": times(run)}


def _why_no_picture(row: BoardRow) -> str:
    why = why_never_pictured(first_finished(row.results))
    return why or "it was submitted without one"


def _preview(recipe: Recipe) -> Picture | None:
    """Return some sequences of a dataset, from the sample or from a source that is in the cache."""
    if (drawn := LEADERBOARD / "previews" / f"{recipe.name}.png").exists():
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
        save_preview(data.split("test"), path := Path(scratch) / "preview.png", count=4)
        origin = " of the embedded sample" if recipe.HAS_SAMPLE else ""
        return Picture.embedded(path.read_bytes(), f"Two test pairs{origin}. A pair moves alike.")
