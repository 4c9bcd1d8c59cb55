"""Figures made of frames."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

from seqsym.baselines.method import predict
from seqsym.bench.result import Result
from seqsym.generators.sequences import Sequences
from seqsym.report.columns import dig
from seqsym.report.drawing import as_levels, film_figure
from seqsym.scores.blocks import only_blocks
from seqsym.scores.subject import Subject

SHOWN = 4
"""Sequences in a figure."""
FURTHEST = 38
STEPS = (*range(1, 9), *range(10, FURTHEST + 1, 4))
"""The steps that a long film shows."""
AXIS = "steps after the last context frame"


class Forecast(NamedTuple):
    """uint8 frames, B × T × C × H × W."""

    truth: Tensor
    predicted: Tensor


def forecast(subject: Subject, sequences: Sequences) -> Forecast:
    frames = subject.frames(sequences, range(min(SHOWN, len(sequences))))
    frames = frames[:, : subject.context + FURTHEST]
    predicted = predict(subject.model, subject.shown(frames), frames.shape[1] - subject.context)
    return Forecast(as_levels(frames), as_levels(predicted))


def predictions(forecasts: Mapping[str, Forecast], title: str, count: int = SHOWN) -> Figure:
    """Each forecast under the truth, which must be the same for all."""
    truth, predicted = next(iter(forecasts.values()))
    furthest = predicted.shape[1]
    context = truth.shape[1] - furthest
    steps = [s for s in range(1, furthest + 1) if s in STEPS or furthest < 20]
    times = [*range(1 - context, 1), *steps]
    groups = [
        [
            ("truth", truth[row, [context - 1 + time for time in times]]),
            *((name, f.predicted[row, [s - 1 for s in steps]]) for name, f in forecasts.items()),
        ]
        for row in range(min(count, len(truth)))
    ]
    return film_figure(groups, list(map(str, times)), AXIS, title)


def swapped(subject: Subject, sequences: Sequences, title: str) -> Figure:
    """Two unrelated sequences, each going on by the other's transition."""
    frames = subject.frames(sequences, range(0, min(2 * SHOWN, len(sequences)), 2))[:, :10]
    frames, steps = frames[: len(frames) // 2 * 2], frames.shape[1] - subject.context
    moves = subject.model.transition(subject.shown(frames))
    others = torch.arange(len(frames)) ^ 1
    rolled = subject.model.rollout(subject.last_shown(frames), moves[others], steps)
    names = "ABCDEFGH"
    groups = [
        [
            (f"{names[other]}, truth", frames[other]),
            (
                f"{names[row]} by {names[other]}'s transition",
                torch.cat([frames[row, subject.context - 1, None], rolled[row]]),
            ),
        ]
        for row, other in sorted(enumerate(others.tolist()), key=lambda pair: pair[1])
    ]
    return film_figure(groups, _times(subject, steps), AXIS, title)


def factors_alone(subject: Subject, sequences: Sequences, result: Result) -> Figure | None:
    """Rollouts by the blocks of one factor, with every other block set to the identity."""
    blocks = dig(result.metrics, ("blocks", "found")) or []
    names = dict.fromkeys(name for block in blocks for name in block["factors"])
    candidates = sequences.batch(range(min(64, len(sequences))))
    frames = subject.frames(sequences, _liveliest(candidates.velocity))[:, :10]
    moves, steps = (
        subject.model.transition(subject.shown(frames)),
        frames.shape[1] - subject.context,
    )
    if not names or moves.ndim != 3:  # the transition is more than its M
        return None
    change, rolled = torch.tensor(result.maps["change_of_basis"]), {"all blocks": moves}
    for name in names:
        kept = [block["rows"] for block in blocks if name in block["factors"]]
        rolled[f"{name} alone"] = only_blocks(moves, change, kept)
    films = {
        name: subject.model.rollout(subject.last_shown(frames), given, steps)
        for name, given in rolled.items()
    }
    groups = [
        [("truth", truth), *((name, film[row]) for name, film in films.items())]
        for row, truth in enumerate(frames)
    ]
    return film_figure(groups, _times(subject, steps), AXIS, result.title)


def _liveliest(velocity: Mapping[str, Tensor]) -> list[int]:
    """Two sequences in which every factor moves visibly: each near a third of its top speed."""
    speeds = torch.stack([values.abs().double() for values in velocity.values()])
    shares = speeds / speeds.amax(1, keepdim=True).clamp_min(1e-9)
    return ((shares - 0.35).abs().sum(0)).argsort(stable=True)[:2].tolist()


def _times(subject: Subject, steps: int) -> list[str]:
    return [str(time) for time in range(1 - subject.context, steps + 1)]
