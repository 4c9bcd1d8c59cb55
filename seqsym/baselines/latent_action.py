"""The control with no group structure, after Schmidt and Jiang's latent actions (2024)."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from seqsym.baselines.method import Task, frame_error, gpu_ready
from seqsym.baselines.predictor import Predictor

HIDDEN = 256


@gpu_ready
class LatentAction(Predictor):
    """A network reads a few numbers from two latents, and another applies them. There is no M.

    Both networks work by products, as Memisevic's gated autoencoder (2011) does. Given a path that
    adds, they pass the next frame's pose through the action, and never learn the motion.
    """

    even_parts = True

    def __init__(self, task: Task, action_size: PositiveInt = 16, **options: Any) -> None:
        super().__init__(task, **options)
        numbers = self.a * self.m
        self.before, self.after, self.into = (
            nn.Linear(numbers, HIDDEN, bias=False) for _ in range(3)
        )
        self.reader = nn.Sequential(
            nn.Linear(HIDDEN, HIDDEN),
            nn.LayerNorm(HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, action_size),
        )
        self.gains = nn.Sequential(nn.Linear(action_size, 64), nn.GELU(), nn.Linear(64, HIDDEN))
        self.back = nn.Linear(HIDDEN, numbers, bias=False)

    def read(self, latents: Tensor) -> Tensor:
        """Return the B × action_size actions between the last two of B × T × a × m latents."""
        before, after = latents[:, -2:].flatten(2).unbind(1)
        return self.reader(self.before(before) * self.after(after))

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        """Return the B × steps × a × m latents that follow B × a × m ones."""
        gains, path = self.gains(moves), []
        for _ in range(steps):
            latent = latent + self.back(gains * self.into(latent.flatten(1))).view(latent.shape)
            path.append(latent)
        return torch.stack(path, dim=1)

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        return self.advance(latents[:, -1], self.read(latents), steps)

    def transition(self, context: Tensor) -> Tensor:
        return self.read(self.encode(context[:, -2:]))

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        return self.decode_over(self.advance(self.encode(frame), moves, steps), frame)

    def warmup_loss(self, frames: Tensor) -> Tensor:
        """Decode the context's last frame, and one step of the action.

        Half of a batch takes that step from the last frame, and half from the one before. An action
        that serves both can hardly be a pose.
        """
        last = self.task.context - 1
        latents = self.encode(frames[:, last - 1 : last + 1])
        earlier, frame = torch.arange(len(frames), device=frames.device) % 2 == 1, frames[:, last]
        start = torch.where(earlier[:, None, None], latents[:, 0], latents[:, 1])
        truth = torch.where(earlier[:, None, None, None], frame, frames[:, last + 1])
        both = torch.cat([latents[:, 1:], self.advance(start, self.read(latents), 1)], dim=1)
        return frame_error(self.decode_over(both, frame), torch.stack([frame, truth], dim=1)).mean()

    def loss(self, frames: Tensor) -> Tensor:
        return self.warmup_loss(frames)
