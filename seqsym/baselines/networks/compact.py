"""A network that learns the paper's datasets in minutes on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.networks.layers import Encoder, MixedPrecision
from seqsym.baselines.networks.small import DARK, conv_widths

HIDDEN = 256
DEPTH = 2


@gpu_ready
class CompactNetwork:
    """Strided convs and residual MLPs, and their mirror.

    With `centring`, the encoder shifts each frame's centre of mass to the middle, and is told by
    how much. The decoder paints a frame and says where to shift it. Nothing ties the two shifts:
    that is learnt. It is a prior about translation, which the paper's network lacks.
    """

    def __init__(self, task: Task, centring: bool = False) -> None:
        self.centring = centring
        self.widths, self.grid = conv_widths(task.size)
        self.painted = self.widths[-1] * self.grid**2
        self.feature_count = self.painted + 2 * centring

    def features(self, channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs, outputs in zip([channels, *self.widths], self.widths, strict=False):
            layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), _Activation()]
        return _See(MixedPrecision(*layers), self.centring)

    def head(self, outputs: int) -> nn.Module:
        return _Head(self.painted, outputs, self.centring)

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        return Encoder(self, channels, outputs)

    def decoder(self, inputs: int, channels: int) -> nn.Module:
        shape = (self.grid, self.grid, self.widths[-1])
        layers: list[nn.Module] = [nn.Linear(HIDDEN, self.painted), nn.ReLU(), _Unflatten(1, shape)]
        for wide, narrow in zip(self.widths[::-1], self.widths[-2::-1], strict=False):
            layers += [nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1), _Activation()]
        pixels = nn.Conv2d(self.widths[0], 4 * channels, 3, padding=1)
        nn.init.constant_(pixels.get_parameter("bias"), DARK)
        return _Paint(inputs, MixedPrecision(*layers, pixels, nn.PixelShuffle(2)), self.centring)


def shifted(frames: Tensor, by: Tensor) -> Tensor:
    """N × C × S × S frames, read `by` half-frames further down and across: two matrix products."""
    count, _, size, _ = frames.shape
    far = (torch.arange(1 - size, size, device=by.device) + size / 2 * by[..., None]).abs()
    # The bicubic kernel, since a bilinear one would blur every frame by another amount.
    inner, outer = (1.25 * far - 2.25) * far**2 + 1, ((3.75 - 0.75 * far) * far - 6) * far + 3
    kernel = torch.where(far < 1, inner, torch.where(far < 2, outer, 0))
    down, across = kernel.unfold(-1, size, 1).flip(-1).unbind(1)
    return down[:, None] @ (frames.reshape(count, -1, size) @ across.mT).view_as(frames)


def centre_of_mass(frames: Tensor) -> Tensor:
    """N × 2: how far down and across, in half-frames from the middle."""
    ink, size = frames.sum(1), frames.shape[-1]
    places = (2 * torch.arange(size, device=frames.device) + 1) / size - 1
    profiles = torch.stack([ink.sum(2), ink.sum(1)], dim=1)
    return (profiles * places).sum(-1) / (profiles.sum(-1) + 1e-3)


class _Activation(nn.Module):
    """A norm over the whole map, which on a CPU costs a third of what a group norm does."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        return F.silu(F.layer_norm(pixels, pixels.shape[1:])).permute(0, 3, 1, 2)


class _Unflatten(nn.Unflatten):
    """To channels-last maps, with no copy."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).permute(0, 3, 1, 2)


class _Residual(nn.Sequential):
    def __init__(self) -> None:
        layers = nn.Linear(HIDDEN, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, HIDDEN)
        super().__init__(nn.LayerNorm(HIDDEN), *layers)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-untyped-call]


def _mlp() -> list[nn.Module]:
    return [*(_Residual() for _ in range(DEPTH)), nn.LayerNorm(HIDDEN)]


class _See(nn.Module):
    """Frames to their conv features and, with centring, the two numbers of their shift."""

    def __init__(self, convs: Any, centring: bool) -> None:
        super().__init__()
        self.convs, self.centring = convs.to(memory_format=torch.channels_last), centring

    def forward(self, frames: Tensor) -> Tensor:
        centre = centre_of_mass(frames) if self.centring else None
        frames = frames if centre is None else shifted(frames, centre)
        maps = self.convs(frames.contiguous(memory_format=torch.channels_last))
        features = maps.permute(0, 2, 3, 1).flatten(1)
        return features if centre is None else torch.cat([features, 2 * centre], dim=1)


class _Head(nn.Module):
    def __init__(self, features: int, outputs: int, centring: bool) -> None:
        super().__init__()
        self.features = features
        self.what = MixedPrecision(nn.Linear(features, HIDDEN))
        self.where = nn.Linear(2, HIDDEN) if centring else None
        self.mlp = MixedPrecision(*_mlp(), nn.Linear(HIDDEN, outputs))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.what(x[:, : self.features])
        return self.mlp(hidden + self.where(x[:, self.features :]) if self.where else hidden)


class _Paint(nn.Module):
    def __init__(self, inputs: int, convs: Any, centring: bool) -> None:
        super().__init__()
        self.mlp = MixedPrecision(nn.Linear(inputs, HIDDEN), *_mlp())
        self.convs = convs.to(memory_format=torch.channels_last)
        self.where = nn.Linear(HIDDEN, 2) if centring else None
        for parameter in self.where.parameters() if self.where else ():
            nn.init.zeros_(parameter)

    def forward(self, latents: Tensor) -> Tensor:
        hidden = self.mlp(latents)
        frames = self.convs(hidden).contiguous().sigmoid()
        return shifted(frames, self.where(hidden) / 4) if self.where else frames
