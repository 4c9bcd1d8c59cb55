"""Prediction and equivariance error, by horizon."""

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error, predict
from seqsym.console import notice
from seqsym.generators.draws import Integers
from seqsym.generators.sequences import Sequences
from seqsym.scores.subject import Subject


def prediction_error(subject: Subject, sequences: Sequences) -> list[float]:
    errors = []
    for indices in subject.chunks(sequences, "prediction"):
        frames = subject.frames(sequences, indices)
        truth = frames[:, subject.context :]
        predicted = predict(subject.model, subject.shown(frames), truth.shape[1])
        errors.append(frame_error(predicted, truth))
    return _mean(errors)


def equivariance_errors(subject: Subject, pairs: Sequences) -> dict[str, list[float]]:
    """The errors of rollouts by the partner's transition, and by a stranger's.

    A model could do better than the transition it is given by remembering a sequence's own
    context. So the first of each pair is rolled out before the model has seen that context, and
    the second counts only if seeing it has made no difference to the first.
    """
    firsts, seconds = (range(place, len(pairs) // 2 * 2, 2) for place in (0, 1))
    chunks, errors = [], []
    for chunk in subject.chunks(pairs, "equivariance, first half", firsts):
        chunks.append(chunk)
        errors.append(_rolled_out(subject, pairs, chunk))
    others = [
        _rolled_out(subject, pairs, chunk)
        for chunk in subject.chunks(pairs, "equivariance, second half", seconds)
    ]
    again = _rolled_out(subject, pairs, chunks[0])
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


def _rolled_out(subject: Subject, pairs: Sequences, indices: Integers) -> Tensor:
    """B × 2 × horizons: the errors with each partner's transition, and with another's."""
    frames, partners = subject.frames(pairs, indices), subject.frames(pairs, indices ^ 1)
    truth, moves = frames[:, subject.context :], subject.model.transition(subject.shown(partners))
    errors = [
        frame_error(subject.model.rollout(subject.last_shown(frames), given, truth.shape[1]), truth)
        for given in (moves, moves.roll(1, dims=0))
    ]
    return torch.stack(errors, dim=1)


def _mean(errors: list[Tensor]) -> list[float]:
    return torch.cat(errors).double().mean(0).tolist()
