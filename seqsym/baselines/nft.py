"""The Neural Fourier Transform (Koyama, Fukumizu, Hayashi and Miyato, 2024), as G-NFT."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn import functional as F

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.msp import MSP, RIDGE, block_diagonal
from seqsym.errors import SeqsymError


def multipliers(series: Tensor, unit: bool = False) -> Tensor:
    """Fit a scaled rotation to each two rows: B × T × a × m -> B × a/2 × 2 × 2.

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


@gpu_ready
class TwoStepNFT(NFT):
    """NFT, trained so that M can be applied again and again.

    Half of each batch predicts the third frame from the first, by M·M, and the other half from the
    second, by M. Training over two steps follows Keurti and others, "Homomorphism Autoencoder".
    """

    even_parts = True
    """Every second sequence takes two steps, so a batch may be cut only into even parts."""

    def __init__(
        self,
        task: Task,
        one_step: Annotated[float, Field(ge=0, le=1)] = 0.3,
        still: NonNegativeInt = 0,
        **options: Any,
    ) -> None:
        """The first `one_step` share of the steps trains as NFT does, which starts it off.

        The last `still` pairs of rows never turn, so that what they hold cannot drift.
        """
        super().__init__(task, **options)
        if 2 * still >= self.a:
            raise SeqsymError(
                f"still = {still} leaves none of {self.a // 2} pairs of rows to turn."
            )
        self.one_step, self.still, self.takes_two_steps = one_step, still, False

    @staticmethod
    def unsuitable(task: Task) -> str | None:
        return task.unless_two_plus_one()

    def before_step(self, share: float) -> None:
        self.takes_two_steps = share >= self.one_step

    def fit(self, latents: Tensor) -> Tensor:
        turns = multipliers(latents[..., : self.a - 2 * self.still, :], self.unit)
        rests = torch.eye(2, device=turns.device).expand(len(turns), self.still, 2, 2)
        return block_diagonal(torch.cat([turns, rests], dim=1))

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        moves, start = self.fit(latents), latents[:, -1]
        if self.training and self.takes_two_steps:
            from_first = torch.arange(len(latents), device=latents.device) % 2 == 1
            start = torch.where(from_first[:, None, None], moves @ latents[:, 0], start)
        return self.advance(start, moves, steps)
