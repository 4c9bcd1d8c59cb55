"""IDX, the file format of MNIST."""

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from seqsym.errors import SeqsymError
from seqsym.sources.source import Pixels

MAX_BYTES = 1 << 30
_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> Pixels:
    """The array in an IDX file of unsigned bytes, gzipped or not, whatever its name."""
    try:
        with _unpacked(path) as file:
            return _parse(file)
    except (EOFError, struct.error):
        reason = "it is cut off"
    except (gzip.BadGzipFile, zlib.error):
        reason = "its gzip data is corrupt"
    except ValueError as error:
        reason = str(error)
    raise SeqsymError(f"{path} is damaged: {reason}. Download it again.")


def _unpacked(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        packed = file.read(2) == _GZIP
    return gzip.open(path) if packed else path.open("rb")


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
