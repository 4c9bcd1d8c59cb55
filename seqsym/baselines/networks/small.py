"""The `small` preset's networks: plain strided convs.

They are no narrower copy of the paper's, because those stop working when narrow: a group norm with
one channel a group turns the decoder's repeated input into nothing.
"""

from itertools import pairwise

from torch import nn

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.networks.layers import Encoder

HIDDEN = 256
GROUPS = 4
DARK = -3.0
"""The decoder starts near black, as most pixels are; else its first steps only learn that."""


def _activation(channels: int) -> list[nn.Module]:
    return [nn.GroupNorm(GROUPS, channels), nn.ReLU(inplace=True)]


def conv_widths(size: int) -> tuple[list[int], int]:
    """Return the channels of convs that each halve a frame, and the side of what is left."""
    widths, grid = [16, 32, 64], size // 8
    while grid > 6 and grid % 2 == 0:
        widths, grid = [8, *widths], grid // 2
    return widths, grid


@gpu_ready
class SmallNetwork:
    """Three strided convs, and their mirror."""

    def __init__(self, task: Task) -> None:
        self.widths, self.grid = conv_widths(task.size)
        self.feature_count = self.widths[-1] * self.grid**2

    def features(self, channels: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *self.widths]):
            layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), *_activation(outputs)]
        return nn.Sequential(*layers, nn.Flatten())

    def head(self, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(self.feature_count, HIDDEN), nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, outputs)
        )

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        return Encoder(self, channels, outputs)

    def decoder(self, inputs: int, channels: int) -> nn.Sequential:
        layers: list[nn.Module] = [
            nn.Linear(inputs, HIDDEN),
            nn.LayerNorm(HIDDEN),
            nn.Linear(HIDDEN, self.feature_count),
            nn.Unflatten(1, (self.widths[-1], self.grid, self.grid)),
        ]
        for wide, narrow in pairwise([*reversed(self.widths), channels]):
            conv = nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1)
            layers += [*_activation(wide), conv]
        nn.init.constant_(layers[-1].get_parameter("bias"), DARK)
        return nn.Sequential(*layers, nn.Sigmoid())
