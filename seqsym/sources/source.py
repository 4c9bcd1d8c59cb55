"""What every source has: two parts, and an identity that rests on its decoded content."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from seqsym.errors import SeqsymError

Part = Literal["train", "test"]
PARTS: tuple[Part, Part] = ("train", "test")
Pixels = NDArray[np.uint8]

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


class Unavailable(SeqsymError):
    """A standard source is not in the cache and cannot be downloaded."""


def content_hash(*arrays: Pixels) -> str:
    """SHA-256 of each array's shape, as `2x3:`, and then its bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{'x'.join(map(str, array.shape))}:".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def existing(location: str | Path, what: str) -> Path:
    path = Path(location).expanduser()
    if not path.exists():
        raise SeqsymError(f"There is no {path}. Give the path of {what}, or '{SAMPLE}'.")
    return path


def packaged_file(package: str, relative: str) -> Path:
    """A data file of an installed package, found without the cost of importing it."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / relative if spec and spec.origin else None
    if path is None or not path.is_file():
        raise SeqsymError(
            f"The sample needs {relative} from the package {package}. Install seqsym again."
        )
    return path
