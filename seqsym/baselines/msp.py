"""Meta-sequential prediction (Miyato, Koyama and Fukumizu, 2022), and its variants."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from seqsym.baselines.method import Task, frame_error, gpu_ready, in_float64
from seqsym.baselines.predictor import MatrixPredictor
from seqsym.errors import SeqsymError

RIDGE = 1e-12


def least_squares(series: Tensor) -> Tensor:
    """Solve for the M that best takes each matrix to the next: … × T × a × m -> … × a × a."""
    # The normal equations square the condition number. Float64 absorbs that, and autocast and
    # TF32 leave it alone.
    columns = in_float64(series).mT
    before, after = columns[..., :-1, :, :].flatten(-3, -2), columns[..., 1:, :, :].flatten(-3, -2)
    gram = before.mT @ before
    # The ridge penalty is too small to change a score. It keeps a collapsed latent from giving NaN.
    ridge = RIDGE * (gram.detach().diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True) + RIDGE)
    gram = gram + torch.diag_embed(ridge.expand(gram.shape[:-1]))
    # `solve` checks its answer, which would make the CPU wait for the GPU.
    solution, _ = torch.linalg.solve_ex(gram, before.mT @ after)
    return solution.mT.to(torch.promote_types(series.dtype, torch.float32)).to(series.device)


def block_diagonal(blocks: Tensor) -> Tensor:
    """Lay B × groups × n × n blocks along the diagonals of B matrices."""
    # The axes of `spread` are B, group, row, group and column.
    spread = torch.diag_embed(blocks.movedim(1, -1), dim1=1, dim2=3)
    return spread.flatten(3).flatten(1, 2)


@gpu_ready
class MSP(MatrixPredictor):
    """Meta-sequential prediction: the transition is solved for, by least squares.

    It encodes the context, solves for the M that links its latents, applies powers of M to the last
    latent, and decodes them.
    """

    any_context = True

    def fit(self, latents: Tensor) -> Tensor:
        """Solve for the transition of B × T × a × m latents. Override it for another solver."""
        return least_squares(latents)

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        return self.advance(latents[:, -1], self.fit(latents), steps)

    def transition(self, context: Tensor) -> Tensor:
        return self.fit(self.encode(context))


@gpu_ready
class BlockMSP(MSP):
    """MSP with the transition held to diagonal blocks, each solved for apart."""

    def __init__(self, task: Task, groups: PositiveInt = 8, **options: Any) -> None:
        super().__init__(task, **options)
        if self.a % groups:
            raise SeqsymError(f"a = {self.a} rows do not make {groups} equal groups. Set `groups`.")
        self.groups = groups

    def fit(self, latents: Tensor) -> Tensor:
        rows = latents.unflatten(-2, (self.groups, -1)).transpose(1, 2)
        return block_diagonal(least_squares(rows))


@gpu_ready
class ReconstructionMSP(MSP):
    """MSP trained to reconstruct the frames that it fits its transition to, and not to predict."""

    @staticmethod
    def unsuitable(task: Task) -> str | None:
        return task.unless_two_plus_one()

    def _rolled_from_first(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        latents = self.encode(frames)
        return latents[:, :1], self.advance(latents[:, 0], self.fit(latents), frames.shape[1] - 1)

    def _objective(self, frames: Tensor) -> Tensor:
        _, rolled = self._rolled_from_first(frames)
        return frame_error(self.decode_over(rolled, frames[:, 0]), frames[:, 1:]).mean()

    def warmup_loss(self, frames: Tensor) -> Tensor:
        latents = torch.cat(self._rolled_from_first(frames), dim=1)
        return frame_error(self.decode_over(latents, frames[:, 0]), frames).mean()


@gpu_ready
class SecondOrderMSP(MSP):
    """MSP for accelerating motion: a second matrix A takes each step's M to the next.

    Its transition is B × 2 × a × a: the last M of the context, and A.
    """

    any_context = False

    @staticmethod
    def unsuitable(task: Task) -> str | None:
        if task.context < 4:
            return f"it needs four context frames or more, and there are {task.context}"
        return None

    def fit(self, latents: Tensor) -> Tensor:
        # As in the authors' code, the first pair is left out.
        velocities = least_squares(torch.stack([latents[:, 1:-1], latents[:, 2:]], dim=2))
        return torch.stack([velocities[:, -1], least_squares(velocities)], dim=1)

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        (velocity, acceleration), path = moves.unbind(1), []
        for _ in range(steps):
            velocity = acceleration @ velocity
            latent = velocity @ latent
            path.append(latent)
        return torch.stack(path, dim=1)

    def matrix(self, moves: Tensor) -> Tensor:
        return moves[:, 0]
