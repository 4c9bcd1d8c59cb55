"""Frames of the MNIST family in integer arithmetic, which is the same on every CPU and GPU.

docs/formats.md specifies each step. Changing one changes every recipe's bytes, and so its version.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.fixed_point import BITS, COLOUR_BITS, ONE, colours, rounded, sin_cos
from seqsym.sources.pictures import bilinear
from seqsym.sources.source import Pixels

SIZE = 32
DIGIT = 24
OCTAVES = 3
"""The scale stops at 2 to the power of ± this."""

_ZOOM = round(2 / 2048**0.5 * ONE)  # the side effect of the authors' perspective matrix
WEIGHT_BITS = 11  # the most for which 255 · weight · weight fits in an int32
GREY_BITS = 8
LEVEL_BITS = GREY_BITS + COLOUR_BITS  # a coloured pixel counts 2⁻²² of a level
DARK = round(0.3 * 255 * 2**LEVEL_BITS)
_FAR = 1024 * ONE  # a digit further off is as invisible as one here, and this fits in an int32


def shrink(digits: Pixels) -> Tensor:
    if digits.ndim == 4:
        return torch.stack([shrink(digits[..., channel]) for channel in range(3)], dim=1)
    return torch.from_numpy(bilinear(digits, DIGIT))


def render(
    digits: Tensor,
    backgrounds: Tensor | None,
    angle: Tensor,
    hue: Tensor,
    x: Tensor,
    y: Tensor,
    scale: Tensor | None = None,
) -> Tensor:
    """uint8 frames, B × T × 32 × 32 × 3.

    Args:
        digits: uint8, B × 24 × 24 or in colour B × 3 × 24 × 24, from `shrink`.
        backgrounds: uint8, B × 32 × 32 × 3.
        angle, hue, x, y, scale: int64, B × T, in grid steps.
    """
    places = _coordinates(warps(angle, x, y, scale))
    if digits.ndim == 4:
        rgb = [_sample(channel, *places) for channel in digits.unbind(1)]
        planes = _with_hue_turned(rgb, hue)
    else:
        planes = _sample(digits, *places)[:, :, None] * colours(hue)[..., None, None]
    levels = rounded(planes, LEVEL_BITS)
    if backgrounds is not None:
        dark = planes.sum(2, keepdim=True) < DARK
        levels += backgrounds.permute(0, 3, 1, 2).contiguous()[:, None] * dark
    return torch.stack(levels.clamp_(max=255).to(torch.uint8).unbind(2), dim=-1)


def _with_hue_turned(rgb: list[Tensor], turn: Tensor) -> Tensor:
    """B × T × 3 × 32 × 32: `turn` adds to each pixel's hue, and its saturation and value stay."""
    red, green, blue = rgb
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    spread = high - low
    sixths = torch.where(
        high == red,
        green - blue,
        torch.where(high == green, 2 * spread + blue - red, 4 * spread + red - green),
    )
    hue = sixths.long() * ONE // (6 * spread).clamp(min=1) + turn[..., None, None]
    return (low << COLOUR_BITS)[:, :, None] + spread[:, :, None] * colours(hue).movedim(-1, 2)


@cache
def _shrinking_table(device: torch.device) -> Tensor:
    """2^-s for s from −OCTAVES to OCTAVES. As with the sines, no entry is near a rounding tie."""
    factors = np.exp2(-np.arange(-OCTAVES * ONE, OCTAVES * ONE + 1) / ONE)
    return torch.from_numpy(np.rint(factors * ONE).astype(np.int64)).to(device)


def warps(angle: Tensor, x: Tensor, y: Tensor, scale: Tensor | None = None) -> Tensor:
    """Where each frame reads the padded digit: int64, B × T × 2 × 3.

    For the column and then the row: its value at the top left pixel, and what it gains with each
    pixel across and each pixel down.
    """
    sin, cos = sin_cos(angle)
    zoom = ONE + rounded(sin * _ZOOM, BITS)
    if scale is not None:  # a larger digit is read in smaller steps
        step = _shrinking_table(scale.device)[(scale + OCTAVES * ONE).clamp(0, 2 * OCTAVES * ONE)]
        sin, cos = rounded(sin * step, BITS), rounded(cos * step, BITS)
    zoom_cos, zoom_sin = rounded(zoom * cos, BITS), rounded(zoom * sin, BITS)
    x, y = x.clamp(-_FAR, _FAR), y.clamp(-_FAR, _FAR)
    half = 1 << (BITS - WEIGHT_BITS - 1)  # so that dropping the low bits rounds

    def plane(shift: Tensor, across: Tensor, down: Tensor) -> Tensor:
        corner = SIZE // 2 * (ONE - across - down) + rounded(shift, BITS) + half
        return torch.stack([corner, across, down], dim=-1)

    column = plane(-x * cos - y * sin, zoom_cos, zoom_sin)
    row = plane(x * sin - y * cos, -zoom_sin, zoom_cos)
    return torch.stack([column, row], dim=-2)


def _coordinates(warp: Tensor) -> tuple[Tensor, ...]:
    """The column and the row that each pixel reads: B × T × 32 × 32 each."""
    corner, across, down = warp.int()[..., None, None].unbind(3)
    places = torch.arange(SIZE, dtype=torch.int32, device=warp.device)
    return ((corner + across * places + down * places[:, None]) >> (BITS - WEIGHT_BITS)).unbind(2)


def _sample(digits: Tensor, column: Tensor, row: Tensor) -> Tensor:
    """Bilinear reads, in 1/256 of a level."""
    pad = (SIZE - DIGIT) // 2
    padded = torch.nn.functional.pad(digits, (pad, pad + 1, pad, pad + 1)).int()
    # Each cell holds its four corners in one int32, so that a pixel costs one look-up.
    sides = padded[:, :, :-1] | padded[:, :, 1:] << 8
    cells = sides[:, :-1] | sides[:, 1:] << 16

    # The border is black, so clamping to it reads zero for all that is outside.
    last = (SIZE - 1) << WEIGHT_BITS
    column, row = column.clamp_(0, last), row.clamp_(0, last)
    cell = (row >> WEIGHT_BITS) * SIZE + (column >> WEIGHT_BITS)
    corners = cells.flatten(1).gather(1, cell.flatten(1).long()).view_as(cell)

    fraction = (1 << WEIGHT_BITS) - 1
    rightward, downward = column & fraction, row & fraction
    top = _blend(corners & 255, corners >> 8 & 255, rightward)
    bottom = _blend(corners >> 16 & 255, corners >> 24 & 255, rightward)
    return rounded(_blend(top, bottom, downward), 2 * WEIGHT_BITS - GREY_BITS)


def _blend(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    return (first << WEIGHT_BITS) + (second - first) * weight
