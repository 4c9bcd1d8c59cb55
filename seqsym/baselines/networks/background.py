"""A path round the latent for a background that stays still. It works beside any network."""

from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.networks.layers import AuxiliaryLoss, MixedPrecision
from seqsym.ranks import gathered

Cue = Literal["motion", "error"]
"""What teaches the path where the object is: the pixels that change, or the prediction error."""

SPREADS = (0.7, 2.5)
"""A hidden pixel is filled in from this many pixels around it: from near by, if any are seen."""
SHARPNESS = 4
"""The object often overlaps itself, so only some of its pixels change. Its mask would be as faint
as that share, and would leave a ghost in the background, if the logits were not scaled by this."""
MASK_SEQUENCES = 16
"""The mask trains on the batch's first 16 sequences, so that its loss does not depend on the number
of devices. It is too small a network to need more."""


class Background(nn.Module):
    """Splits a frame into its foreground, which is the moving object, and its background.

    The encoder sees only the foreground, so that centring follows the object. The background is
    filled in where the object hid it, and laid under every frame that is decoded.

    This class learns its mask from the prediction error alone. That is enough on drawn
    backgrounds, but on photos it never finds the object, and `MotionBackground` does.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.finder = self._finder(channels)
        self.opacity = nn.Parameter(torch.ones(()))

    def _finder(self, channels: int) -> nn.Module:
        return MixedPrecision(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 1))

    def _logits(self, frames: Tensor) -> Tensor:
        return 4 * self.finder(4 * frames.contiguous(memory_format=torch.channels_last) - 2)

    def mask(self, frames: Tensor) -> Tensor:
        """Return the chance that each pixel of … × C × H × W frames is part of the object."""
        return self._logits(frames.flatten(0, -4)).sigmoid().unflatten(0, frames.shape[:-3])

    def foreground(self, frames: Tensor) -> Tensor:
        """Return … × C × H × W frames with their background black."""
        return frames * self.mask(frames)

    def under(self, foregrounds: Tensor, frame: Tensor) -> Tensor:
        """Lay B × T foregrounds on the background of B frames."""
        seen = 1 - self.mask(frame)
        weighed = torch.cat([frame * seen, seen], dim=1)
        places = torch.arange(frame.shape[-1], device=frame.device, dtype=frame.dtype)
        filled = weighed
        for level, spread in enumerate(SPREADS, start=1):
            blur = F.softmax(-((places[:, None] - places) / spread).square() / 2, dim=1)
            filled = filled + 0.05**level * (blur @ weighed @ blur.T)
        ground = filled[:, :-1] / (filled[:, -1:] + 1e-6)
        clear = torch.exp(-4 * self.opacity.abs() * foregrounds.sum(2, keepdim=True))
        return foregrounds + clear * ground[:, None]


class MotionBackground(Background, AuxiliaryLoss):
    """A background path whose mask learns, from one frame, which of its pixels will have changed.

    A pixel that differs from every other frame of its sequence is most likely the object's. That
    is known only in training, so a small network learns to tell it from the frame alone.
    """

    def _finder(self, channels: int) -> nn.Module:
        layers: Any = MixedPrecision(
            nn.Conv2d(channels + 2, 8, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(8, 1, 1),
        )
        return layers.to(memory_format=torch.channels_last)

    def _logits(self, frames: Tensor) -> Tensor:
        # The logarithms of a pixel's lowest and highest level make a pure colour easy to see.
        levels = frames.unbind(1)
        extremes = (reduce(pick, levels) for pick in (torch.minimum, torch.maximum))
        inputs = [*(4 * x - 2 for x in levels), *((x + 1 / 255).log() + 2 for x in extremes)]
        return 4 * self.finder(torch.stack(inputs, dim=-1).permute(0, 3, 1, 2))

    def mask(self, frames: Tensor) -> Tensor:
        with torch.no_grad():  # Only `losses` teaches this mask, which saves a backward pass.
            logits = SHARPNESS * self._logits(frames.flatten(0, -4))
            # The bound keeps denormal numbers, which are slow, out of the products.
            return logits.clamp_(-12, 12).sigmoid_().unflatten(0, frames.shape[:-3])

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        frames = gathered(batch[:MASK_SEQUENCES])[:MASK_SEQUENCES]
        others = [frames.roll(shift, dims=1) for shift in range(1, frames.shape[1])]
        change = torch.stack([(frames - other).abs().sum(2) for other in others]).amin(0)
        # A change counts by its size beside the mean change, so no level has to be chosen.
        changed = 1 - torch.exp(-change / (change.mean() + 1e-9))
        logits = self._logits(frames.flatten(0, 1)).view_as(changed)
        return {"background_mask": 100 * F.binary_cross_entropy_with_logits(logits, changed)}
