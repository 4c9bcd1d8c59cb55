"""What the methods that predict frames through latents have in common."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error
from seqsym.baselines.networks import Autoencoder


class Predictor(Autoencoder, ABC):
    """An autoencoder that predicts frames by way of their latents."""

    in_warmup_steps = False
    """True while the warm-up calls `loss`, as it does if a subclass overrides that alone."""

    @abstractmethod
    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        """The next B × steps × a × m latents, given the context's frames and their latents."""

    def predict(self, context: Tensor, steps: int = 1) -> Tensor:
        return self.decode_over(self.future(context, self.encode(context), steps), context[:, -1])

    def loss(self, frames: Tensor) -> Tensor:
        """The mean error of the frames that follow the context."""
        if self.in_warmup_steps:
            return self.warmup_loss(frames)
        context, truth = frames[:, : self.task.context], frames[:, self.task.context :]
        return frame_error(self.predict(context, truth.shape[1]), truth).mean()

    def warmup_loss(self, frames: Tensor) -> Tensor:
        """The loss with the decoded context frames in its mean, which teaches the decoder early."""
        context = frames[:, : self.task.context]
        latents, steps = self.encode(context), frames.shape[1] - self.task.context
        if type(self).predict is Predictor.predict:  # which can share the latents
            latents = torch.cat([latents, self.future(context, latents, steps)], dim=1)
            drawn = self.decode_over(latents, context[:, -1])
        else:
            decoded = self.decode_over(latents, context[:, -1])
            drawn = torch.cat([decoded, self.predict(context, steps)], dim=1)
        return frame_error(drawn, frames).mean()


class MatrixPredictor(Predictor, ABC):
    """A predictor whose transition is a matrix M, with H_next = M @ H."""

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        """The B × steps × a × m latents that follow B × a × m ones."""
        path = []
        for _ in range(steps):
            latent = moves @ latent
            path.append(latent)
        return torch.stack(path, dim=1)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        return self.decode_over(self.advance(self.encode(frame), moves, steps), frame)
