"""Muon (Jordan and others, 2024) for the hidden matrices, and Adam for the other parameters.

torch has a Muon, and a test ties this one to it. That one takes no conv kernels, and always
works in bfloat16, which is twelve times slower than float32 on a CPU that lacks it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ITERATIONS = 4
QUINTIC = (3.4445, -4.775, 2.0315)
THINNEST = 16
"""A matrix with fewer rows or columns reads pixels or writes them, and is left to Adam."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values near 1, by Newton–Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Adam):
    """Its updates are scaled to the size of Adam's, so that one rate serves both."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        weight_decay: float = 0,
        dtype: torch.dtype = torch.float32,
        **adam: Any,
    ) -> None:
        super().__init__(parameters, **adam)
        self.decay, self.dtype = weight_decay, dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        hidden = {p: p.grad for p in group["params"] if p.grad is not None and _is_hidden(p)}
        for parameter, gradient in hidden.items():
            state = self.state[parameter]
            if not state:  # Adam looks for a `step` in every state that it loads
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            nesterov = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            update = orthogonalised(nesterov.flatten(1).to(self.dtype))
            rate = group["lr"] * 0.2 * max(update.shape) ** 0.5
            parameter.mul_(1 - group["lr"] * self.decay)
            parameter.sub_(update.reshape(parameter.shape), alpha=rate)
            parameter.grad = None  # so that Adam passes it over
        super().step()
        for parameter, gradient in hidden.items():
            parameter.grad = gradient


def _is_hidden(parameter: Tensor) -> bool:
    is_matrix = parameter.ndim in (2, 4) and not parameter.is_complex()
    return is_matrix and min(parameter.shape[:2]) >= THINNEST
