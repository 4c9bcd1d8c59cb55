"""Meta-sequential prediction (Miyato, Koyama and Fukumizu, 2022)."""

import torch
from torch import Tensor

from seqsym.baselines.predictor import Predictor

RIDGE = 1e-12


def least_squares(series: Tensor) -> Tensor:
    """The M that best takes each matrix to the next: … × T × a × m -> … × a × a."""
    # The normal equations square the condition number. Float64 absorbs that, and autocast and
    # TF32 leave it alone.
    columns = series.double().mT
    before, after = columns[..., :-1, :, :].flatten(-3, -2), columns[..., 1:, :, :].flatten(-3, -2)
    gram = before.mT @ before
    # Far too small to change a score; it keeps a collapsed latent from giving NaN.
    ridge = RIDGE * (gram.detach().diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True) + RIDGE)
    gram = gram + torch.diag_embed(ridge.expand(gram.shape[:-1]))
    solution, _ = torch.linalg.solve_ex(gram, before.mT @ after)  # `solve` would wait for the GPU
    return solution.mT.to(torch.promote_types(series.dtype, torch.float32))


class MSP(Predictor):
    """Meta-sequential prediction: the transition is solved for, by least squares.

    Encode the context, solve for the M that links its latents, apply powers of M, decode.
    """

    def fit(self, latents: Tensor) -> Tensor:
        return least_squares(latents)

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        path = []
        for _ in range(steps):
            latent = moves @ latent
            path.append(latent)
        return torch.stack(path, dim=1)

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        return self.advance(latents[:, -1], self.fit(latents), steps)

    def transition(self, context: Tensor) -> Tensor:
        return self.fit(self.encode(context))

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        return self.decode(self.advance(self.encode(frame), moves, steps))
