"""A method with no decoder: `seqsym bench --method baselines/example_contrastive.py:InfoNCE`."""

import torch
from torch import Tensor
from torch.nn import functional as F

import seqsym
from seqsym.baselines.msp import least_squares
from seqsym.baselines.networks import networks
from seqsym.ranks import gathered


class InfoNCE(seqsym.Method):
    """M is found by least squares, and the latent that it predicts must pick out the true one."""

    whole_batch = True  # The loss compares the sequences of a batch, so it is never taken in parts.

    def __init__(
        self, task: seqsym.Task, a: int = 8, m: int = 32, temperature: float = 0.1
    ) -> None:
        super().__init__(task)
        self.shape, self.temperature = (a, m), temperature
        self.encoder = networks("small", task).encoder(task.channels, a * m)

    def features(self, frame: Tensor) -> Tensor:
        return F.normalize(self.encoder(frame), dim=-1)

    def transition(self, context: Tensor) -> Tensor:
        return least_squares(self.features(context).unflatten(-1, self.shape))

    def move_features(self, features: Tensor, moves: Tensor) -> Tensor:
        """The features of the next frame. This call earns retrieval without a decoder."""
        return F.normalize((moves @ features.unflatten(-1, self.shape)).flatten(1), dim=-1)

    def loss(self, frames: Tensor) -> Tensor:
        features = gathered(self.features(frames[:, : self.task.context + 1]))
        moves = least_squares(features[:, :-1].unflatten(-1, self.shape))
        # All frames of the batch are candidates, the sequence's own context among them.
        logits = (
            self.move_features(features[:, -2], moves) @ features.flatten(0, 1).T / self.temperature
        )
        last = (torch.arange(len(features), device=frames.device) + 1) * features.shape[1] - 1
        return F.cross_entropy(logits, last)
