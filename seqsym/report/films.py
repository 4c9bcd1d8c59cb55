"""Films are the figures that are made of frames. This module also saves all of a run's figures."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, write_file
from seqsym.generators.preview import as_levels, contact_sheet
from seqsym.generators.sequences import Sequences
from seqsym.report import charts
from seqsym.report.charts import FONT, Figure, plain
from seqsym.report.tables import tables
from seqsym.scores.blocks import only_blocks
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Scores, dig
from seqsym.sources.source import Pixels

SHOWN = 4
"""A figure of one model shows this many sequences, and a figure of several half as many."""
FURTHEST = 38
STEPS = (*range(1, 9), *range(10, FURTHEST + 1, 4))
"""A long film shows the frames at these steps after the context."""
AXIS = "steps after the last context frame"


CELL_INCHES = 0.36

FrameRows = Sequence[tuple[str, Tensor]]
"""Each row is a label and T × C × H × W frames. Shorter rows end where the longest does."""


FORECAST = "predictions.npz"
"""This file keeps the frames of predictions.png, so that a report can set methods side by side."""

ROW_PICTURE = "strip.png"
"""This file is the picture that `seqsym submit` keeps with the run's row on the leaderboard."""
PICTURE_ROWS = ("A, truth", "A, predicted", "B, truth", "B, predicted", "B by A's {}")


class Forecast(NamedTuple):
    """A forecast holds true and predicted frames, as uint8 of the shape B × T × C × H × W."""

    truth: Tensor
    predicted: Tensor


def forecasts(models: Sequence[ScoredModel], data: RunData) -> list[Forecast]:
    """Return each model's forecast of the same sequences, as far ahead as all of them reach."""

    def of(sequences: Sequences) -> list[Forecast]:
        first, found = range(min(SHOWN, len(sequences))), []
        for model in models:
            frames = model.frames(sequences, first)[:, : model.context + FURTHEST]
            with scoring(model.model):
                predicted = model.forecast(
                    sequences, first, frames, frames.shape[1] - model.context
                )
            found.append(Forecast(as_levels(frames), as_levels(predicted)))
        return found

    if data.fresh and not data.recipe.TRAINS_ON_SHARDS:
        with suppress(SeqsymError):  # The data, or a method, may not reach that far.
            return of(data.fresh.split("long", length=data.task.context + FURTHEST))
    return of(data.split("long") or data.required("test"))


def predictions(named: Mapping[str, Forecast], title: str) -> Figure:
    """Draw each forecast under the true frames, which must be the same for all of them."""
    truth, predicted = next(iter(named.values()))
    furthest = predicted.shape[1]
    context = truth.shape[1] - furthest
    steps = [s for s in range(1, furthest + 1) if s in STEPS or furthest < 20]
    times = [*range(1 - context, 1), *steps]
    count = SHOWN if len(named) == 1 else SHOWN // 2
    groups = [
        [
            ("truth", truth[row, [context - 1 + time for time in times]]),
            *((name, f.predicted[row, [s - 1 for s in steps]]) for name, f in named.items()),
        ]
        for row in range(min(count, len(truth)))
    ]
    return film_figure(groups, list(map(str, times)), AXIS, title)


