"""Hashes of a split's content, the same however it is sharded or encoded."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from seqsym.files import canonical_json
from seqsym.generators.sequences import Generator, Sequences
from seqsym.sources.source import Pixels, content_hash


class Digest(NamedTuple):
    """One sequence's SHA-256 hashes."""

    labels: bytes
    frames: bytes


def digest(frames: Pixels, labels: dict[str, Any] | bytes) -> Digest:
    """Labels may come as their canonical JSON, where that is at hand."""
    text = labels if isinstance(labels, bytes) else canonical_json(labels)
    return Digest(hashlib.sha256(text).digest(), bytes.fromhex(content_hash(frames)))


class Fingerprint:
    """Takes a split's digests in index order, in constant memory."""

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
    result = Fingerprint()
    for chunk in sequences.chunks():
        batch = sequences.batch(chunk)
        result.add(map(digest, batch.frames.numpy(), batch.labels()))
    return result


def labels_fingerprint(sequences: Generator) -> str:
    """With nothing rendered, and so with no broken model replaced."""
    result, index = Fingerprint(), np.arange(len(sequences))
    rows = sequences.labelled(torch.empty(0), index, sequences.draw(index)).labels()
    result.add(digest(np.empty(0, np.uint8), labels) for labels in rows)
    return result.labels
