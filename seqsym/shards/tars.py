"""One shard: writing it, and finding and reading its samples."""

import json
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from seqsym.errors import SeqsymError
from seqsym.files import canonical_json, file_hash, whole
from seqsym.generators.fingerprint import Digest, digest
from seqsym.generators.sequences import Sequences
from seqsym.shards import codec
from seqsym.shards.manifest import Encoding, Shard, sample_key
from seqsym.shards.tally import Tally
from seqsym.sources.source import Pixels


class Place(NamedTuple):
    """Where a sample's two members lie in its tar."""

    labels_offset: int
    labels_size: int
    frames_offset: int
    frames_size: int


def write_shard(
    path: Path, sequences: Sequences, indices: range, encoding: Encoding, tally: Tally
) -> list[Digest]:
    digests = []
    with whole(path) as file:
        for chunk in sequences.chunks(len(indices)):
            batch = sequences.batch(indices[chunk.start : chunk.stop])
            for frames, labels in zip(batch.frames.numpy(), batch.labels(), strict=True):
                key = sample_key(sequences.split.name, labels["index"])
                text = canonical_json(labels)
                file.write(_member(f"{key}.json", text))
                file.write(_member(f"{key}.{encoding}", codec.encode(frames, encoding)))
                digests.append(digest(frames, text))
            tally.add(path.name, len(chunk) * sequences.length)
        file.write(bytes(2 * tarfile.BLOCKSIZE))
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))
    return digests


def _member(name: str, content: bytes) -> bytes:
    """The bytes that webdataset's TarWriter would write, with no time or owner, but sooner."""
    header = tarfile.TarInfo(name)
    header.size = len(content)
    return header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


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
        return codec.decode(file.read(place.frames_size), encoding, shape), labels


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
