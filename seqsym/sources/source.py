"""Every source has a training part and a test part, and is identified by its decoded content."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, model_serializer

from seqsym.console import notice
from seqsym.errors import SeqsymError

Part = Literal["train", "test"]
PARTS: tuple[Part, Part] = ("train", "test")
Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]

SAMPLE = "sample"
"""Stands for the embedded sample wherever a source's path is asked for."""
NAMES_SHOWN = 5


class SourceInfo(BaseModel, frozen=True):
    """A source, as manifests and results record it."""

    name: str
    sha256: str
    published: bool
    """Whether the content is exactly what the source called `name` is known to hold."""
    skipped: dict[str, int] = {}
    """How many files or clips were left out, by reason. No part of the source's identity."""

    @model_serializer(mode="wrap")
    def _without_empty(self, dump: Callable[[Any], Any]):  # type: ignore[no-untyped-def]  # noqa: ANN202
        # A return type would take the place of the model's own in its JSON Schema.
        return {key: value for key, value in dump(self).items() if value != {}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SourceInfo) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str, str, bool]:
        return self.name, self.sha256, self.published

    @property
    def is_sample(self) -> bool:
        return self.name.startswith(SAMPLE)


class Skipped:
    """The names of what a loader leaves out, by a reason that follows "Skipped 3"."""

    def __init__(self, names: dict[str, list[str]] | None = None) -> None:
        self.names = defaultdict(list, names or {})

    def add(self, reason: str, *names: object) -> None:
        for name in names:
            self.names[reason].append(str(name))

    def counts(self) -> dict[str, int]:
        return {reason: len(names) for reason, names in self.names.items()}

    def lines(self) -> list[str]:
        return [
            f"Skipped {len(names):,} {reason}: {', '.join(names[:NAMES_SHOWN])}"
            + (f" and {len(names) - NAMES_SHOWN:,} more." if len(names) > NAMES_SHOWN else ".")
            for reason, names in self.names.items()
        ]

    def report(self) -> None:
        for line in self.lines():
            notice(line)


@dataclass(frozen=True)
class StandardSource:
    """A standard source is one that a family knows by name, such as "mnist"."""

    name: str
    credit: str
    sha256: str | None = None
    """The hash of the source's decoded content, or None if we have never had the files."""
    fetch: Callable[[], Path] | None = None
    """Downloads, checks and prepares the source, and returns its path.

    It is None for the sample, which needs no download.
    """
    at_hand: Callable[[], bool] | None = None
    """Says whether the source is ready. It is None if users must bring their own."""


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
