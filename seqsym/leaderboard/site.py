"""The leaderboard as static pages, which need no network, with the manual among them."""

import io
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from seqsym.baselines.presets import TIERS
from seqsym.bench.data import RunData
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD, ROOT, write_file
from seqsym.generators.catalog import built_in, load_data
from seqsym.generators.data import Locations
from seqsym.generators.preview import animation, as_levels, save_preview
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.board import KINDS, TABLE, Board, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.verify import pretrained, shipped
from seqsym.report import charts, sheets
from seqsym.report.page import CAPTIONS, Picture, templates
from seqsym.report.reproduce import command_parts
from seqsym.report.tables import CITATION, grouped
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, PREDICTION, UNRELATED
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.probes import TRANSITION_PROBE
from seqsym.sources.download import without_downloads
from seqsym.sources.source import SAMPLE, Unavailable

MARK = ".seqsym-site"
"""Lists the files that the last build wrote."""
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
    """A broken link is an error."""
    command = [sys.executable, "-P", "-m", "mkdocs", "build", "--strict", "--site-dir"]
    done = subprocess.run([*command, folder.resolve()], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SeqsymError(f"The manual does not build.\n{done.stderr.strip()}")
    (folder / "404.html").unlink(missing_ok=True)  # its links hold only at the root of a host


def _pages(boards: Sequence[Board], repository: str | None, manual: bool) -> dict[str, str]:
    environment = templates("seqsym.leaderboard")
    environment.globals |= {
        "kinds": KINDS,
        "tier_words": TIERS,
        "sheets": sheets,
        "command_parts": command_parts,
        "page": _page,
        "repository": repository,
        "manual": manual,
        "paper": {"citation": CITATION, "address": PAPER},
        "errors": (EQUIVARIANCE, PREDICTION, UNRELATED),
        "errors_legend": sheets.legend(ERRORS),
    }
    datasets = grouped(boards, lambda board: board.recipe.name)
    main = next((b for b in boards if (b.recipe.name, b.table.tier) == MAIN_BOARD), None)
    render = environment.get_template
    pages = {"index.html": render("index.html").render(datasets=datasets, main=main, film=_film())}
    for tiers in datasets:
        strip = _strip(tiers[0].recipe)
        for board in tiers:
            plots = (charts.horizons(board.table, [panel]) for panel in board.table.panels)
            pages[_page(board)] = render("board.html").render(
                board=board,
                tiers=tiers,
                panels=[
                    p for p in board.table.panels if p.topic in ("retrieval", "unseen", "probes")
                ],
                plots=[Picture.of(plot, CAPTIONS["horizons"]) for plot in plots if plot],
                strip=strip,
            )
    placed = [(board, s) for board in boards for s in board.standings if s.entry]
    for rows in grouped(placed, lambda row: row[1].name):
        pages[f"entry-{rows[0][1].name}.html"] = render("entry.html").render(
            entry=rows[0][1].entry, rows=rows, headline=(EQUIVARIANCE, PREDICTION, TRANSITION_PROBE)
        )
    return pages


def _page(board: Board) -> str:
    return f"{board.recipe.name}-{board.table.tier}.html"


def _film() -> Picture | None:
    """The best of the models that ship, predicting digits of the embedded sample."""
    if not (models := [(name, run) for name, run, _ in shipped() if run.dataset in built_in()]):
        return None
    name, run = min(models, key=lambda model: EQUIVARIANCE.read(model[1].metrics) or 0)
    data = RunData(built_in()[run.dataset], Locations(SAMPLE))
    model = ScoredModel(pretrained(name, run.dataset), name, data.task.context, torch.device("cpu"))
    truth = model.frames(data.required("long"), range(6))[:, :12]
    with scoring(model.model):
        predicted = model.predict(context := model.shown(truth), truth.shape[1] - model.context)
    rows = as_levels(torch.stack([truth, torch.cat([context, predicted], dim=1)]))
    animation(rows.movedim(3, -1).numpy(), file := io.BytesIO())
    caption = (
        f"Above, the truth. Below, {name} is shown the first {model.context} frames, and predicts "
        f"the next {predicted.shape[1]}."
    )
    return Picture.embedded(file.getvalue(), caption, scale=1)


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
