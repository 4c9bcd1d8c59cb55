"""Resizing in whole numbers, so that no library's version can change a pixel."""

import numpy as np
from numpy.typing import NDArray

from seqsym.sources.source import Pixels

Integers = NDArray[np.int64]


def bilinear(images: Pixels, size: int) -> Pixels:
    """N × S × S images at `size`: pixel centres aligned, no blur. `size` is at most S."""
    old = images.shape[1]
    # In units of 1 / (2 · size) of an old pixel, every new pixel's centre is a whole number.
    left, past = np.divmod((2 * np.arange(size) + 1) * old - size, 2 * size)
    taps = np.stack([left, np.minimum(left + 1, old - 1)])
    weights = np.stack([2 * size - past, past])
    resized = np.empty((len(images), size, size), np.uint8)
    for first in range(0, len(images), 1024):
        chunk = images[first : first + 1024].transpose(1, 2, 0)
        resized[first : first + 1024] = _resample(chunk, taps, weights).transpose(2, 0, 1)
    return resized


def area(image: Pixels, size: int) -> Pixels:
    """An S × S × C image at `size`: each new pixel is the exact mean of the area that it covers."""
    old = len(image)
    # In units of 1 / size of an old pixel, new pixel i covers i · old to (i + 1) · old.
    low = np.arange(size) * old
    taps = low // size + np.arange(old // size + 2)[:, None]
    overlap = np.minimum((taps + 1) * size, low + old) - np.maximum(taps * size, low)
    return _resample(image, np.minimum(taps, old - 1), np.maximum(overlap, 0))


def _resample(image: Pixels, taps: Integers, weights: Integers) -> Pixels:
    """Weighted means along the first two axes, rounded once, halves up."""
    sums: NDArray[np.integer] = image
    for _ in range(2):
        total = np.zeros((taps.shape[1], *sums.shape[1:]), np.int64)
        for tap, weight in zip(taps, weights, strict=True):
            total += weight[:, None, None] * sums[tap]
        sums = total.swapaxes(0, 1)
    divisor = int(weights[:, 0].sum()) ** 2
    return ((sums + divisor // 2) // divisor).astype(np.uint8)
