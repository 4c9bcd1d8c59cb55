"""Frames of the MNIST family in integer arithmetic, which is the same on every CPU and GPU.

docs/formats.md specifies each step. Changing one changes every recipe's bytes, and so its version.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from seqsym.sources.pictures import bilinear
from seqsym.sources.source import Pixels

SIZE = 32
DIGIT = 24
BITS = 16
ONE = 1 << BITS
"""A full turn of angle or hue, or one pixel, in grid steps."""

_ZOOM = round(2 / 2048**0.5 * ONE)  # the side effect of the authors' perspective matrix
WEIGHT_BITS = 11  # the most for which 255 · weight · weight fits in an int32
GREY_BITS = 8
_COLOUR_BITS = 14
LEVEL_BITS = GREY_BITS + _COLOUR_BITS  # a coloured pixel counts 2⁻²² of a level
DARK = round(0.3 * 255 * 2**LEVEL_BITS)
_FAR = 1024 * ONE  # a digit further off is as invisible as one here, and this fits in an int32


def shrink(digits: Pixels) -> Tensor:
    return torch.from_numpy(bilinear(digits, DIGIT))


def render(
    digits: Tensor, backgrounds: Tensor | None, angle: Tensor, hue: Tensor, x: Tensor, y: Tensor
) -> Tensor:
    """uint8 frames, B × T × 32 × 32 × 3.

    Args:
        digits: uint8, B × 24 × 24, from `shrink`.
        backgrounds: uint8, B × 32 × 32 × 3.
        angle, hue, x, y: int64, B × T, in grid steps.
    """
    grey = _sample(digits, *_coordinates(warps(angle, x, y)))
    colour = colours(hue)[..., None, None]
    planes = grey[:, :, None] * colour
    planes += 1 << (LEVEL_BITS - 1)
    planes >>= LEVEL_BITS
    if backgrounds is not None:
        dark = grey[:, :, None] * colour.sum(2, keepdim=True, dtype=torch.int32) < DARK
        planes += backgrounds.permute(0, 3, 1, 2).contiguous()[:, None] * dark
        planes.clamp_(max=255)
    return torch.stack(planes.to(torch.uint8).unbind(2), dim=-1)


@cache
def sine_table(device: torch.device) -> Tensor:
    """No entry is near a rounding tie, so every maths library gives this same table."""
    sines = np.sin(np.arange(ONE) * (2 * np.pi / ONE))
    return torch.from_numpy(np.rint(sines * ONE).astype(np.int64)).to(device)


def _rounded(value: Tensor, bits: int) -> Tensor:
    """value / 2^bits to the nearest whole number, halves up."""
    return (value + (1 << (bits - 1))) >> bits


def warps(angle: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where each frame reads the padded digit: int64, B × T × 2 × 3.

    For the column and then the row: its value at the top left pixel, and what it gains with each
    pixel across and each pixel down.
    """
    sines = sine_table(angle.device)
    sin, cos = sines[angle % ONE], sines[(angle + ONE // 4) % ONE]
    zoom = ONE + _rounded(sin * _ZOOM, BITS)
    zoom_cos, zoom_sin = _rounded(zoom * cos, BITS), _rounded(zoom * sin, BITS)
    x, y = x.clamp(-_FAR, _FAR), y.clamp(-_FAR, _FAR)
    half = 1 << (BITS - WEIGHT_BITS - 1)  # so that dropping the low bits rounds

    def plane(shift: Tensor, across: Tensor, down: Tensor) -> Tensor:
        corner = SIZE // 2 * (ONE - across - down) + _rounded(shift, BITS) + half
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
    return _rounded(_blend(top, bottom, downward), 2 * WEIGHT_BITS - GREY_BITS)


def _blend(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    return (first << WEIGHT_BITS) + (second - first) * weight


def colours(hue: Tensor) -> Tensor:
    """The RGB of HSV(hue, 1, 1): int32, B × T × 3."""
    peaks = torch.arange(0, 6 * ONE, 2 * ONE, device=hue.device)  # of R, G, B, in sixths of a turn
    distance = ((6 * hue[..., None] - peaks + 3 * ONE) % (6 * ONE) - 3 * ONE).abs()
    return _rounded((2 * ONE - distance).clamp(0, ONE), BITS - _COLOUR_BITS).int()
