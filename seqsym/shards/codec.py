"""A sequence's frames as the bytes of one tar member."""

import io
from functools import cache

import numpy as np
from PIL import Image

from seqsym.shards.manifest import Encoding
from seqsym.sources.source import Pixels


def encode(frames: Pixels, encoding: Encoding) -> bytes:
    if encoding == "npy":
        return _npy_header(frames.shape) + frames.tobytes()
    buffer, strip = io.BytesIO(), np.concatenate(list(frames), axis=1)
    Image.fromarray(strip[..., 0] if strip.shape[-1] == 1 else strip).save(buffer, "PNG")
    return buffer.getvalue()


@cache
def _npy_header(shape: tuple[int, ...]) -> bytes:
    buffer, frames = io.BytesIO(), np.zeros(shape, np.uint8)
    np.save(buffer, frames)
    return buffer.getvalue()[: -frames.size]


def decode(content: bytes, encoding: Encoding, shape: tuple[int, ...]) -> Pixels:
    """Frames of the given T × H × W × C shape; ValueError or OSError for anything else."""
    length, height, width, channels = shape
    if encoding == "npy":
        frames = np.load(io.BytesIO(content), allow_pickle=False)
    else:
        strip = np.asarray(Image.open(io.BytesIO(content), formats=["PNG"]))
        frames = strip.reshape(height, length, width, channels).swapaxes(0, 1)
    if frames.shape != shape or frames.dtype != np.uint8:
        raise ValueError(f"it holds {frames.dtype} {frames.shape} in place of uint8 {shape}")
    return frames
