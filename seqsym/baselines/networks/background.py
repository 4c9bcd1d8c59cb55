"""A path round the latent for a background that stays still. It works beside any network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.networks.layers import MixedPrecision

HIDDEN = 16
SPREADS = (0.7, 2.5)
"""In pixels: a hidden pixel is filled in from near by if it can be, and else from further off."""


class Background(nn.Module):
    """Learns, from the prediction error alone, which pixels of a frame are the moving object.

    The encoder sees only those, so that centring follows the object. The others are the background,
    which is filled in where the object hid it, and laid under every frame that is decoded.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.finder = MixedPrecision(
            nn.Conv2d(channels, HIDDEN, 3, padding=1), nn.ReLU(), nn.Conv2d(HIDDEN, 1, 1)
        )
        self.opacity = nn.Parameter(torch.ones(()))

    def _mask(self, frames: Tensor) -> Tensor:
        flat = frames.flatten(0, -4).contiguous(memory_format=torch.channels_last)
        return (4 * self.finder(4 * flat - 2)).sigmoid().unflatten(0, frames.shape[:-3])

    def figure(self, frames: Tensor) -> Tensor:
        """… × C × H × W frames with their background black."""
        return frames * self._mask(frames)

    def under(self, figures: Tensor, frame: Tensor) -> Tensor:
        """B × T figures on the background of B frames."""
        seen = 1 - self._mask(frame)
        weighed = torch.cat([frame * seen, seen], dim=1)
        places = torch.arange(frame.shape[-1], device=frame.device)
        filled = weighed
        for level, spread in enumerate(SPREADS, start=1):
            blur = F.softmax(-((places[:, None] - places) / spread).square() / 2, dim=1)
            filled = filled + 0.05**level * (blur @ weighed @ blur.T)
        ground = filled[:, :-1] / (filled[:, -1:] + 1e-6)
        clear = torch.exp(-4 * self.opacity.abs() * figures.sum(2, keepdim=True))
        return figures + clear * ground[:, None]
