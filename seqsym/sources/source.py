"""What every source has: two parts, and an identity that rests on its decoded content."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from seqsym.errors import SeqsymError

Part = Literal["train", "test"]
PARTS: tuple[Part, Part] = ("train", "test")
Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]

SAMPLE = "sample"
"""The word that stands for the embedded sample wherever a source's path is asked for."""


class SourceInfo(BaseModel, frozen=True):
    """A source as manifests and results record it."""

    name: str
    sha256: str
    published: bool
    """Whether the content is what `name` is known to hold."""

    @property
    def is_sample(self) -> bool:
        return self.name.startswith(SAMPLE)


@dataclass(frozen=True)
class StandardSource:
    """A source that a family knows by name."""

    name: str
    credit: str
    sha256: str | None = None
    """Of its decoded content, where we have had it."""
    fetch: Callable[[], Path] | None = None
    """Downloads, checks and prepares it, and gives its place. The sample has none."""
    at_hand: Callable[[], bool] | None = None
    """None for one that users must bring."""


class Unavailable(SeqsymError):
    """A standard source is not in the cache and cannot be downloaded."""


def content_hash(*arrays: Pixels) -> str:
    """SHA-256 of each array's shape, as `2x3:`, and then its bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{'x'.join(map(str, array.shape))}:".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
