"""Prediction and equivariance error, by horizon."""

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error, predict
from seqsym.generators.sequences import Sequences
from seqsym.scores.subject import Subject


def prediction_error(subject: Subject, sequences: Sequences) -> list[float]:
    errors = []
    for _, frames in subject.batches(sequences, "prediction"):
        truth = frames[:, subject.context :]
        predicted = predict(subject.model, subject.shown(frames), truth.shape[1])
        errors.append(frame_error(predicted, truth))
    return _mean(errors)


def transitions(subject: Subject, sequences: Sequences) -> Tensor:
    """The transition of each sequence that has a partner, in index order."""
    count = len(sequences) // 2 * 2
    order, moves = [], []
    for indices, frames in subject.batches(sequences, "transitions", count):
        order.append(torch.from_numpy(indices))
        moves.append(subject.model.transition(subject.shown(frames)))
    return torch.cat(moves)[torch.cat(order).argsort()]


def partners(moves: Tensor) -> Tensor:
    """Rows 2i and 2i + 1, swapped."""
    return moves.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


def rollout_error(subject: Subject, sequences: Sequences, moves: Tensor, title: str) -> list[float]:
    """The error when sequence i goes on from its last context frame alone, by `moves[i]`."""
    errors = []
    for indices, frames in subject.batches(sequences, title, len(moves)):
        last, truth = frames[:, subject.context - 1].clone(), frames[:, subject.context :]
        predicted = subject.model.rollout(last, moves[indices], truth.shape[1])
        errors.append(frame_error(predicted, truth))
    return _mean(errors)


def _mean(errors: list[Tensor]) -> list[float]:
    return torch.cat(errors).double().mean(0).tolist()
