"""A JEPA, which has no decoder: `seqsym bench --method baselines/example_jepa.py:JEPA`."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import seqsym
from seqsym.baselines.networks import networks
from seqsym.ranks import gathered


class JEPA(seqsym.Method):
    """A student predicts the next frame's features, as a moving-average teacher sees them."""

    whole_batch = True  # The loss has a batch's covariance, so it is never taken in parts.

    def __init__(
        self, task: seqsym.Task, width: int = 64, moves: int = 4, decay: float = 0.99
    ) -> None:
        super().__init__(task)
        self.decay = decay
        self.student = networks("small", task).encoder(task.channels, width)
        self.teacher = deepcopy(self.student).requires_grad_(False)
        self.infer, self.move = mlp(2 * width, moves), mlp(width + moves, width)

    def features(self, frame: Tensor) -> Tensor:
        return self.student(frame)

    def transition(self, context: Tensor) -> Tensor:
        return self.infer(self.student(context[:, -2:]).flatten(1))

    def move_features(self, features: Tensor, moves: Tensor) -> Tensor:
        return features + self.move(torch.cat([features, moves], dim=1))

    def loss(self, frames: Tensor) -> dict[str, Tensor]:
        context = self.task.context
        features = self.student(frames[:, context - 2 : context])
        predicted = self.move_features(features[:, -1], self.infer(features.flatten(1)))
        # The second term keeps the features varied and uncorrelated, so that they cannot collapse.
        covariance = gathered(features).flatten(0, 1).T.cov()
        identity = torch.eye(len(covariance), device=frames.device)
        return {
            "prediction": F.mse_loss(predicted, self.teacher(frames[:, context])),
            "spread": (covariance - identity).square().sum(1).mean(),
        }

    def after_step(self, step: int) -> None:
        for slow, fast in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            slow.lerp_(fast, 1 - self.decay)


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU()
    return nn.Sequential(*hidden, nn.Linear(256, outputs))
