"""The site shows the leaderboard and the manual as static pages, which need no network."""

import io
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
from seqsym.baselines.untrained import BLURRED_LAST
from seqsym.bench.data import RunData
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD, ROOT, write_file
from seqsym.generators.catalog import built_in, load_data
from seqsym.generators.data import Locations
from seqsym.generators.preview import animation, as_levels, save_preview
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.board import HEADLINE, KINDS, TABLE, Board, Standing, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.pretrained import pretrained, shipped
from seqsym.leaderboard.strips import labels, pictured, read_strip, times
from seqsym.report import charts, sheets
from seqsym.report.films import png
from seqsym.report.page import CAPTIONS, Picture, templates
from seqsym.report.published import CITATION
from seqsym.report.reproduce import command_parts
from seqsym.report.rows import BESIDE, LIKE_A_BLUR, Value, grouped
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, FAR, PREDICTION
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.probes import TRANSITION_PROBE
from seqsym.sources.download import without_downloads
from seqsym.sources.source import SAMPLE, Unavailable

MARK = ".seqsym-site"
"""This file marks a folder as the site, and lists the files that the last build wrote."""
MANUAL = "manual"
MAIN_BOARD = ("mnist", "paper")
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
        "kinds": KINDS,
        "manual_page": _manual_page if manual else lambda _: None,
        "sheets": sheets,
        "command_parts": command_parts,
        "page": _page,
        "strip_of": _strip,
        "overview_error": _overview_error,
        "repository": repository,
        "manual": manual,
        "paper": {"citation": CITATION, "address": PAPER},
        "errors": HEADLINE,
        "errors_legend": sheets.legend(ERRORS),
    }
    datasets = grouped(boards, lambda board: board.recipe.name)
    main = next((b for b in boards if (b.recipe.name, b.table.tier) == MAIN_BOARD), None)
    render = environment.get_template
    pages = {"index.html": render("index.html").render(datasets=datasets, main=main, film=_film())}
    for tiers in datasets:
        preview = _preview(tiers[0].recipe)
        for board in tiers:
            pages[_page(board)] = render("board.html").render(
                board=board,
                tiers=tiers,
                panels=[
                    p for p in board.table.panels if p.topic in ("retrieval", "unseen", "probes")
                ],
                plots=list(_plots(board)),
                preview=preview,
            )
    placed = [(board, s) for board in boards for s in board.standings if s.entry]
    with_weights = {(name, run.row_name): run for name, run, _ in shipped()}
    for rows in grouped(placed, lambda row: row[1].name):
        first = rows[0][1]
        pages[f"entry-{first.name}.html"] = render("entry.html").render(
            entry=first.entry,
            rows=rows,
            headline=(*HEADLINE, TRANSITION_PROBE),
            related=sorted({s.name for _, s in placed if s.method == first.method} - {first.name}),
            shipped={
                standing.anchor: run
                for _, standing in rows
                if (run := with_weights.get((first.name, standing.anchor))) in standing.runs
            },
        )
    overviews = [_overview(boards, tier) for tier in reversed(TIERS)]
    pages["methods.html"] = render("methods.html").render(
        overviews=overviews, like_a_blur=LIKE_A_BLUR, beside=BESIDE
    )
    return pages


def _overview(boards: Sequence[Board], tier: str) -> dict[str, Any]:
    """Arrange a tier's rows as a table of methods by dataset, with the blur as its last line."""
    cells = [
        (board, standing)
        for board in boards
        for standing in board.standings
        if board.table.tier == tier and _overview_error(standing)
    ]
    filled = {board.title for board, standing in cells if standing.row.kind != "baseline"}
    shown = [board for board in boards if board.title in filled]

    def order(standing: Standing) -> tuple[Any, ...]:
        return standing.row.kind == "baseline", standing.method, bool(standing.entry), standing.name

    lines = grouped(sorted(cells, key=lambda cell: order(cell[1])), lambda cell: order(cell[1]))
    return {"tier": tier, "boards": shown, "lines": lines}


def _overview_error(standing: Standing) -> Value | None:
    """Return a row's equivariance error. For the blur, return the one error that it has."""
    column = PREDICTION if standing.name == BLURRED_LAST and not standing.entry else EQUIVARIANCE
    return standing.row.values.get(column.key)


def _plots(board: Board) -> Iterator[Picture]:
    """Yield a board's errors by horizon. Those on `test` come first, since the table has them."""
    captions = {
        "test": "These are the table's own sequences, so each line starts at its row's score.",
        "long": "These are the sequences of the long split, and not the table's, so a line need "
        "not start at its row's score.",
    }
    for split, caption in captions.items():
        panels = [p for p in board.table.panels if p.columns and p.columns[0].path[0] == split]
        if plot := charts.horizons(board.table, panels) if panels else None:
            yield Picture.of(plot, f"{CAPTIONS['horizons']} {caption}")


def _manual_page(standing: Standing) -> str | None:
    """Return the place in the manual that describes a row's method, if that is one of seqsym's."""
    if standing.row.kind == "baseline":
        return f"{MANUAL}/scores.html#the-baselines"
    is_ours = standing.method in OURS and not any(run.origin == "external" for run in standing.runs)
    return f"{MANUAL}/methods.html#{standing.method}" if is_ours else None


def _page(board: Board) -> str:
    return f"{board.recipe.name}-{board.table.tier}.html"


def _film() -> Picture | None:
    """Return a film of the sample's digits, by the shipped model with the lowest far error."""
    if not (models := [(name, run) for name, run, _ in shipped() if run.dataset in built_in()]):
        return None
    name, run = min(models, key=lambda model: FAR.read(model[1].metrics) or 0)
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


def _strip(standing: Standing) -> dict[str, Any] | None:
    """Return a row's strip with its labels. It is encoded anew, so only pixels are published."""
    if not (standing.strip and standing.entry):
        return None
    run = next(run for run in pictured(standing.entry) if run in standing.runs)
    image = read_strip(standing.strip, run)
    picture = Picture.embedded(png(image), "", scale=1)
    return {"picture": picture, "run": run, "labels": labels(image, run), "times": times(run)}


def _preview(recipe: Recipe) -> Picture | None:
    """Return film strips of a dataset, from the sample or from a source that is in the cache."""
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
        save_preview(data.split("test"), path := Path(scratch) / "strip.png", count=4)
        origin = " of the embedded sample" if recipe.HAS_SAMPLE else ""
        return Picture.embedded(path.read_bytes(), f"Two test pairs{origin}. A pair moves alike.")
