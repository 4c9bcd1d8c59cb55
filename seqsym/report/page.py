"""The report is one self-contained page of tables and figures, made without loading any model."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2
from PIL import Image

from seqsym.baselines.presets import TIERS
from seqsym.bench.config import Config
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.report import charts
from seqsym.report.charts import Figure
from seqsym.report.films import predictions, read_forecast
from seqsym.report.reproduce import command_parts
from seqsym.report.rows import Row, grouped, network_words
from seqsym.report.sheets import DASH, Cell, Sheet, block_sheet, defined_once, reading_aids, sheets
from seqsym.report.tables import Table, for_figure, scored_on, tables
from seqsym.scores.suite import GLOSSARY

CAPTIONS = {
    "horizons": "Error by horizon; lower is better. Bands are one standard deviation over seeds.",
    "side by side": "Every method's predictions of the same sequences, each from its first seed.",
    "training": "The loss, and the validation curve: errors one step ahead on a small part of val.",
    "probes": "Linear probes of the transition, and of the first frame's latent.",
    "orthogonality": "How far M is from a rotation through training, with a line for each seed.",
    "predictions": "Predictions from the context frames, under the truth.",
    "swapped": "Transitions swapped between sequences. A rollout should move like the row above.",
    "factors": "Each factor's blocks alone, with all other blocks set to the identity.",
    "distance": "Where M differs between partners. Darker is better.",
    "blocks": "M before and after the change of basis U, with the blocks that were found.",
}


class Picture(NamedTuple):
    source: str
    width: int
    caption: str

    @classmethod
    def embedded(cls, content: bytes, caption: str, scale: float = 0.6) -> "Picture":
        image = Image.open(io.BytesIO(content), formats=["PNG", "GIF"])
        source = f"data:{image.get_format_mimetype()};base64,{base64.b64encode(content).decode()}"
        return cls(source, round(image.width * scale), caption)

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        return cls.embedded(charts.saved(figure, "png"), caption)


@dataclass
class Section:
    title: str
    sheets: Sequence[Sheet]
    pictures: Sequence[Picture]
    parts: Sequence["Section"] = ()
    commands: Sequence[tuple[str, list[list[str]]]] = ()


def templates(*packages: str) -> jinja2.Environment:
    """Return the report's templates together with those of `packages`. They escape all text."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (*packages, "seqsym.report")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def report_page(results: Iterable[Result]) -> str:
    found = tables(results)
    tiers = {f"{table.tier} tier": f"{TIERS[table.tier]}." for table in found}
    words = GLOSSARY | tiers | network_words(row for table in found for row in table.rows)
    alike = grouped(found, lambda table: scored_on(table.runs[0].results[0]))
    boards = list(map(_board, alike))
    shown = [sheet for board in boards for part in (board, *board.parts) for sheet in part.sheets]
    definitions = [*defined_once(shown), *reading_aids(shown)]
    page = templates().get_template("report.html")
    return page.render(boards=boards, definitions=definitions, glossary=words)


def _board(alike: Sequence[Table]) -> Section:
    """Return the section of some tables that share their test data, and so their figures."""
    table = for_figure([run for one in alike for row in one.runs for run in row.results])
    figures = {
        "horizons": charts.horizons(table),
        "side by side": _side_by_side(table),
        "training": charts.training(table),
        "probes": charts.probes(table),
        "orthogonality": charts.orthogonality(table),
    }
    methods = [section for row in table.runs if (section := _method(row)).pictures]
    commands = [
        (row.name, command_parts(row.results, _config(row.results[0]))) for row in table.runs
    ]
    scores = [sheet for one in alike for sheet in sheets(one)]
    return Section(
        table.title, [*scores, _provenance(table)], _pictures(figures), methods, commands
    )


def _provenance(table: Table) -> Sheet:
    rows = [
        [
            Cell(text or DASH)
            for text in (
                row.name,
                str(run.seed),
                run.date,
                run.hardware,
                run.precision,
                run.commit and run.commit[:10] + run.commit[40:],
            )
        ]
        for row in table.runs
        for run in row.results
    ]
    header = ["method", "seed", "date", "hardware", "precision", "seqsym's commit"]
    return Sheet(f"{table.title}: where the runs come from", header, [rows], [])


def _config(run: Result) -> Config | None:
    return Config.read(run.folder) if (run.folder / Config.FILE).exists() else None


def _method(row: Row) -> Section:
    run = _shown(row)
    stored = [
        Picture.embedded(path.read_bytes(), CAPTIONS[name])
        for name in ("predictions", "swapped", "factors")
        if (path := run.folder / FIGURES / f"{name}.png").exists()
    ]
    maps = _pictures(
        {"distance": charts.distance_map(run), "blocks": charts.block_maps(run, run.title)}
    )
    blocks = list(filter(None, [block_sheet(run)]))
    return Section(f"{row.name}, seed {run.seed}", blocks, [*stored, *maps])


def _side_by_side(table: Table) -> Figure | None:
    found = {row.name: some for row in table.runs if (some := read_forecast(_shown(row)))}
    first = next(iter(found.values()), None)
    alike = {name: some for name, some in found.items() if first and some.truth.equal(first.truth)}
    return predictions(alike, table.title) if len(alike) > 1 else None


def _shown(row: Row) -> Result:
    return next((run for run in row.results if run.metrics), row.results[0])


def _pictures(figures: dict[str, Figure | None]) -> list[Picture]:
    return [Picture.of(f, CAPTIONS[name]) for name, f in figures.items() if f]
