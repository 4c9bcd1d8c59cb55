"""A network that learns the paper's datasets in minutes on a CPU."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from seqsym.baselines.method import Task, gpu_ready
from seqsym.baselines.networks.layers import Activation, Encoder, MixedPrecision
from seqsym.baselines.networks.small import DARK, conv_widths
from seqsym.errors import SeqsymError

HIDDEN = 256
DEPTH = 2
SIDE = 32
"""The network was tuned on frames of this many pixels a side."""
FOLDED_WIDTH = 64
"""The `decoder_width` that suits folded frames."""
LEAK = 0.01
"""The gradient of the output's sigmoid has at least this slope."""


def fold_for(size: int) -> int:
    """Return the fold that makes frames of this size 32 pixels a side, or else 1."""
    return 1 if size % SIDE else size // SIDE


@gpu_ready
class CompactNetwork:
    """An encoder of strided convs and residual MLPs, and a decoder that mirrors it.

    With `centring`, the encoder shifts each frame's centre of mass to the middle, and is told by
    how much. The decoder paints a frame and says where to shift it. Nothing ties the two shifts:
    that is learnt. It is a prior about translation, which the paper's network lacks.

    With a `mean_level`, the encoder subtracts that level, and the decoder starts by painting it.
    The gradient of the decoder's sigmoid then leaks, so that no pixel can stick at black or white.

    With a `frame_fold` of n, each square of n × n pixels becomes the channels of one pixel, so that
    a large frame costs little more than a small one.

    With a `decoder_width`, each of the decoder's convs has at least that many channels. Folded
    frames need it, since their last conv paints many pixels from each place.
    """

    def __init__(
        self,
        task: Task,
        centring: bool = False,
        mean_level: float = 0,
        frame_fold: int = 1,
        decoder_width: int = 0,
    ) -> None:
        if frame_fold > 1 and task.size % (8 * frame_fold):
            raise SeqsymError(
                f"frame_fold = {frame_fold} needs frames whose side is a multiple of "
                f"{8 * frame_fold}, and these have {task.size} pixels. Omit that setting."
            )
        self.centring, self.mean_level, self.fold = centring, mean_level, frame_fold
        self.widths, self.grid = conv_widths(task.size // frame_fold)
        self.decoder_widths = [*(max(n, decoder_width) for n in self.widths[:-1]), self.widths[-1]]
        self.painted = self.widths[-1] * self.grid**2
        self.feature_count = self.painted + 2 * centring

    def features(self, channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels * self.fold**2, *self.widths]):
            layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), Activation()]
        return _See(MixedPrecision(*layers), self.centring, self.mean_level, self.fold)

    def head(self, outputs: int) -> nn.Module:
        return _Head(self.painted, outputs, self.centring)

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        return Encoder(self, channels, outputs)

    def decoder(self, inputs: int, channels: int) -> nn.Module:
        shape = (self.grid, self.grid, self.widths[-1])
        layers: list[nn.Module] = [nn.Linear(HIDDEN, self.painted), nn.ReLU(), _Unflatten(1, shape)]
        for wide, narrow in pairwise(reversed(self.decoder_widths)):
            layers += [nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1), Activation()]
        pixels = nn.Conv2d(self.decoder_widths[0], (2 * self.fold) ** 2 * channels, 3, padding=1)
        level = self.mean_level
        start = math.log(level / (1 - level)) if level else DARK
        nn.init.constant_(pixels.get_parameter("bias"), start)
        convs = MixedPrecision(*layers, pixels, nn.PixelShuffle(2 * self.fold))
        return _Paint(inputs, convs, self.centring, leaky=bool(level))


def shifted(frames: Tensor, by: Tensor) -> Tensor:
    """Read N × C × S × S frames `by` half-frames further down and across, in two products."""
    count, _, size, _ = frames.shape
    far = (torch.arange(1 - size, size, device=by.device) + size / 2 * by[..., None]).abs()
    # The kernel is bicubic, since a bilinear one would blur every frame by another amount.
    inner, outer = (1.25 * far - 2.25) * far**2 + 1, ((3.75 - 0.75 * far) * far - 6) * far + 3
    kernel = torch.where(far < 1, inner, torch.where(far < 2, outer, 0))
    down, across = kernel.unfold(-1, size, 1).flip(-1).unbind(1)
    return down[:, None] @ (frames.reshape(count, -1, size) @ across.mT).view_as(frames)


def centre_of_mass(frames: Tensor) -> Tensor:
    """Return how far down and across each centre is from the middle, in half-frames."""
    ink, size = frames.sum(1), frames.shape[-1]
    places = (2 * torch.arange(size, device=frames.device) + 1) / size - 1
    profiles = torch.stack([ink.sum(2), ink.sum(1)], dim=1)
    return (profiles * places).sum(-1) / (profiles.sum(-1) + 1e-3)


def _folded(frames: Tensor, fold: int) -> Tensor:
    """Make each square of N × C × S × S frames one pixel, in the channels-last layout."""
    squares = frames.unflatten(3, (-1, fold)).unflatten(2, (-1, fold))
    return squares.permute(0, 2, 4, 1, 3, 5).contiguous().flatten(3).permute(0, 3, 1, 2)


class _Unflatten(nn.Unflatten):
    """Reads vectors as maps in the channels-last layout, which takes no copy."""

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
    """Turns frames into conv features. Centring adds the two numbers of each frame's shift."""

    def __init__(self, convs: Any, centring: bool, mean_level: float, fold: int) -> None:
        super().__init__()
        self.mean_level, self.fold = mean_level, fold
        self.convs, self.centring = convs.to(memory_format=torch.channels_last), centring

    def forward(self, frames: Tensor) -> Tensor:
        centre = centre_of_mass(frames) if self.centring else None
        frames = frames if centre is None else shifted(frames, centre)
        pixels = _folded(frames, self.fold)
        maps = self.convs(pixels - self.mean_level if self.mean_level else pixels)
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
    def __init__(self, inputs: int, convs: Any, centring: bool, leaky: bool) -> None:
        super().__init__()
        self.leaky = leaky
        self.mlp = MixedPrecision(nn.Linear(inputs, HIDDEN), *_mlp())
        self.convs = convs.to(memory_format=torch.channels_last)
        self.where = nn.Linear(HIDDEN, 2) if centring else None
        for parameter in self.where.parameters() if self.where else ():
            nn.init.zeros_(parameter)

    def forward(self, latents: Tensor) -> Tensor:
        hidden = self.mlp(latents)
        logits = self.convs(hidden).contiguous()
        frames = logits.sigmoid()
        if self.leaky and logits.requires_grad:
            # This adds nothing to the frames, and LEAK to their slope.
            frames = frames + LEAK * (logits - logits.detach())
        return shifted(frames, self.where(hidden) / 4) if self.where else frames
