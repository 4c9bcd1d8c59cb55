"""The leaderboard as static pages, which need no network."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from seqsym.content import LEADERBOARD
from seqsym.errors import SeqsymError
from seqsym.files import write_whole
from seqsym.generators.catalog import load_data
from seqsym.generators.data import Locations
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.board import KINDS, TABLE, Board, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.reproduce import command
from seqsym.report import charts, sheets
from seqsym.report.columns import EQUIVARIANCE, ERRORS, PREDICTION, TRANSITION_PROBE, UNRELATED
from seqsym.report.drawing import png
from seqsym.report.page import CAPTIONS, Picture, templates
from seqsym.report.tables import grouped
from seqsym.sources.download import without_downloads
from seqsym.sources.source import SAMPLE, Unavailable

MARK = ".seqsym-site"
"""Lists the files that the last build wrote."""


def build_site(boards: Sequence[Board], out: Path) -> Path:
    if not (out / MARK).exists() and out.exists() and any(out.glob("[!.]*")):
        raise SeqsymError(f"{out} holds files that are not this site. Choose another --out.")
    pages = _pages(boards) | {SCHEMA: schema_text(), TABLE: markdown_table(boards)}
    before = (out / MARK).read_text().split() if (out / MARK).exists() else []
    write_whole(out / MARK, "\n".join({*before, *pages}))
    for name, content in pages.items():
        write_whole(out / name, content)
    for path in out.glob("*.html"):
        if path.name in before and path.name not in pages:
            path.unlink()
    write_whole(out / MARK, "\n".join(sorted(pages)))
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
                errors_note=ERRORS.note,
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
        origin = " of the embedded sample" * recipe.HAS_SAMPLE
        return Picture.embedded(path.read_bytes(), f"Two test pairs{origin}. A pair moves alike.")
