"""One shard: writing it, and finding and reading its samples."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, canonical_json, file_hash
from seqsym.generators.fingerprint import Digest, digest
from seqsym.generators.sequences import Sequences
from seqsym.shards.manifest import Encoding, Shard, sample_key
from seqsym.sources.source import Pixels


class Place(NamedTuple):
    """Where a sample's two members lie in its tar."""

    labels_offset: int
    labels_size: int
    frames_offset: int
    frames_size: int


_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
"""A header with no name, size, time or owner."""
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])


def write_shard(
    path: Path,
    sequences: Sequences,
    indices: range,
    encoding: Encoding,
    advance: Callable[[int], object],
) -> tuple[list[Digest], str]:
    """Gives each sequence's digest, and the file's SHA-256."""
    digests, file_digest = [], hashlib.sha256()

    def store(content: bytes) -> None:
        file_digest.update(content)
        file.write(content)

    # Both of those let go of Python's lock, so a second core does them beside the rendering.
    with atomic_write(path) as file, ThreadPoolExecutor(1) as storing:
        stored = storing.submit(store, b"")
        for chunk in sequences.chunks(len(indices)):
            batch, pieces = sequences.batch(indices[chunk.start : chunk.stop]), list[bytes]()
            for frames, labels in zip(batch.frames.numpy(), batch.labels(), strict=True):
                key, text = (
                    sample_key(sequences.split.name, labels["index"]),
                    canonical_json(labels),
                )
                for ending, content in (("json", text), (encoding, encode(frames, encoding))):
                    header, padding = _member(f"{key}.{ending}", len(content))
                    pieces += header, content, padding
                digests.append(digest(frames, text))
            stored.result()
            stored = storing.submit(store, b"".join(pieces))
            advance(len(chunk) * sequences.length)
        stored.result()
        store(bytes(2 * tarfile.BLOCKSIZE))
        store(bytes(-file.tell() % tarfile.RECORDSIZE))
    return digests, file_digest.hexdigest()


def _member(name: str, size: int) -> tuple[bytes, bytes]:
    """What goes before and after its content: the bytes of webdataset's TarWriter, but sooner."""
    start, size_field = name.encode().ljust(100, b"\0"), b"%011o" % size
    checksum = _BLANK_SUM + sum(name.encode()) + sum(size_field)
    header = (start, _BLANK[100:124], size_field, _BLANK[135:148], b"%06o" % checksum, _BLANK[154:])
    return b"".join(header), bytes(-size % tarfile.BLOCKSIZE)


def damage(folder: Path, shard: Shard) -> str | None:
    """What is wrong with a shard's file, if anything is."""
    path = folder / shard.file
    if not path.is_file():
        return f"{shard.file} is missing"
    if file_hash(path) != shard.sha256:
        return f"{shard.file} is cut off or altered (its SHA-256 is not the manifest's)"
    return None


def locate(path: Path, split: str, indices: range, encoding: Encoding) -> list[Place]:
    """The places of the samples at `indices`, which must be just what the shard holds."""
    with _reading(path), tarfile.open(path, "r:") as tar:
        members = tar.getmembers()
        if len(members) != 2 * len(indices):
            raise ValueError(f"it has {len(members)} members in place of {2 * len(indices)}")
        places = []
        for index, labels, frames in zip(indices, members[::2], members[1::2], strict=True):
            key = sample_key(split, index)
            if (labels.name, frames.name) != (f"{key}.json", f"{key}.{encoding}"):
                raise ValueError(f"it has {labels.name} and {frames.name} in place of {key}")
            places.append(Place(labels.offset_data, labels.size, frames.offset_data, frames.size))
        return places


def read_sample(
    file: BinaryIO, place: Place, encoding: Encoding, shape: tuple[int, ...]
) -> tuple[Pixels, dict[str, Any]]:
    with _reading(file.name):
        file.seek(place.labels_offset)
        labels = json.loads(file.read(place.labels_size))
        file.seek(place.frames_offset)
        return decode(file.read(place.frames_size), encoding, shape), labels


def read_digests(
    path: Path, split: str, indices: range, encoding: Encoding, shape: tuple[int, ...]
) -> list[Digest]:
    places = locate(path, split, indices, encoding)
    with path.open("rb") as file:
        return [digest(*read_sample(file, place, encoding, shape)) for place in places]


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, ValueError, EOFError, OSError) as error:
        raise SeqsymError(f"{path} is not the shard that the manifest lists: {error}.") from None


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
