"""On a CPU, one compiled loop draws the MNIST family's frames.

The loop gives the same bytes as `render.render`, which is the definition and runs on any device.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsym.generators.fixed_point import BITS, colours, compiled
from seqsym.generators.mnist.render import (
    DARK,
    DIGIT,
    GREY_BITS,
    LEVEL_BITS,
    SIZE,
    WEIGHT_BITS,
    warps,
)
from seqsym.sources.source import Pixels


def render(
    digits: Tensor,
    backgrounds: Tensor | None,
    angle: Tensor,
    hue: Tensor,
    x: Tensor,
    y: Tensor,
    scale: Tensor | None = None,
) -> Tensor:
    shape = (*angle.shape, SIZE, SIZE, 3)
    frames = np.zeros(shape, np.uint8)
    if backgrounds is not None:
        frames[:] = backgrounds.numpy()[:, None]
    _paint(frames, digits.numpy(), warps(angle, x, y, scale).numpy(), colours(hue).numpy())
    return torch.from_numpy(frames)


@compiled
def _paint(
    frames: Pixels, digits: Pixels, warp: NDArray[np.int64], colour: NDArray[np.int32]
) -> None:
    """Draw each digit onto its frames, which hold the background. A digit's black is not drawn."""
    pad, whole, shift = (SIZE - DIGIT) // 2, 1 << WEIGHT_BITS, 2 * WEIGHT_BITS - GREY_BITS
    padded = np.zeros((SIZE, SIZE), np.int64)
    for n in range(frames.shape[0]):
        padded[pad:-pad, pad:-pad] = digits[n]
        for t in range(frames.shape[1]):
            frame, rgb, across, down = frames[n, t], colour[n, t], warp[n, t, 0], warp[n, t, 1]
            for v in range(SIZE):
                for u in range(SIZE):
                    column = (across[0] + across[1] * u + across[2] * v) >> (BITS - WEIGHT_BITS)
                    row = (down[0] + down[1] * u + down[2] * v) >> (BITS - WEIGHT_BITS)
                    i, j = row >> WEIGHT_BITS, column >> WEIGHT_BITS
                    if not (pad - 1 <= i < SIZE - pad and pad - 1 <= j < SIZE - pad):
                        continue
                    right, lower = column & (whole - 1), row & (whole - 1)
                    top = padded[i, j] * (whole - right) + padded[i, j + 1] * right
                    bottom = padded[i + 1, j] * (whole - right) + padded[i + 1, j + 1] * right
                    grey = (top * (whole - lower) + bottom * lower + (1 << (shift - 1))) >> shift
                    if grey == 0:
                        continue
                    dark = grey * (rgb[0] + rgb[1] + rgb[2]) < DARK
                    for c in range(3):
                        level = (grey * rgb[c] + (1 << (LEVEL_BITS - 1))) >> LEVEL_BITS
                        frame[v, u, c] = min(level + frame[v, u, c] * dark, 255)
