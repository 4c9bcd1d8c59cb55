"""Scores of the transition matrices themselves."""

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.sequences import Factors, Generator, Sequences, as_floats
from seqsym.scores.subject import Subject


def split_matrices(subject: Subject, sequences: Sequences, whole: bool = False) -> Tensor | None:
    """Each sequence's M, in index order, from its context or else from its `whole` length."""
    order, found = [], []
    for indices in subject.chunks(sequences, "transitions"):
        frames = subject.frames(sequences, indices)
        if (matrices := subject.matrices(frames if whole else subject.shown(frames))) is None:
            return None
        order.append(indices)
        found.append(matrices.cpu().double())
    matrices = torch.cat(found)[np.concatenate(order).argsort()]
    return matrices if matrices.isfinite().all() else None


def motion_matrices(
    subject: Subject, generator: Generator, factors: Factors, whole: bool = False
) -> Tensor:
    """The same for motions made to order, of a model that is known to have an M."""
    found = []
    for rows in generator.chunks(len(factors.object)):
        frames = as_floats(generator.render(factors.rows(list(rows)), subject.device))
        matrices = subject.matrices(frames if whole else subject.shown(frames))
        assert matrices is not None
        found.append(matrices.cpu().double())
    return torch.cat(found)


def orthogonality(matrices: Tensor) -> float:
    """The mean of ‖I − M·Mᵀ‖²."""
    matrices = matrices.double()
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    return float((identity - matrices @ matrices.mT).square().sum((1, 2)).mean())


def against_chance(related: float | Tensor, unrelated: float | Tensor) -> float | None:
    """0 is perfect and 1 is chance. A model whose M never varies has no such score."""
    return float(related / unrelated) if unrelated > 1e-12 else None


def transition_distance(first: Tensor, second: Tensor) -> tuple[Tensor, float | None]:
    """The mean of (M − M′)² over pairs, and its sum relative to that of unrelated sequences."""
    related, unrelated = ((first - other).square().mean(0) for other in (second, second.roll(1, 0)))
    return related, against_chance(related.sum(), unrelated.sum())
