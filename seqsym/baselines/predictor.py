"""What the methods that predict frames through latents have in common."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error
from seqsym.baselines.networks import Autoencoder


class Predictor(Autoencoder, ABC):
    @abstractmethod
    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        """The next B × steps × a × m latents, given the context's frames and their latents."""

    def predict(self, context: Tensor, steps: int = 1) -> Tensor:
        return self.decode(self.future(context, self.encode(context), steps))

    def loss(self, frames: Tensor) -> Tensor:
        context, truth = frames[:, : self.task.context], frames[:, self.task.context :]
        return frame_error(self.predict(context, truth.shape[1]), truth).mean()

    def warmup_loss(self, frames: Tensor) -> Tensor:
        """The loss with the decoded context frames in its mean, which teaches the decoder early."""
        context = frames[:, : self.task.context]
        latents = self.encode(context)
        future = self.future(context, latents, frames.shape[1] - self.task.context)
        return frame_error(self.decode(torch.cat([latents, future], dim=1)), frames).mean()


class MatrixPredictor(Predictor, ABC):
    """A predictor whose transition is a matrix M, with H_next = M @ H."""

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        path = []
        for _ in range(steps):
            latent = moves @ latent
            path.append(latent)
        return torch.stack(path, dim=1)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        return self.decode(self.advance(self.encode(frame), moves, steps))
