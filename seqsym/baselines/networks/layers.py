"""What the built-in networks share."""

from typing import Protocol

import torch
from torch import Tensor, nn


class Trunk(Protocol):
    """A network whose encoder is convs and then a head."""

    def features(self, channels: int) -> nn.Module: ...

    def head(self, outputs: int) -> nn.Module: ...


class Encoder(nn.Module):
    """… × C × H × W frames to … × `outputs` numbers."""

    def __init__(self, nets: Trunk, channels: int, outputs: int) -> None:
        super().__init__()
        self.features, self.head = nets.features(channels), nets.head(outputs)

    def forward(self, frames: Tensor) -> Tensor:
        vectors = self.head(self.features(frames.reshape(-1, *frames.shape[-3:])))
        return vectors.unflatten(0, frames.shape[:-3])


class MixedPrecision(nn.Sequential):
    """Layers that may train in bfloat16, while the method around them keeps to float32.

    Training switches that on under `precision = "auto"`, on a CPU that is fast at it.
    """

    use_bfloat16 = False

    def forward(self, x: Tensor) -> Tensor:
        if not (self.use_bfloat16 and self.training):
            return super().forward(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return super().forward(x).float()
