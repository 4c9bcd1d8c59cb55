"""This module writes one shard, and finds and reads the samples in one.

A shard is a tar file in which each sample has two members: its labels, and then its frames. We do
not read it with webdataset, which only streams, because training needs samples by index.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, file_hash
from seqsym.generators.fingerprint import Digest, batch_digests, digest, sequence_bytes
from seqsym.generators.sequences import Sequences
from seqsym.shards.manifest import Encoding, Shard, sample_key
from seqsym.sources.source import Pixels


class Place(NamedTuple):
    """A place says where a sample's two members lie in its tar file, in bytes."""

    labels_offset: int
    labels_size: int
    frames_offset: int
    frames_size: int


def write_shard(
    path: Path,
    sequences: Sequences,
    indices: range,
    encoding: Encoding,
    advance: Callable[[int], object],
) -> tuple[list[Digest], str]:
    """Write the sequences at `indices` to a shard. Return their digests, and the file's SHA-256.

    `advance` is told the number of frames each time that some have been rendered.
    """
    digests: list[Digest] = []
    file_digest = hashlib.sha256()

    def store(content: bytes) -> None:
        file_digest.update(content)
        file.write(content)

    def render_and_store(some: range, earlier: Future[None]) -> Future[None]:
        batch = sequences.batch(some)
        frames, labels = batch.frames.numpy(), batch.labels_as_json()
        digests.extend(batch_digests(frames, labels))
        keys = [sample_key(sequences.split.name, index) for index in some]
        # Waiting first frees the earlier chunk's bytes, so that this chunk can reuse their memory.
        earlier.result()
        return storing.submit(store, tar_members(keys, labels, frames, encoding))

    # Hashing and writing both release Python's global lock, so a second thread can store one chunk
    # while this one renders the next.
    with atomic_write(path) as file, ThreadPoolExecutor(1) as storing:
        stored = storing.submit(store, b"")
        for chunk in sequences.chunks(len(indices)):
            stored = render_and_store(indices[chunk.start : chunk.stop], stored)
            advance(len(chunk) * sequences.length)
        stored.result()
        # A tar file ends with 1,024 zeros, and is then padded to a whole number of records.
        store(bytes(2 * tarfile.BLOCKSIZE))
        store(bytes(-file.tell() % tarfile.RECORDSIZE))
    return digests, file_digest.hexdigest()


def tar_members(keys: list[str], labels: list[bytes], frames: Pixels, encoding: Encoding) -> bytes:
    """Return the stretch of a tar file that holds these samples, with two members for each."""
    contents: list[bytes | memoryview]
    if encoding == "npy":
        npy_header, contents = _npy_header(frames.shape[1:]), [*sequence_bytes(frames)]
    else:
        npy_header, contents = b"", [encode_png(sequence) for sequence in frames]
    pieces: list[bytes | memoryview] = []
    for key, text, content in zip(keys, labels, contents, strict=True):
        header, padding = _header_and_padding(f"{key}.json", len(text))
        pieces += header, text, padding
        header, padding = _header_and_padding(f"{key}.{encoding}", len(npy_header) + len(content))
        pieces += header, npy_header, content, padding
    return b"".join(pieces)


def _header_and_padding(name: str, size: int) -> tuple[bytes, bytes]:
    """Return the bytes that go before and after a member's content in a tar file.

    They are the bytes that `tarfile` and webdataset's `TarWriter` write, and a test holds them to
    that. Those take longer over a sample's two headers than we take to render it (docs/speed.md),
    so we have `tarfile` make one header for each size, and put only the name and the checksum in.
    """
    before, checksum, after, padding = _nameless_header(size)
    spelt = name.encode()
    return b"%b%b%06o%b" % (spelt.ljust(100, b"\0"), before, checksum + sum(spelt), after), padding


@lru_cache(maxsize=1024)
def _nameless_header(size: int) -> tuple[bytes, int, bytes, bytes]:
    """Return the parts of the tar header of a member with no name, and the member's padding.

    The name has the first 100 bytes. The parts are the fields from there to the checksum, the
    checksum itself, which is a sum of the header's bytes, and the fields after it.
    """
    member = tarfile.TarInfo()
    member.size = size
    header = member.tobuf(tarfile.USTAR_FORMAT)
    return header[100:148], int(header[148:154], 8), header[154:], bytes(-size % tarfile.BLOCKSIZE)


def damage(folder: Path, shard: Shard) -> str | None:
    """Return what is wrong with a shard's file, or None if it is as the manifest lists it."""
    path = folder / shard.file
    if not path.is_file():
        return f"{shard.file} is missing"
    if file_hash(path) != shard.sha256:
        return f"{shard.file} is cut off or altered (its SHA-256 is not the manifest's)"
    return None


def locate(path: Path, split: str, indices: range, encoding: Encoding) -> list[Place]:
    """Return the places of the samples at `indices`. The shard must hold those and no others."""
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


def encode_png(frames: Pixels) -> bytes:
    """Return a sequence's frames as one PNG strip, which runs from left to right."""
    buffer, strip = io.BytesIO(), np.concatenate(list(frames), axis=1)
    Image.fromarray(strip[..., 0] if strip.shape[-1] == 1 else strip).save(buffer, "PNG")
    return buffer.getvalue()


@cache
def _npy_header(shape: tuple[int, ...]) -> bytes:
    """Return the bytes that `np.save` writes before a uint8 array of this shape."""
    buffer, frames = io.BytesIO(), np.zeros(shape, np.uint8)
    np.save(buffer, frames)
    return buffer.getvalue()[: -frames.size]


def decode(content: bytes, encoding: Encoding, shape: tuple[int, ...]) -> Pixels:
    """Return frames of this T × H × W × C shape, or raise ValueError or OSError for all else."""
    length, height, width, channels = shape
    if encoding == "npy":
        frames = np.load(io.BytesIO(content), allow_pickle=False)
    else:
        strip = np.asarray(Image.open(io.BytesIO(content), formats=["PNG"]))
        frames = strip.reshape(height, length, width, channels).swapaxes(0, 1)
    if frames.shape != shape or frames.dtype != np.uint8:
        raise ValueError(f"it holds {frames.dtype} {frames.shape} in place of uint8 {shape}")
    return frames
