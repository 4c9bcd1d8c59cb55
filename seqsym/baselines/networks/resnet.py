"""The paper's residual networks.

Each block is computed in a form that is cheaper than the paper's description and exactly equal to
it, with the same parameters. literal.py has the description; a test ties the two.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.networks.layers import Encoder
from seqsym.errors import SeqsymError

POSITION_CHANNELS = 64


def group_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(min(32, channels), channels)


def standardised(weight: Tensor) -> Tensor:
    """Give each output channel's weights a mean of 0 and a standard deviation of 1."""
    deviation, mean = torch.std_mean(weight, tuple(range(1, weight.ndim)), keepdim=True)
    return (weight - mean) / (deviation + 1e-5)


def _summed_over_2x2(weight: Tensor) -> Tensor:
    """Return the 4×4 kernel that is the sum of a 3×3 one at four neighbouring places."""
    rows = F.pad(weight, (0, 0, 0, 1)) + F.pad(weight, (0, 0, 1, 0))
    return F.pad(rows, (0, 1)) + F.pad(rows, (1, 0))


def _sinusoids(size: int) -> Tensor:
    """Return 64 channels of sines and cosines in turn, half for columns and half for rows."""
    half = POSITION_CHANNELS // 2
    phases = 10_000 ** (-torch.arange(0, half, 2) / half)[:, None] * torch.arange(size)
    waves = torch.stack([phases.sin(), phases.cos()], dim=1).flatten(0, 1)
    columns = waves[:, None, :].expand(-1, size, -1)
    return torch.cat([columns, columns.mT])


class Block(nn.Module):
    """The parameters that the down and the up block have in common."""

    def __init__(self, inputs: int, outputs: int, appended: int = 0) -> None:
        super().__init__()
        self.norm1, self.norm2 = group_norm(inputs), group_norm(outputs)
        self.conv1 = nn.Conv2d(inputs + appended, outputs, 3, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs + appended, outputs, 1)
        for conv, gain in (
            (self.conv1, math.sqrt(2)),
            (self.conv2, math.sqrt(2)),
            (self.shortcut, 1),
        ):
            nn.init.xavier_uniform_(conv.weight, gain)


class DownBlock(Block):
    """Two 3×3 convs beside a 1×1 shortcut, then a 2×2 mean pool."""

    def forward(self, x: Tensor) -> Tensor:
        h = F.relu(self.norm1(x))
        h = F.conv2d(h, standardised(self.conv1.weight), self.conv1.bias, padding=1)
        h = F.relu(self.norm2(h))
        # A 3×3 conv and then the pool are one 4×4 conv of stride 2.
        kernel = _summed_over_2x2(standardised(self.conv2.weight)) / 4
        h = F.conv2d(h, kernel, self.conv2.bias, stride=2, padding=1)
        return h + self.shortcut(F.avg_pool2d(x, 2))


class UpBlock(Block):
    """Nearest ×2 and learned position channels, then two 3×3 convs beside a 1×1 shortcut."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(inputs, outputs, appended=POSITION_CHANNELS)
        self.position = nn.Parameter(_sinusoids(size))

    def forward(self, x: Tensor) -> Tensor:
        shares = [x.shape[1], POSITION_CHANNELS]
        # The position channels' share of a conv is the same for the whole batch.
        position = self.position[None]
        on_input, on_position = standardised(self.conv1.weight).split(shares, dim=1)
        # Nearest ×2 and then a 3×3 conv are one 4×4 transposed conv.
        kernel = _summed_over_2x2(on_input).flip(2, 3).transpose(0, 1)
        h = F.conv_transpose2d(F.relu(self.norm1(x)), kernel, stride=2, padding=1)
        h = h + F.conv2d(position, on_position, self.conv1.bias, padding=1)
        h = F.relu(self.norm2(h))
        h = F.conv2d(h, standardised(self.conv2.weight), self.conv2.bias, padding=1)

        on_input, on_position = self.shortcut.weight.split(shares, dim=1)
        h = h + F.interpolate(F.conv2d(x, on_input), scale_factor=2)
        return h + F.conv2d(position, on_position, self.shortcut.bias)


class Repeat(nn.Module):
    """Repeats N × C numbers over a grid, as N × C × size × size."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x[..., None, None].expand(-1, -1, self.size, self.size)


@gpu_ready
class PaperNetwork:
    """The paper's residual networks."""

    def __init__(self, task: Task) -> None:
        size, width, blocks = task.size, task.width, task.blocks
        self.widths = [int(32 * width) << level for level in range(blocks + 1)]
        self.grid = size >> blocks
        self.feature_count = self.widths[-1] * self.grid**2
        if self.grid << blocks != size:
            raise SeqsymError(f"Frames of {size} pixels cannot be halved {blocks} times.")
        if not all(
            0 < channels <= 32 or (channels and channels % 32 == 0) for channels in self.widths
        ):
            raise SeqsymError(
                f"A width of {width} gives channels that do not fall into 32 groups. "
                "Use a whole number, 0.5 or 0.25."
            )

    def features(self, channels: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(channels, self.widths[0], 3, padding=1),
            *(DownBlock(width, 2 * width) for width in self.widths[:-1]),
            group_norm(self.widths[-1]),
            nn.ReLU(),
            nn.Flatten(),
        )

    def head(self, outputs: int) -> nn.Module:
        return nn.Linear(self.feature_count, outputs)

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        return Encoder(self, channels, outputs)

    def decoder(self, inputs: int, channels: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Linear(inputs, self.widths[-1]),
            Repeat(self.grid),
            *(
                UpBlock(2 * width, width, self.grid << level)
                for level, width in enumerate(reversed(self.widths[:-1]), start=1)
            ),
            group_norm(self.widths[0]),
            nn.ReLU(),
            nn.Conv2d(self.widths[0], channels, 3, padding=1),
            nn.Sigmoid(),
        )
