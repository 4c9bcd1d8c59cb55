"""The binary matrices of NORB, which are named .mat but are not MATLAB's."""

import math
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.sources.local import impostor, unpacked

TYPES = {0x1E3D4C55: np.dtype(np.uint8), 0x1E3D4C54: np.dtype("<i4")}
MAX_ROWS = 24_300
SLAB_ROWS = 1024
_LARGER_NORB = ((10,), (2, 108, 108))


def slabs(path: Path, dtype: str, row_shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """The rows of a file, gzipped or not, some at a time."""
    with unpacked(path) as file:
        count = _row_count(file, np.dtype(dtype), row_shape)
        row_bytes = np.dtype(dtype).itemsize * math.prod(row_shape)
        for first in range(0, count, SLAB_ROWS):
            data = _exactly(file, min(SLAB_ROWS, count - first) * row_bytes)
            yield np.frombuffer(data, dtype).reshape(-1, *row_shape)
        if file.read(1):
            raise ValueError("it holds more than its header says")


def row_count(path: Path, dtype: str, row_shape: tuple[int, ...]) -> int:
    with unpacked(path) as file:
        return _row_count(file, np.dtype(dtype), row_shape)


def _row_count(file: BufferedIOBase, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> int:
    if what := impostor(file.read(64)):
        raise ValueError(what)
    file.seek(0)
    magic, dimensions = struct.unpack("<ii", _exactly(file, 8))
    if magic not in TYPES or not 1 <= dimensions <= 4:
        raise ValueError("it is not one of NORB's binary matrices")
    stored = max(3, dimensions)  # unused sizes are there too, as 1
    shape = struct.unpack(f"<{stored}i", _exactly(file, 4 * stored))[:dimensions]
    if shape[1:] in _LARGER_NORB or shape == (29_160,):
        raise ValueError("it is from the larger NORB, and this dataset is the small one")
    if (TYPES[magic], shape[1:]) != (dtype, row_shape) or not 0 < shape[0] <= MAX_ROWS:
        raise ValueError(
            f"it holds {TYPES[magic]} {shape}, where SmallNORB has {dtype} {(MAX_ROWS, *row_shape)}"
        )
    return shape[0]


def _exactly(file: BufferedIOBase, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data
