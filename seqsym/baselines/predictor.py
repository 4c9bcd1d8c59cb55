"""The base classes of the methods that predict frames by way of latents."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error
from seqsym.baselines.networks import Autoencoder


class Predictor(Autoencoder, ABC):
    """An autoencoder that predicts frames by way of their latents."""

    _warming_up = False

    @abstractmethod
    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        """Return the next B × steps × a × m latents, given the context and its latents."""

    def predict(self, context: Tensor, steps: int = 1) -> Tensor:
        return self.decode_over(self.future(context, self.encode(context), steps), context[:, -1])

    def loss(self, frames: Tensor) -> Tensor:
        """Return the mean error of the frames after the context, or in the warm-up of them all."""
        return self.warmup_loss(frames) if self._warming_up else self._objective(frames)

    def _objective(self, frames: Tensor) -> Tensor:
        context, truth = frames[:, : self.task.context], frames[:, self.task.context :]
        return frame_error(self.predict(context, truth.shape[1]), truth).mean()

    def warmup_loss(self, frames: Tensor) -> Tensor:
        """Return the loss with the decoded context in its mean, which teaches the decoder early."""
        context = frames[:, : self.task.context]
        latents, steps = self.encode(context), frames.shape[1] - self.task.context
        if type(self).predict is Predictor.predict:  # Then the context is encoded only once.
            latents = torch.cat([latents, self.future(context, latents, steps)], dim=1)
            drawn = self.decode_over(latents, context[:, -1])
        else:
            decoded = self.decode_over(latents, context[:, -1])
            drawn = torch.cat([decoded, self.predict(context, steps)], dim=1)
        return frame_error(drawn, frames).mean()


def choose_loss(model: Any, warming_up: bool) -> str:
    """Return the name of the call that has a model's loss, in the warm-up or after it.

    The warm-up's is `warmup_loss`, unless a subclass has overridden `loss` alone. That `loss` then
    counts from the first step, and the built-in one that it builds on is told of the warm-up.
    """
    written = (vars(cls) for cls in type(model).__mro__)
    newest: Any = next((own for own in written if own.get("warmup_loss") or own.get("loss")), {})
    call = "warmup_loss" if warming_up and newest.get("warmup_loss") else "loss"
    if isinstance(model, Predictor):
        model._warming_up = warming_up and call == "loss"
    return call


class MatrixPredictor(Predictor, ABC):
    """A predictor whose transition is a matrix M, with H_next = M @ H."""

    def advance(self, latent: Tensor, moves: Tensor, steps: int) -> Tensor:
        """Return the B × steps × a × m latents that follow B × a × m ones."""
        path = []
        for _ in range(steps):
            latent = moves @ latent
            path.append(latent)
        return torch.stack(path, dim=1)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        return self.decode_over(self.advance(self.encode(frame), moves, steps), frame)
