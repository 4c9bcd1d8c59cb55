"""One self-contained page of tables and figures. It reads runs' files, and loads no model."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.report import charts
from seqsym.report.charts import DPI, png
from seqsym.report.figures import predictions, read_forecast
from seqsym.report.sheets import Sheet, block_sheet, sheets
from seqsym.report.tables import Row, Table, tables

CAPTIONS = {
    "horizons": "Error by horizon. Bands are one standard deviation over seeds.",
    "side by side": "Every method's predictions of the same sequences, each from its first seed.",
    "probes": "Linear probes of the transition, and of the first frame's latent.",
    "orthogonality": "Orthogonality of M through training, a line for each seed.",
    "predictions": "Predictions from the context frames, under the truth.",
    "swapped": "Transitions swapped between sequences. A rollout should move like the row above.",
    "factors": "Each factor's blocks alone, with all other blocks set to the identity.",
    "distance": "Where M differs between two objects that move alike.",
    "blocks": "M before and after one change of basis, with the blocks that were found.",
}


class Picture(NamedTuple):
    source: str
    width: int
    caption: str

    @classmethod
    def embedded(cls, content: bytes, caption: str) -> "Picture":
        width = Image.open(io.BytesIO(content)).width * 120 // DPI
        return cls(f"data:image/png;base64,{base64.b64encode(content).decode()}", width, caption)


@dataclass
class Section:
    title: str
    sheets: Sequence[Sheet]
    pictures: Sequence[Picture]
    parts: Sequence["Section"] = ()


def templates(*packages: str) -> jinja2.Environment:
    """Ours, and those of `packages`. All text is escaped."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (*packages, "seqsym.report")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def report_page(results: Iterable[Result]) -> str:
    return templates().get_template("report.html").render(boards=list(map(_board, tables(results))))


def _board(table: Table) -> Section:
    figures = {
        "horizons": charts.horizons(table),
        "side by side": _side_by_side(table),
        "probes": charts.probes(table),
        "orthogonality": charts.orthogonality(table),
    }
    methods = [section for row in table.runs if (section := _method(row)).pictures]
    return Section(table.title, list(sheets(table)), _pictures(figures), methods)


def _method(row: Row) -> Section:
    run = _shown(row)
    stored = [
        Picture.embedded(path.read_bytes(), CAPTIONS[name])
        for name in ("predictions", "swapped", "factors")
        if (path := run.folder / FIGURES / f"{name}.png").exists()
    ]
    maps = _pictures({"distance": charts.distance_map(run), "blocks": charts.block_maps(run)})
    blocks = list(filter(None, [block_sheet(run)]))
    return Section(f"{row.name}, seed {run.seed}", blocks, [*stored, *maps])


def _side_by_side(table: Table) -> Figure | None:
    found = {row.name: some for row in table.runs if (some := read_forecast(_shown(row)))}
    first = next(iter(found.values()), None)
    alike = {name: some for name, some in found.items() if first and some.truth.equal(first.truth)}
    return predictions(alike, table.title, count=2) if len(alike) > 1 else None


def _shown(row: Row) -> Result:
    return next((run for run in row.results if run.metrics), row.results[0])


def _pictures(figures: dict[str, Figure | None]) -> list[Picture]:
    return [Picture.embedded(png(f), CAPTIONS[name]) for name, f in figures.items() if f]
