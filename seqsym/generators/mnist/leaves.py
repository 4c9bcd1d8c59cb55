"""These backgrounds follow the dead-leaves model of natural images, and are drawn in integers.

Opaque discs, whose radii r have the density 1/r³, fall until they cover the frame. Changing any
step here changes the recipe's bytes, and so its version.
"""

from typing import Any

import numpy as np

from seqsym.generators.fixed_point import compiled
from seqsym.generators.mnist.render import SIZE
from seqsym.sources.source import Integers, Pixels

FINE = 2 * SIZE
"""A background is drawn with this many samples a side. All lengths below are in samples."""
SMALLEST, LARGEST = 6, 32
BASE, BRIGHTNESS, TINT = (64, 159), 80, 24
"""These three settings are in pixel levels.

Each channel of a background's base colour lies in the range `BASE`. A disc's colour strays from
that by up to `BRIGHTNESS` in all channels together, and by up to `TINT` in each channel apart.
"""


def dead_leaves(keys: Integers) -> Pixels:
    """Return a background for each random key, as an array of N × 32 × 32 × 3."""
    backgrounds = np.empty((len(keys), SIZE, SIZE, 3), np.uint8)
    _fall(backgrounds, keys.astype(np.uint64))
    return backgrounds


@compiled
def _fall(backgrounds: Pixels, keys: Integers) -> None:
    """Fill each background with discs, laying every new disc under the earlier ones.

    That gives the same distribution as laying it on top, and the drawing can stop as soon as every
    sample is covered.
    """
    covered = np.zeros((FINE, FINE), np.bool_)
    left = np.zeros(FINE, np.int64)  # This counts the samples of each row that are still bare.
    sums = np.zeros((SIZE, SIZE, 3), np.int64)  # Each pixel adds up its four samples here.
    base, colour = np.zeros(3, np.int64), np.zeros(3, np.int64)
    span, small, large = FINE + 2 * LARGEST, SMALLEST**2, LARGEST**2
    for n in range(len(keys)):
        covered[:], sums[:], left[:] = False, 0, FINE
        state, bare = keys[n], FINE * FINE
        for c in range(3):
            own = (np.int64(keys[n]) & 255) * 3 + (np.int64(keys[n]) >> (8 * c + 8) & 255)
            base[c] = BASE[0] + (own * (BASE[1] - BASE[0] + 1) >> 10)
        while bare:
            # One step of SplitMix64, as in draws.py, gives the disc's place, radius and colour.
            state += np.uint64(0x9E3779B97F4A7C15)
            mixed = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            bits: Any = np.int64(mixed ^ mixed >> np.uint64(31))
            x = ((bits & 1023) * span >> 10) - LARGEST
            y = ((bits >> 10 & 1023) * span >> 10) - LARGEST
            # The radius r has the density 1/r³ if 1/r² is uniform, so we draw that. `square` is r².
            square = (small * large << 12) // (
                (small << 12) + (bits >> 20 & 4095) * (large - small)
            )
            reach = int(np.sqrt(square))
            if not (-reach <= x < FINE + reach and -reach <= y < FINE + reach):
                continue
            for c in range(3):
                stray = BRIGHTNESS * ((bits >> 32 & 255) - 128) + TINT * (
                    (bits >> (40 + 8 * c) & 255) - 128
                )
                colour[c] = min(max(base[c] + (stray >> 7), 0), 255)
            for row in range(max(0, y - reach), min(FINE, y + reach + 1)):
                if not left[row]:
                    continue
                half = int(np.sqrt(square - (row - y) ** 2))
                for column in range(max(0, x - half), min(FINE, x + half + 1)):
                    if not covered[row, column]:
                        covered[row, column] = True
                        left[row] -= 1
                        bare -= 1
                        for c in range(3):
                            sums[row >> 1, column >> 1, c] += colour[c]
        backgrounds[n] = (sums + 2) >> 2
