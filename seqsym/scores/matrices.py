"""These scores judge the transition matrices themselves, by their structure and the group laws."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from seqsym.baselines.method import in_float64
from seqsym.generators.sequences import Factors, Generator, Sequences, as_floats
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Column, Panel, Scores, Splits, score

_M = "M is the matrix that a method finds to carry one frame's latent to the next."
M_IN_BRIEF = "M is the transition matrix."
STRUCTURE = Panel(
    "structure",
    "the transitions",
    _M,
    (
        Column(
            "transition_distance",
            "partners' distance",
            ("test", "transition_distance"),
            "How far apart the M of two objects that move alike are, relative to two that do not. "
            "0 is perfect, and 1 is chance.",
            decimals=3,
            brief=(
                M_IN_BRIEF,
                "Partners' distance: between the M of two objects that move alike; 1 is chance.",
            ),
        ),
        Column(
            "orthogonality",
            "orthogonality error",
            ("test", "orthogonality"),
            "The mean of ‖I − M·Mᵀ‖², which is 0 if every M is a rotation.",
            brief=(M_IN_BRIEF, "Orthogonality error: the mean of ‖I − M·Mᵀ‖²."),
        ),
    ),
)
_LAWS = {
    "composition": "Two motions in turn have the product of their matrices: M(g·h) = M(g)·M(h).",
    "inverse": "A motion backwards has the inverse matrix: M(g⁻¹)·M(g) = I.",
    "orbit": "The matrix of a motion is the same wherever the object starts.",
    "spectrum": "The matrix of a motion has the same eigenvalues for another object.",
}
LAWS = Panel(
    "laws",
    "group laws",
    f"{_M} A perfect model's M(g) obeys four laws, for any motions g and h. Each column is the "
    "error in one of them: 0 is perfect, and 1 is chance.",
    [
        Column(
            f"{law}_law",
            law,
            ("laws", law),
            about,
            decimals=3,
            brief=(M_IN_BRIEF, "Group laws: the error of M in each; 1 is chance."),
            full_title=f"{law} law",
        )
        for law, about in _LAWS.items()
    ],
)


@score(needs=["transition"], panels=lambda _: [STRUCTURE])
def structure(model: ScoredModel, splits: Splits) -> Scores | None:
    if (test := splits("test")) is None or (matrices := split_matrices(model, test)) is None:
        return None
    scores = Scores()
    scores.add("test", orthogonality=orthogonality(matrices))
    if len(matrices) >= 4 and test.split.paired:
        squares, relative = transition_distance(matrices[:-1:2], matrices[1::2])
        scores.add("test", transition_distance=relative)
        scores.add_maps(transition_distance=squares)
    return scores


@score(needs=["transition"], panels=lambda _: [LAWS])
def laws(model: ScoredModel, splits: Splits) -> Scores | None:
    made = splits("laws")
    if not isinstance(made, Generator) or split_matrices(model, made) is None:
        return None
    scores = Scores()
    scores.add("laws", **group_laws(model, made))
    return scores


def split_matrices(
    model: ScoredModel, sequences: Sequences, all_frames: bool = False
) -> Tensor | None:
    """Return each sequence's M in index order, or None if the model has no finite ones.

    M is fitted to the context frames, or to the whole sequence if `all_frames` is true.
    """
    order, found = [], []
    for indices in model.chunks(sequences, "transitions"):
        frames = model.frames(sequences, indices)
        if (matrices := model.matrices(frames if all_frames else model.shown(frames))) is None:
            return None
        order.append(indices)
        found.append(matrices.cpu().double())
    matrices = torch.cat(found)[np.concatenate(order).argsort()]
    return matrices if matrices.isfinite().all() else None


def motion_matrices(
    model: ScoredModel, generator: Generator, factors: Factors, all_frames: bool = False
) -> Tensor:
    """Render sequences with these factors, and return the M of each. The model must have an M."""
    found = []
    for rows in generator.chunks(len(factors.object)):
        frames = as_floats(generator.render(factors.rows(list(rows)), model.device))
        matrices = model.matrices(frames if all_frames else model.shown(frames))
        assert matrices is not None
        found.append(matrices.cpu().double())
    return torch.cat(found)


def orthogonality(matrices: Tensor) -> float:
    """Return the mean of ‖I − M·Mᵀ‖²."""
    matrices = in_float64(matrices)
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    return float((identity - matrices @ matrices.mT).square().sum((1, 2)).mean())


def against_chance(related: float | Tensor, unrelated: float | Tensor) -> float | None:
    """Return a ratio that is 0 if perfect and 1 at chance, or None if M never varies."""
    return float(related / unrelated) if unrelated > 1e-12 else None


def transition_distance(first: Tensor, second: Tensor) -> tuple[Tensor, float | None]:
    """Return the mean of (M − M′)² over pairs, and its sum relative to that between strangers."""
    related, unrelated = ((first - other).square().mean(0) for other in (second, second.roll(1, 0)))
    return related, against_chance(related.sum(), unrelated.sum())


def group_laws(model: ScoredModel, generator: Generator) -> dict[str, float | None]:
    related = generator.related(len(generator))
    if len(related.g.object) < 2:
        return {}
    matrices = [motion_matrices(model, generator, factors) for factors in related]
    if not all(some.isfinite().all() for some in matrices):
        return {}
    g, h, product, inverse, later, stranger = matrices
    identity = torch.eye(g.shape[-1])
    # Each law is a distance from M(g). Chance is that distance with another row's M(g).
    gaps: dict[str, Callable[[Tensor], Tensor]] = {
        "composition": lambda g: (g @ h - product).square().sum(),
        "inverse": lambda g: (inverse @ g - identity).square().sum(),
        "orbit": lambda g: (g - later).square().sum(),
        "spectrum": lambda g: _eigenvalue_distance(g, stranger),
    }
    return {name: against_chance(law(g), law(g.roll(1, 0))) for name, law in gaps.items()}


def _eigenvalue_distance(first: Tensor, second: Tensor) -> Tensor:
    """Sum the squared distances between eigenvalues, which are paired off in the closest way."""
    gaps = torch.linalg.eigvals(first)[:, :, None] - torch.linalg.eigvals(second)[:, None, :]
    costs = gaps.abs().square().numpy()
    return torch.tensor(sum(cost[linear_sum_assignment(cost)].sum() for cost in costs))
