"""Prediction and equivariance error, by horizon."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error
from seqsym.console import notice
from seqsym.generators.sequences import Sequences
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Column, Metrics, Panel, Scores, Splits, dig, score
from seqsym.sources.source import Integers

PREDICTION = Column(
    "prediction_error",
    "prediction",
    ("test", "prediction_error", 0),
    "The error of the next frame, predicted from the context frames.",
)
EQUIVARIANCE = Column(
    "equivariance_error",
    "equivariance",
    ("test", "equivariance_error", 0),
    "The same, when the last context frame is moved by the transition of its partner: another "
    "object that moves in the same way.",
)
UNRELATED = Column(
    "unrelated_error",
    "unrelated",
    ("test", "unrelated_error", 0),
    "A control: the same with the transition of a stranger, which moves in another way. "
    "Equivariance near this is chance.",
    better=None,
)
_ERROR = "An error is the squared difference on a scale of 0 to 1, summed over a frame."
ERRORS = Panel(
    "errors", "", f"{_ERROR} These are on the test split.", (PREDICTION, EQUIVARIANCE, UNRELATED)
)
VAL_ERRORS = Panel(
    "errors",
    "",
    f"{_ERROR} These are on the val split.",
    [replace(column, path=("val", *column.path[1:])) for column in ERRORS.columns],
)


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    return [
        ERRORS,
        _by_horizon(runs, "long", PREDICTION, shown=True),
        _by_horizon(runs, "test", EQUIVARIANCE, shown=True),
        _by_horizon(runs, "test", PREDICTION, shown=False),
        _by_horizon(runs, "test", UNRELATED, shown=False),
    ]


def _by_horizon(runs: Sequence[Metrics], split: str, error: Column, shown: bool) -> Panel:
    last = max((len(dig(run, (split, error.key)) or ()) for run in runs), default=0)
    columns = [
        Column(
            f"{split}_{error.key}_{steps}",
            "1 step" if steps == 1 else f"{steps} steps",
            (split, error.key, steps - 1),
            better=error.better,
            shown=shown and steps in (1, 2, 4, 8, last),
        )
        for steps in range(1, last + 1)
    ]
    title = f"{error.title} error by horizon, on the {split} split"
    return Panel(
        "horizons", title, "The horizon is how many frames ahead the error is taken.", columns
    )


@score(panels=_panels)
def errors(model: ScoredModel, splits: Splits) -> Scores:
    scores = Scores()
    for name in ("test", "val", "long"):
        if (sequences := splits(name)) is None:
            continue
        # Equivariance comes first, while the model has seen nothing of the split.
        if sequences.split.paired and len(sequences) > 1 and model.can("rollout"):
            scores.add(name, **equivariance_errors(model, sequences))
        if model.can("predict"):
            scores.add(name, prediction_error=prediction_error(model, sequences))
    return scores


def prediction_error(model: ScoredModel, sequences: Sequences) -> list[float]:
    errors = []
    for indices in model.chunks(sequences, "prediction"):
        frames = model.frames(sequences, indices)
        truth = frames[:, model.context :]
        predicted = model.predict(model.shown(frames), truth.shape[1])
        errors.append(frame_error(predicted, truth))
    return _mean(errors)


def equivariance_errors(model: ScoredModel, pairs: Sequences) -> dict[str, list[float]]:
    """The errors of rollouts by the partner's transition, and by a stranger's.

    A model could do better than the transition it is given by remembering a sequence's own
    context. So the first of each pair is rolled out before the model has seen that context, and
    the second counts only if seeing it has made no difference to the first.
    """
    firsts, seconds = (range(place, len(pairs) // 2 * 2, 2) for place in (0, 1))
    chunks, errors = [], []
    for chunk in model.chunks(pairs, "equivariance, first half", firsts):
        chunks.append(chunk)
        errors.append(_rolled_out(model, pairs, chunk))
    others = [
        _rolled_out(model, pairs, chunk)
        for chunk in model.chunks(pairs, "equivariance, second half", seconds)
    ]
    again = _rolled_out(model, pairs, chunks[0])
    if torch.allclose(again, errors[0], rtol=1e-3, atol=1e-5, equal_nan=True):
        errors += others
    else:
        notice(
            f"The same rollout gave two answers, so equivariance on {pairs.split.name} is scored "
            "only on the half of the sequences whose own context the model had not seen."
        )
    found = {"equivariance_error": _mean([error[:, 0] for error in errors])}
    if len(firsts) > 1:
        found["unrelated_error"] = _mean([error[:, 1] for error in errors])
    return found


def _rolled_out(model: ScoredModel, pairs: Sequences, indices: Integers) -> Tensor:
    """B × 2 × horizons: the errors with each partner's transition, and with another's."""
    frames, partners = model.frames(pairs, indices), model.frames(pairs, indices ^ 1)
    truth, moves = frames[:, model.context :], model.transition(model.shown(partners))
    errors = [
        frame_error(model.rollout(model.last_shown(frames), given, truth.shape[1]), truth)
        for given in (moves, moves.roll(1, dims=0))
    ]
    return torch.stack(errors, dim=1)


def _mean(errors: list[Tensor]) -> list[float]:
    return torch.cat(errors).double().mean(0).tolist()
