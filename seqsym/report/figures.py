"""The figures of one run, drawn into its folder."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from seqsym.baselines.method import can
from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.errors import SeqsymError
from seqsym.files import whole, write_whole
from seqsym.generators.sequences import Sequences
from seqsym.report import charts, films
from seqsym.report.drawing import png
from seqsym.report.tables import tables
from seqsym.scores.subject import Subject, scoring

FORECAST = "predictions.npz"
"""The frames of predictions.png, from which a report sets methods side by side."""


def draw_films(subject: Subject, data: RunData, result: Result) -> list[Path]:
    """The figures that need the model."""
    figures: dict[str, Figure | None] = {}
    test = data.required("test")
    with scoring(subject.model):
        if can(subject.model, "rollout") and len(test) > 2:
            figures["swapped"] = films.swapped(subject, test, result.title)
            figures["factors"] = films.factors_alone(subject, test, result)
        if can(subject.model, "predict"):
            forecast = films.forecast(subject, _longest(data))
            with whole(result.folder / FIGURES / FORECAST) as file:
                np.savez_compressed(file, truth=forecast.truth, predicted=forecast.predicted)
            figures["predictions"] = films.predictions({"predicted": forecast}, result.title)
    return _save(figures, result)


def draw_charts(result: Result) -> list[Path]:
    (table,) = tables([result])
    figures = {
        "horizons": charts.horizons(table),
        "distance": charts.distance_map(result),
        "blocks": charts.block_maps(result),
        "orthogonality": charts.orthogonality(table),
        "probes": charts.probes(table),
    }
    return _save(figures, result)


def read_forecast(result: Result) -> films.Forecast | None:
    if not (path := result.folder / FIGURES / FORECAST).exists():
        return None
    with np.load(path, allow_pickle=False) as arrays:
        return films.Forecast(*(torch.from_numpy(arrays[name]) for name in films.Forecast._fields))


def _longest(data: RunData) -> Sequences:
    if data.fresh and not data.recipe.TRAINS_ON_SHARDS:
        try:
            return data.fresh.split("long", length=data.recipe.context + films.FURTHEST)
        except SeqsymError:
            pass  # the motion would run off the dataset's grid
    return data.split("long") or data.required("test")


def _save(figures: dict[str, Figure | None], result: Result) -> list[Path]:
    drawn = {result.folder / FIGURES / f"{name}.png": f for name, f in figures.items() if f}
    for path, figure in drawn.items():
        write_whole(path, png(figure))
    return list(drawn)
