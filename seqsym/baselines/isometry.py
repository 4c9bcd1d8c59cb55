"""A method after Neural Isometries (Mitchel, Taylor and Sitzmann, 2024), with a dense latent."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from seqsym.baselines.method import Task, frame_error, in_float64
from seqsym.baselines.msp import MSP
from seqsym.ranks import gathered


def nearest_rotation(matrices: Tensor) -> Tensor:
    """Return the rotation that is nearest to each matrix.

    An SVD's own gradient divides by differences of singular values. The rotation's divides only by
    their sums, so the SVD is taken as a constant, and the rotation's derivative is written out.
    """
    exact = in_float64(matrices)
    u, values, vh = torch.linalg.svd(exact.detach().nan_to_num(0, 0, 0))
    signs = torch.ones_like(values)
    # A reflection becomes a rotation when its weakest direction is reversed.
    signs[..., -1] = torch.linalg.det(u @ vh).sign()
    u, values = u * signs[..., None, :], values * signs

    change = u.mT @ (exact - exact.detach()) @ vh.mT  # It is zero, but it carries the gradient.
    sums = (values[..., :, None] + values[..., None, :]).maximum(1e-3 * values[..., :1, None])
    rotation = u @ vh + u @ ((change - change.mT) / sums.clamp_min(1e-30)) @ vh
    return rotation.to(torch.promote_types(matrices.dtype, torch.float32)).to(matrices.device)


class Isometry(MSP):
    """Neural Isometries: the transition is a rotation that mixes only rows of a like eigenvalue."""

    def __init__(
        self,
        task: Task,
        misfit: NonNegativeFloat = 10,
        laplacian: NonNegativeFloat = 0.1,
        **options: Any,
    ) -> None:
        """`misfit` and `laplacian` are the weights of those terms of the loss."""
        super().__init__(task, **options)
        self.misfit, self.laplacian = misfit, laplacian
        self.eigenvalues = nn.Parameter(torch.linspace(0.1, 1, self.a))

    def kernel(self) -> Tensor:
        """Return the kernel K_ij = exp(−|λ_i − λ_j|), with λ ≥ 0."""
        eigenvalues = self.eigenvalues.abs()
        return torch.exp(-(eigenvalues[:, None] - eigenvalues).abs())

    def fit(self, latents: Tensor) -> Tensor:
        return nearest_rotation(self.kernel() * (latents[:, 1:] @ latents[:, :-1].mT).sum(1))

    def _objective(self, frames: Tensor) -> Any:
        return self._terms(frames, decodes_context=False)

    def warmup_loss(self, frames: Tensor) -> Any:
        return self._terms(frames, decodes_context=True)

    def _terms(self, frames: Tensor, decodes_context: bool) -> dict[str, Tensor]:
        context = frames[:, : self.task.context]
        latents = self.encode(context)
        moves = self.fit(latents)
        shown = self.advance(latents[:, -1], moves, frames.shape[1] - self.task.context)
        if decodes_context:
            shown = torch.cat([latents, shown], dim=1)
        error = frame_error(
            self.decode_over(shown, context[:, -1]), frames[:, -shown.shape[1] :]
        ).mean()

        # The misfit is relative, since the encoder could else lower it by shrinking the latents.
        missed = moves[:, None] @ latents[:, :-1] - latents[:, 1:]
        kernel, size = self.kernel(), gathered(latents).square().mean()
        return {
            "prediction": error,
            "misfit": self.misfit * missed.square().mean() / size,
            "laplacian": self.laplacian * (kernel.sum(1).diag() - kernel).norm(),
        }
