"""The group laws that a perfect model's matrices obey, each as an error relative to chance."""

from collections.abc import Callable

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from seqsym.generators.sequences import Generator
from seqsym.scores.matrices import against_chance, motion_matrices
from seqsym.scores.subject import Subject


def group_laws(subject: Subject, generator: Generator) -> dict[str, float | None]:
    related = generator.related(len(generator))
    if len(related.g.object) < 2:
        return {}
    matrices = [motion_matrices(subject, generator, factors) for factors in related]
    if not all(some.isfinite().all() for some in matrices):
        return {}
    g, h, product, inverse, later, stranger = matrices
    identity = torch.eye(g.shape[-1])
    # Each law is a distance from M(g). Chance is that distance with another row's M(g).
    laws: dict[str, Callable[[Tensor], Tensor]] = {
        "composition": lambda g: (g @ h - product).square().sum(),
        "inverse": lambda g: (inverse @ g - identity).square().sum(),
        "orbit": lambda g: (g - later).square().sum(),
        "spectrum": lambda g: _eigenvalue_distance(g, stranger),
    }
    return {name: against_chance(law(g), law(g.roll(1, 0))) for name, law in laws.items()}


def _eigenvalue_distance(first: Tensor, second: Tensor) -> Tensor:
    """Summed squared distances, with each row's eigenvalues paired off in the closest way."""
    gaps = torch.linalg.eigvals(first)[:, :, None] - torch.linalg.eigvals(second)[:, None, :]
    costs = gaps.abs().square().numpy()
    return torch.tensor(sum(cost[linear_sum_assignment(cost)].sum() for cost in costs))