def swapped(model: ScoredModel, sequences: Sequences, title: str) -> Figure:
    """Draw unrelated sequences in twos, with each rolled out by the other's transition."""
    chosen = range(0, min(2 * SHOWN, len(sequences)), 2)
    chosen = chosen[: len(chosen) // 2 * 2]
    frames, moves = model.frames(sequences, chosen)[:, :10], model.moves(sequences, chosen)
    steps, given = frames.shape[1] - model.context, "actions" if model.can("act") else "transition"
    others = torch.arange(len(frames)) ^ 1
    rolled = model.rollout(model.last_shown(frames), moves[others], steps)
    names = "ABCDEFGH"
    groups = [
        [
            (f"{names[other]}, truth", frames[other]),
            (
                f"{names[row]} by {names[other]}'s {given}",
                torch.cat([frames[row, model.context - 1, None], rolled[row]]),
            ),
        ]
        for row, other in sorted(enumerate(others.tolist()), key=lambda pair: pair[1])
    ]
    return film_figure(groups, _times(model, steps), AXIS, title)


def picture_times(context: int, length: int) -> range:
    """Return the time of each column of a row's picture, where 0 is the last context frame."""
    return range(max(-1, 1 - context), min(8, length - context) + 1)


def row_picture(model: ScoredModel, test: Sequences) -> bytes:
    """Return a PNG of bare frames, with a row of them for each of `PICTURE_ROWS`.

    A and B are the first sequences of the first two pairs, so they move differently. A model that
    cannot roll out a given transition lacks the last row.
    """
    chosen, times = [0, 2], picture_times(model.context, test.length)
    steps = times[-1]
    frames = model.frames(test, chosen)[:, : model.context + steps]
    with scoring(model.model):
        predicted = model.forecast(test, chosen, frames, steps)
        rows = [frames[0, -len(times) :], predicted[0], frames[1, -len(times) :], predicted[1]]
        if model.can("rollout") or model.can("act"):
            others = model.moves(test, chosen).flip(0)
            rows.append(model.rollout(model.last_shown(frames), others, steps)[1])
    return png(Image.fromarray(_sheet(rows, len(times))))


def png(image: Image.Image) -> bytes:
    """Return a PNG that holds a picture's pixels, and nothing else of the file that it was in."""
    Image.fromarray(np.asarray(image)).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()


def _sheet(rows: Sequence[Tensor], columns: int) -> Pixels:
    """Lay out rows of T × C × H × W frames as one picture. Shorter rows start with white."""
    _, channels, *size = rows[0].shape
    frames = np.full((len(rows), columns, *size, channels), 255, np.uint8)
    for place, row in enumerate(rows):
        frames[place, columns - len(row) :] = as_levels(row).movedim(1, -1).numpy()
    return contact_sheet(frames)


def factors_alone(
    model: ScoredModel, sequences: Sequences, result: Result | Scores, title: str
) -> Figure | None:
    """Draw rollouts by the blocks of one factor, with every other block set to the identity."""
    blocks = dig(result.metrics, ("blocks", "found")) or []
    names = dict.fromkeys(name for block in blocks for name in block["factors"])
    if not names:
        return None
    candidates = sequences.batch(range(min(64, len(sequences))))
    frames = model.frames(sequences, _liveliest(candidates.velocity))[:, :10]
    moves, steps = (
        model.transition(model.shown(frames)),
        frames.shape[1] - model.context,
    )
    if model.can("matrix") or moves.ndim != 3:  # The transition holds more than its M.
        return None
    change, rolled = torch.tensor(result.maps["change_of_basis"]), {"all blocks": moves}
    for name in names:
        kept = [block["rows"] for block in blocks if name in block["factors"]]
        rolled[f"{name} alone"] = only_blocks(moves, change, kept)
    films = {
        name: model.rollout(model.last_shown(frames), given, steps)
        for name, given in rolled.items()
    }
    groups = [
        [("truth", truth), *((name, film[row]) for name, film in films.items())]
        for row, truth in enumerate(frames)
    ]
    return film_figure(groups, _times(model, steps), AXIS, title)


def _liveliest(velocity: Mapping[str, Tensor]) -> list[int]:
    """Pick two sequences in which every factor moves visibly, at about a third of its top speed."""
    speeds = torch.stack([values.abs().double() for values in velocity.values()])
    shares = speeds / speeds.amax(1, keepdim=True).clamp_min(1e-9)
    return ((shares - 0.35).abs().sum(0)).argsort(stable=True)[:2].tolist()


def _times(model: ScoredModel, steps: int) -> list[str]:
    return [str(time) for time in range(1 - model.context, steps + 1)]


def film_figure(
    groups: Sequence[FrameRows], columns: Sequence[str], xlabel: str, title: str
) -> Figure:
    """Draw groups of rows of frames, one above the other, with a label under each column."""
    # The figure is laid out by hand, in inches, since matplotlib's layout is several times slower.
    left = 0.15 + 0.065 * max(len(label) for group in groups for label, _ in group)
    across = CELL_INCHES * len(columns)
    width = max(left + across + 0.1, left + across / 2 + 0.04 * max(len(title), len(xlabel)))
    height = sum(CELL_INCHES * len(group) + 0.08 for group in groups) + 0.62
    figure = Figure(figsize=(width, height))

    def write(x: float, y: float, words: str, align: str = "center", size: int = FONT) -> None:
        figure.text(x / width, y / height, plain(words), ha=align, va="center", fontsize=size)

    write(left + across / 2, height - 0.15, title, size=FONT + 1)
    top = height - 0.3
    for group in groups:
        for row, (label, _) in enumerate(group):
            write(left - 0.05, top - CELL_INCHES * (row + 0.5), label, "right")
        down = CELL_INCHES * len(group)
        axes = figure.add_axes((left / width, (top - down) / height, across / width, down / height))
        pixels = _sheet([frames for _, frames in group], len(columns))
        axes.imshow(pixels, interpolation="none", aspect="auto")
        axes.set_axis_off()
        top -= down + 0.08
    for place, label in enumerate(columns):
        write(left + CELL_INCHES * (place + 0.5), top - 0.02, label)
    write(left + across / 2, top - 0.2, xlabel)
    return figure


def draw_films(model: ScoredModel, data: RunData, result: Result, form: str = "png") -> list[Path]:
    """Draw the figures that need the model into the run's folder, and return their paths."""
    figures: dict[str, Figure | None] = {}
    test = data.required("test")
    with scoring(model.model):
        if (model.can("rollout") or model.can("act")) and len(test) > 2:
            figures["swapped"] = swapped(model, test, result.title)
            figures["factors"] = factors_alone(model, test, result, result.title)
        if model.draws_frames:
            (ahead,) = forecasts([model], data)
            with atomic_write(result.folder / FIGURES / FORECAST) as file:
                np.savez_compressed(file, truth=ahead.truth, predicted=ahead.predicted)
            figures["predictions"] = predictions({"predicted": ahead}, result.title)
    if model.draws_frames and len(test) > 2:
        write_file(result.folder / FIGURES / ROW_PICTURE, row_picture(model, test))
    return _save(figures, result, form)


def draw_charts(result: Result, form: str = "png") -> list[Path]:
    (table,) = tables([result])
    figures = {
        "horizons": charts.horizons(table),
        "distance": charts.distance_map(result),
        "blocks": charts.block_maps(result, result.title),
        "training": charts.training(table),
        "orthogonality": charts.orthogonality(table),
        "probes": charts.probes(table),
    }
    return _save(figures, result, form)


def read_forecast(result: Result) -> Forecast | None:
    if not (path := result.folder / FIGURES / FORECAST).exists():
        return None
    with np.load(path, allow_pickle=False) as arrays:
        return Forecast(*(torch.from_numpy(arrays[name]) for name in Forecast._fields))


def _save(figures: dict[str, Figure | None], result: Result, form: str) -> list[Path]:
    drawn = {result.folder / FIGURES / f"{name}.{form}": f for name, f in figures.items() if f}
    for path, figure in drawn.items():
        write_file(path, charts.saved(figure, form))
    return list(drawn)
