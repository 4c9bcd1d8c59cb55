"""Every source has a training part and a test part, and is identified by its decoded content."""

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
"""This word stands for the embedded sample wherever a source's path is asked for."""


class SourceInfo(BaseModel, frozen=True):
    """This describes a source, as manifests and results record it."""

    name: str
    sha256: str
    published: bool
    """If this is true, the content is exactly what the source called `name` is known to hold."""

    @property
    def is_sample(self) -> bool:
        return self.name.startswith(SAMPLE)


@dataclass(frozen=True)
class StandardSource:
    """A standard source is one that a family knows by name, such as "mnist"."""

    name: str
    credit: str
    sha256: str | None = None
    """This is the hash of the source's decoded content, or None if we have never had the files."""
    fetch: Callable[[], Path] | None = None
    """This function downloads, checks and prepares the source, and returns its path.

    It is None for the sample, which needs no download.
    """
    at_hand: Callable[[], bool] | None = None
    """This function says whether the source is ready. It is None if users must bring their own."""


class Unavailable(SeqsymError):
    """A standard source is not in the cache and cannot be downloaded."""


def shape_prefix(shape: tuple[int, ...]) -> bytes:
    return f"{'x'.join(map(str, shape))}:".encode()


def content_hash(*arrays: Pixels) -> str:
    """Return the SHA-256 of the arrays, each as its shape (such as `2x3:`) and then its bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(shape_prefix(array.shape))
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
