"""The Neural Fourier Transform (Koyama, Fukumizu, Hayashi and Miyato, 2024), as G-NFT."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.msp import MSP, RIDGE, block_diagonal
from seqsym.errors import SeqsymError


def multipliers(series: Tensor, unit: bool = False) -> Tensor:
    """A scaled rotation for each two rows: B × T × a × m -> B × a/2 × 2 × 2.

    Rows 2k and 2k + 1 are one complex row z, and the rotation is multiplication by
    c = Σ z_(t+1)·conj(z_t) / Σ |z_t|². It is written in real numbers, which torch can compile.
    """
    rows = series.to(torch.promote_types(series.dtype, torch.float32)).unflatten(-2, (-1, 2))
    (x, y), (next_x, next_y) = rows[:, :-1].unbind(-2), rows[:, 1:].unbind(-2)
    c = torch.stack([next_x * x + next_y * y, next_y * x - next_x * y], dim=1).sum((2, 4))
    c = F.normalize(c) if unit else c / ((x * x + y * y).sum((1, 3))[:, None] + RIDGE)
    real, imaginary = c.unbind(1)
    return torch.stack([real, -imaginary, imaginary, real], dim=-1).unflatten(-1, (2, 2))


@gpu_ready
class NFT(MSP):
    """The Neural Fourier Transform: each two rows of the latent turn by a phase of their own."""

    def __init__(
        self, task: Task, unit: bool = False, decode_context: bool = True, **options: Any
    ) -> None:
        """`unit` holds |c| at 1. Without `decode_context`, only the warm-up decodes the context."""
        super().__init__(task, **options)
        if self.a % 2:
            raise SeqsymError(f"a = {self.a} rows do not make pairs. Set `a` to an even number.")
        self.unit, self.decode_context = unit, decode_context

    def fit(self, latents: Tensor) -> Tensor:
        return block_diagonal(multipliers(latents, self.unit))

    def loss(self, frames: Tensor) -> Tensor:
        return self.warmup_loss(frames) if self.decode_context else super().loss(frames)
