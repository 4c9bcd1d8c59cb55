"""A method that is given the motion. Beside the others, it shows what inferring that costs."""

from typing import Any

import torch
from torch import Tensor, nn

from seqsym.baselines.method import Task, frame_error
from seqsym.baselines.networks import Autoencoder

GAIN = 4
"""A generator is this many times its parameters, so that a short run can learn a full turn."""


def exponential(actions: Tensor, generators: Tensor) -> Tensor:
    """Return M = exp(action_K·A_K) ⋯ exp(action_1·A_1), for … × K actions and K generators A."""
    with torch.autocast(actions.device.type, enabled=False):
        product, *later = torch.matrix_exp(actions[..., None, None] * generators).unbind(-3)
        for factor in later:
            product = factor @ product
    return product


class LieM(Autoencoder):
    """Each number of an action has a learnt generator. M is the product of their exponentials."""

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task, **options)
        # Skew-symmetric generators make M start as a rotation.
        start = 0.01 * torch.randn(task.actions, self.a, self.a)
        self.generators = nn.Parameter(start - start.mT)

    def _path(self, frame: Tensor, actions: Tensor) -> Tensor:
        """Return the frame's latent, followed by the latent after each of the actions."""
        path = [self.encode(frame)]
        for move in exponential(actions, GAIN * self.generators).unbind(1):
            path.append(move @ path[-1])
        return torch.stack(path, dim=1)

    def act(self, frame: Tensor, actions: Tensor) -> Tensor:
        return self.decode_over(self._path(frame, actions)[:, 1:], frame)

    def loss(self, frames: Tensor, actions: Tensor) -> Tensor:
        """Return the error of the frames after the context, which are those that MSP predicts."""
        last = self.task.context - 1
        return frame_error(
            self.act(frames[:, last], actions[:, last:]), frames[:, last + 1 :]
        ).mean()

    def warmup_loss(self, frames: Tensor, actions: Tensor) -> Tensor:
        """Return the loss with the decoded last context frame in its mean."""
        last = self.task.context - 1
        drawn = self.decode_over(self._path(frames[:, last], actions[:, last:]), frames[:, last])
        return frame_error(drawn, frames[:, last:]).mean()
