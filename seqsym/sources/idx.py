"""IDX, the file format of MNIST."""

import math
import struct
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from seqsym.sources.local import unpacked
from seqsym.sources.source import Pixels

MAX_BYTES = 1 << 30
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> Pixels:
    """The array in an IDX file of unsigned bytes, gzipped or not, whatever its name."""
    with unpacked(path) as file:
        try:
            return _parse(file)
        except struct.error:
            raise EOFError from None


def _parse(file: BufferedIOBase) -> Pixels:
    magic, dimensions = struct.unpack("3sB", file.read(4))
    if magic != _UNSIGNED_BYTES or not 1 <= dimensions <= 4:
        raise ValueError("it is not an IDX file of unsigned bytes")
    shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
    size = math.prod(shape)
    if max(size, *shape) > MAX_BYTES:
        raise ValueError("its header claims more than the limit of 1 GiB")
    data = bytearray()
    while len(data) <= size and (piece := file.read(1 << 20)):
        data += piece
    if len(data) < size:
        raise EOFError
    if len(data) > size:
        raise ValueError("it holds more than its header says")
    return np.frombuffer(data, np.uint8).reshape(shape)
