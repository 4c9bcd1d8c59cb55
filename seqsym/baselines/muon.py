"""Muon (Jordan and others, 2024) for the hidden matrices, and Adam for the other parameters.

torch has a Muon, and a test ties this one to it. That one takes no conv kernels, and always
works in bfloat16, which is twelve times slower than float32 on a CPU that lacks it.

Orthogonalising a matrix in groups of rows is far cheaper than doing so whole, but each step can
gain less: docs/results.md has the figures. The idea is that of Boreiko, Bu and Zha, "Towards
Understanding Orthogonalization in Muon" (2025).
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MOMENTUM = 0.9
ITERATIONS = 4
QUINTIC = (3.4445, -4.775, 2.0315)
THINNEST = 16
"""A matrix with fewer rows or columns reads pixels or writes them, and is left to Adam."""


def newton_schulz(stack: Tensor) -> Tensor:
    """Bring all singular values near 1, in each of a stack of matrices that are wider than tall."""
    a, b, c = QUINTIC
    stack = stack / torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = stack @ stack.mT
        stack = stack.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), stack, beta=a)
    return stack


def newton_schulz_by_gram(stack: Tensor) -> Tensor:
    """Do what `newton_schulz` does, with two products that involve the stack in place of eight.

    Each iteration multiplies the stack by a polynomial of its Gram matrix, so the iterations can
    run on that small matrix alone (Amsel and others, "The Polar Express", 2025). This form squares
    the condition number, and so it needs float32.
    """
    a, b, c = QUINTIC
    gram = stack @ stack.mT
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp(min=1e-14)
    gram = gram / squared_norm
    factors: list[Tensor] = []
    for _ in range(ITERATIONS):
        gram = factors[0] @ gram @ factors[0] if factors else gram
        factors.insert(0, gram.baddbmm(gram, gram, beta=b, alpha=c))
        factors[0].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.bmm, factors) * squared_norm.rsqrt() @ stack


def orthogonalised(matrices: Sequence[Tensor], rows: int = 0) -> list[Tensor]:
    """Orthogonalise each matrix in groups of `rows` along its shorter side, or whole if that is 0.

    The groups of one shape go through one batched call, whichever matrices they come from.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    by_shape: defaultdict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
    for place, matrix in enumerate(wide):
        height = min(rows or len(matrix), len(matrix))
        if missing := -len(matrix) % height:
            # Rows of zeros fill up the last group, and have no effect on the others.
            matrix = F.pad(matrix, (0, 0, 0, missing))
        groups = matrix.unflatten(0, (-1, height))
        by_shape[groups.shape[1:]][place] = groups

    done = list(matrices)
    for stacks in by_shape.values():
        stack = torch.cat(list(stacks.values()))
        # The Gram form saves arithmetic but makes more calls, which suits only a CPU.
        by_gram = rows and stack.is_cpu and stack.dtype != torch.bfloat16
        results = newton_schulz_by_gram(stack) if by_gram else newton_schulz(stack)
        for place, groups in zip(stacks, results.split([*map(len, stacks.values())]), strict=True):
            matrix = groups.flatten(0, 1)[: len(wide[place])]
            done[place] = matrix if matrix.shape == matrices[place].shape else matrix.T
    return done


class Muon(torch.optim.Adam):
    """Muon, with its updates scaled to the size of Adam's, so that one learning rate serves both.

    Args:
        parameters: All of the model's parameters. Those that are no hidden matrix go to Adam.
        weight_decay: The decay of the hidden matrices.
        dtype: The precision in which the updates are orthogonalised.
        rows: How many rows of a matrix are orthogonalised together; 0 for all of them.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        weight_decay: float = 0,
        dtype: torch.dtype = torch.float32,
        rows: int = 0,
        **adam: Any,
    ) -> None:
        super().__init__(parameters, **adam)
        self.decay, self.dtype, self.rows = weight_decay, dtype, rows

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        hidden = {p: p.grad for p in group["params"] if p.grad is not None and _is_hidden(p)}
        directions = [self._nesterov(p, gradient).to(self.dtype) for p, gradient in hidden.items()]
        updates = orthogonalised([direction.flatten(1) for direction in directions], self.rows)
        for parameter, update in zip(hidden, updates, strict=True):
            rate = group["lr"] * 0.2 * max(update.shape) ** 0.5
            parameter.mul_(1 - group["lr"] * self.decay)
            parameter.sub_(update.reshape(parameter.shape), alpha=rate)
            parameter.grad = None  # Adam passes over a parameter that has no gradient.
        super().step()
        for parameter, gradient in hidden.items():
            parameter.grad = gradient

    def _nesterov(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        """Add the gradient to the parameter's momentum, and return the direction of its step."""
        state = self.state[parameter]
        if not state:  # Adam looks for a `step` in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


def _is_hidden(parameter: Tensor) -> bool:
    is_matrix = parameter.ndim in (2, 4) and not parameter.is_complex()
    return is_matrix and min(parameter.shape[:2]) >= THINNEST
