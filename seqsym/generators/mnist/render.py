"""The MNIST family's frames are rendered in integers, so that every CPU and GPU agrees.

docs/formats.md defines a frame. Changing any step changes every recipe's bytes, and so its version.
Every rounding is to the nearest, halves up:

- the shrunk digit, to whole levels;
- sin, cos, 2/√2048, z, z·cos, z·sin and each coordinate's share from x and y, to 2⁻¹⁶;
- the column and row that are read, to 2⁻¹¹ of a pixel, and the grey value there to 2⁻⁸ of a level;
- the colour, to 2⁻¹⁴, and grey times colour, after the test against 0.3, to whole levels.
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
"""A digit's size can be doubled, or halved, at most this many times."""

# The authors' perspective matrix also zooms a little, by this much times the sine of the angle.
_ZOOM = round(2 / 2048**0.5 * ONE)
WEIGHT_BITS = 11  # With any more bits, 255 · weight · weight would not fit in an int32.
GREY_BITS = 8
LEVEL_BITS = GREY_BITS + COLOUR_BITS  # A coloured pixel is counted in units of 2⁻²² of a level.
DARK = round(0.3 * 255 * 2**LEVEL_BITS)
# Shifts are clamped to this, so that they fit in an int32. A digit this far off is already
# invisible.
_FAR = 1024 * ONE


def shrink(digits: Pixels) -> Tensor:
    """Shrink 28 × 28 pictures to 24 × 24. Those in colour come out with their channels first."""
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
    """Return uint8 frames of the shape B × T × 32 × 32 × 3.

    Args:
        digits: They come from `shrink`, and are uint8, B × 24 × 24 or in colour B × 3 × 24 × 24.
        backgrounds: They are uint8, B × 32 × 32 × 3. With None, the background is black.
        angle, hue, x, y, scale: Each is int64, B × T, and gives every frame's state in grid steps.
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
    """Add `turn` to each pixel's hue, and keep its saturation and value.

    The result is B × T × 3 × 32 × 32.
    """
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
    """Return 2^-s, in grid steps, for every s on the grid from −OCTAVES to OCTAVES.

    No entry is near a rounding tie, so every maths library gives this same table.
    """
    factors = np.exp2(-np.arange(-OCTAVES * ONE, OCTAVES * ONE + 1) / ONE)
    return torch.from_numpy(np.rint(factors * ONE).astype(np.int64)).to(device)


def warps(angle: Tensor, x: Tensor, y: Tensor, scale: Tensor | None = None) -> Tensor:
    """Return the affine map by which each frame reads the padded digit, as int64, B × T × 2 × 3.

    The axis of 2 is for the column and the row that are read. For each of them, the three numbers
    are its value at the frame's top left pixel, its gain with each pixel across, and its gain with
    each pixel down.
    """
    sin, cos = sin_cos(angle)
    zoom = ONE + rounded(sin * _ZOOM, BITS)
    if scale is not None:  # A larger digit is read in smaller steps.
        step = _shrinking_table(scale.device)[(scale + OCTAVES * ONE).clamp(0, 2 * OCTAVES * ONE)]
        sin, cos = rounded(sin * step, BITS), rounded(cos * step, BITS)
    zoom_cos, zoom_sin = rounded(zoom * cos, BITS), rounded(zoom * sin, BITS)
    x, y = x.clamp(-_FAR, _FAR), y.clamp(-_FAR, _FAR)
    half = 1 << (BITS - WEIGHT_BITS - 1)  # Adding this makes the later shift round to nearest.

    def plane(shift: Tensor, across: Tensor, down: Tensor) -> Tensor:
        corner = SIZE // 2 * (ONE - across - down) + rounded(shift, BITS) + half
        return torch.stack([corner, across, down], dim=-1)

    column = plane(-x * cos - y * sin, zoom_cos, zoom_sin)
    row = plane(x * sin - y * cos, -zoom_sin, zoom_cos)
    return torch.stack([column, row], dim=-2)


def _coordinates(warp: Tensor) -> tuple[Tensor, ...]:
    """Return the column and the row that each pixel reads, each as B × T × 32 × 32."""
    corner, across, down = warp.int()[..., None, None].unbind(3)
    places = torch.arange(SIZE, dtype=torch.int32, device=warp.device)
    return ((corner + across * places + down * places[:, None]) >> (BITS - WEIGHT_BITS)).unbind(2)


def _sample(digits: Tensor, column: Tensor, row: Tensor) -> Tensor:
    """Read the digits bilinearly at these places. The result is in units of 1/256 of a level."""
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
