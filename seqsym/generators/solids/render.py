"""Solids are rendered in integers on the CPU, so that every device gets the same bytes.

The camera is orthographic and looks down the z axis, with x to the right and y up. Changing any
step here changes the recipe's bytes, and so its version.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from seqsym.generators.fixed_point import BITS, COLOUR_BITS, colours, compiled, rounded, sin_cos
from seqsym.sources.source import Integers, Pixels

SIZE = 32
FINE = 2 * SIZE
"""A frame is drawn with this many samples a side, which is 2 × 2 for each pixel."""
REACH = 31
"""A solid's furthest corner is this many samples from the middle of the frame."""
LIGHT, LIGHT_LENGTH = (-2, 3, 6), 7
"""This vector points to the light, which is up, to the left, and mostly behind the camera."""
AMBIENT = 77
"""A face that the light does not reach has this brightness, out of 256."""
MATRIX_BITS = 14
SAMPLE = 1 << 12
"""Two samples are this far apart, in the units in which places in the picture are counted."""


def poses(start: Integers, half_angles: Sequence[Integers], length: int) -> Integers:
    """Return each frame's pose as an unnormalised quaternion (w, x, y, z), in B × T × 4.

    Each pose is the one before it, turned by Rz·Ry·Rx.
    """
    steps = []
    for axis, half in enumerate(half_angles, start=1):
        sin, cos = sin_cos(torch.from_numpy(half))
        steps.append(np.zeros_like(start))
        steps[-1][:, 0], steps[-1][:, axis] = cos.numpy(), sin.numpy()
    step = _product(steps[2], _product(steps[1], steps[0]))
    path = [start]
    while len(path) < length:
        path.append(_product(step, path[-1]))
    return np.stack(path, axis=1)


def _product(left: Integers, right: Integers) -> Integers:
    """Multiply two arrays of quaternions. Those on the left must have the length 2^BITS."""
    (a, b, c, d), (w, x, y, z) = left.T, right.T
    parts = (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )
    return rounded(np.stack(parts, axis=1), BITS)


def _matrices(quaternions: Integers) -> Integers:
    """Return the quaternions' rotation matrices, as … × 3 × 3 in units of 2^-MATRIX_BITS."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    rows = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z],
    ]
    norm = (w * w + x * x + y * y + z * z) >> MATRIX_BITS
    return np.moveaxis((np.array(rows) + norm // 2) // norm, (0, 1), (-2, -1))


def render(counts: Integers, cells: Integers, hues: Integers, turned: Integers) -> Pixels:
    """Render B solids, each in its T poses, as frames of B × T × 32 × 32 × 3."""
    used = (np.arange(cells.shape[1]) < counts[:, None])[..., None]
    cells = np.where(used, cells, cells[:, :1])
    # The cubes' centres are counted in half cubes from the middle of the solid's bounding box.
    centres = 2 * cells - cells.min(1, keepdims=True) - cells.max(1, keepdims=True)
    squares = ((np.abs(centres) + 1) ** 2).sum(2).max(1)
    half_cube = np.array([math.isqrt((REACH * SAMPLE) ** 2 // n) for n in squares.tolist()], int)
    matrices = np.ascontiguousarray(_matrices(turned))
    edges = rounded(matrices * half_cube[:, None, None, None], MATRIX_BITS)
    frames = np.zeros((*turned.shape[:2], SIZE, SIZE, 3), np.uint8)
    _paint(frames, counts, centres, colours(torch.from_numpy(hues)).numpy(), matrices, edges)
    return frames


@compiled
def _paint(
    frames: Pixels,
    counts: Integers,
    centres: Integers,
    colour: Integers,
    matrices: Integers,
    edges: Integers,
) -> None:
    """Paint the cubes from back to front, each by the three faces that the camera can see.

    Column k of `edges` is half of a cube's edge along its own axis k, in the picture's units.
    """
    # `shown` has the number of the face that each sample shows, with 0 for the black background,
    # and `palette` has each face's shaded colour.
    palette = np.zeros((1 + 3 * centres.shape[1], 3), np.int64)
    shown = np.zeros((FINE, FINE), np.uint8)
    middle, places = (FINE - 1) * SAMPLE // 2, np.zeros((3, centres.shape[1]), np.int64)
    for n in range(frames.shape[0]):
        for t in range(frames.shape[1]):
            edge, matrix = edges[n, t], matrices[n, t]
            shown[:], places[:] = 0, 0
            for cube in range(counts[n]):
                for k in range(3):
                    for axis in range(3):
                        places[axis, cube] += edge[axis, k] * centres[n, cube, k]
            for cube in np.argsort(places[2, : counts[n]], kind="mergesort"):
                for k in range(3):
                    side, face = 1 if edge[2, k] > 0 else -1, 1 + 3 * cube + k
                    lit = (
                        LIGHT[0] * matrix[0, k] + LIGHT[1] * matrix[1, k] + LIGHT[2] * matrix[2, k]
                    )
                    lit = max(0, side * lit) * (256 - AMBIENT) // LIGHT_LENGTH
                    lit += AMBIENT << MATRIX_BITS
                    for c in range(3):
                        palette[face, c] = 255 * lit * colour[n, cube, c] >> (
                            MATRIX_BITS + COLOUR_BITS
                        )
                    # The face is its centre ± u ± v, with rows counted downwards.
                    x = middle + places[0, cube] + side * edge[0, k]
                    y = middle - places[1, cube] - side * edge[1, k]
                    ux, uy = edge[0, (k + 1) % 3], -edge[1, (k + 1) % 3]
                    vx, vy = edge[0, (k + 2) % 3], -edge[1, (k + 2) % 3]
                    area, wide, high = abs(ux * vy - uy * vx), abs(ux) + abs(vx), abs(uy) + abs(vy)
                    left, right = max(0, (x - wide) // SAMPLE), min(FINE - 1, (x + wide) // SAMPLE)
                    for row in range(
                        max(0, (y - high) // SAMPLE), min(FINE - 1, (y + high) // SAMPLE) + 1
                    ):
                        for column in range(left, right + 1):
                            dx, dy = column * SAMPLE - x, row * SAMPLE - y
                            if abs(dx * vy - dy * vx) <= area and abs(dx * uy - dy * ux) <= area:
                                shown[row, column] = face
            # Each pixel is the mean of its four samples.
            for row in range(SIZE):
                for column in range(SIZE):
                    a, b = shown[2 * row, 2 * column], shown[2 * row, 2 * column + 1]
                    d, e = shown[2 * row + 1, 2 * column], shown[2 * row + 1, 2 * column + 1]
                    if a | b | d | e:
                        for c in range(3):
                            total = palette[a, c] + palette[b, c] + palette[d, c] + palette[e, c]
                            frames[n, t, row, column, c] = (total + 512) >> 10
