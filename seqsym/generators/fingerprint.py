"""A fingerprint is a hash of a split's content. It does not depend on shard size or encoding."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from seqsym.files import canonical_json
from seqsym.generators.sequences import Generator, Sequences
from seqsym.sources.source import Pixels, content_hash, shape_prefix


class Digest(NamedTuple):
    """A digest holds the SHA-256 of one sequence's labels and that of its frames."""

    labels: bytes
    frames: bytes


def digest(frames: Pixels, labels: dict[str, Any]) -> Digest:
    """Return the digest of one sequence."""
    text = canonical_json(labels)
    return Digest(hashlib.sha256(text).digest(), bytes.fromhex(content_hash(frames)))


def batch_digests(frames: Pixels, labels_as_json: list[bytes]) -> list[Digest]:
    """Return the `digest` of each sequence in a batch, doing once what they all have in common."""
    of_shape, digests = hashlib.sha256(shape_prefix(frames.shape[1:])), []
    for pixels, text in zip(sequence_bytes(frames), labels_as_json, strict=True):
        of_frames = of_shape.copy()
        of_frames.update(pixels)
        digests.append(Digest(hashlib.sha256(text).digest(), of_frames.digest()))
    return digests


def sequence_bytes(frames: Pixels) -> list[memoryview]:
    """Return a view of each sequence's bytes in a batch of frames, which spares copying them."""
    whole, size = np.ravel(frames).data, math.prod(frames.shape[1:])
    return [whole[first : first + size] for first in range(0, len(whole), size)]


class Fingerprint:
    """This hashes a split's digests, which must be added in index order, in constant memory."""

    def __init__(self) -> None:
        self._all, self._labels = hashlib.sha256(), hashlib.sha256()

    def add(self, digests: Iterable[Digest]) -> None:
        for labels, frames in digests:
            self._all.update(labels + frames)
            self._labels.update(labels)

    @property
    def frames_and_labels(self) -> str:
        return self._all.hexdigest()

    @property
    def labels(self) -> str:
        return self._labels.hexdigest()


def fingerprint(sequences: Sequences) -> Fingerprint:
    """Render or read a whole split, and return its fingerprint."""
    result = Fingerprint()
    for chunk in sequences.chunks():
        batch = sequences.batch(chunk)
        result.add(batch_digests(batch.frames.numpy(), batch.labels_as_json()))
    return result


def labels_fingerprint(sequences: Generator) -> str:
    """Return the fingerprint of a split's labels, without rendering any frame.

    Only rendering finds a broken ShapeNet model, so the labels are those from before any is
    replaced.
    """
    result, index = Fingerprint(), np.arange(len(sequences))
    rows = sequences.labelled(torch.empty(0), index, sequences.draw(index)).labels()
    result.add(digest(np.empty(0, np.uint8), labels) for labels in rows)
    return result.labels
