"""The paper's ablations that learn the transition with a network, and do not solve for it."""

from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.networks.sequence_net import SequenceNet
from seqsym.baselines.predictor import MatrixPredictor, Predictor


@gpu_ready
class NeuralM(MatrixPredictor):
    """A second encoder reads M off the context frames."""

    def __init__(self, task: Task, scale: float = 0.01, **options: Any) -> None:
        super().__init__(task, **options)
        self.scale = scale
        self.reader = self.nets.encoder(task.context * task.channels, self.a * self.a)

    def transition(self, context: Tensor) -> Tensor:
        return (
            self.scale
            * self.reader(self.figure(context).flatten(1, 2)).unflatten(1, (self.a, self.a)).mT
        )

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        return self.advance(latents[:, -1], self.transition(context), steps)

    def loss(self, frames: Tensor) -> Tensor:
        return self.warmup_loss(frames)  # The neural methods always decode their context too.


@gpu_ready
class NeuralTransition(Predictor):
    """A network gives the next latent from the last few. There is no M."""

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task, **options)
        self.sequence_net = SequenceNet(task.context, self.a)

    def future(self, context: Tensor, latents: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            following = self.sequence_net(latents[:, -self.task.context :])
            latents = torch.cat([latents, following[:, None]], dim=1)
        return latents[:, -steps:]

    def loss(self, frames: Tensor) -> Tensor:
        return self.warmup_loss(frames)
