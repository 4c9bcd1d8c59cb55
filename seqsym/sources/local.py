"""Finds and opens the files that a user already has, and tells what they are."""

import contextlib
import errno
import gzip
import hashlib
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import torch

from seqsym.errors import SeqsymError
from seqsym.files import cache_dir, json_hash, write_file
from seqsym.sources.source import SAMPLE

SEARCH_DEPTH = 4
REMEMBER_BYTES = 16 << 20
"""The cache keeps the hashes of files from this size up. Smaller files are quick to hash again."""

_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer, which `git lfs pull` would replace",
    b"<": "it is a web page",
}
_OTHER_FORMS = {
    b"MATLAB": "a real MATLAB file",
    b"PK\x03\x04": "a zip archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"BZh": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x1f\x8b": "packed with gzip",
    b"PAR1": "a Parquet table",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x80": "a Python pickle",
}


class Damaged(ValueError):
    """A file differs from what was published, so another download may mend it."""


def raise_if_system_error(error: Exception, file: object) -> None:
    """Pass on an error that says nothing of a file's content, such as a full disk or no memory.

    Decoders raise OSError for damage too. Those have no errno, or EINVAL from a seek to a wrong
    offset. A file that is not there is a broken link.
    """
    if isinstance(error, MemoryError):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), str(file)) from None
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.ENOENT):
        error.filename = error.filename or str(file)
        raise error


def files_under(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    """Yield the visible files in a folder and its subfolders, down to `depth` levels."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and depth > 1:
            yield from files_under(entry, depth - 1)


def impostor(head: bytes) -> str | None:
    """Tell from a file's first bytes whether a web page or a pointer was saved in place of data."""
    return next((what for start, what in _IMPOSTORS.items() if head.startswith(start)), None)


def unusable(path: Path, head: bytes, reason: str, damaged: bool, ours: bytes = b"") -> SeqsymError:
    """Make the error for a file that its reader cannot take.

    `head` holds the file's first bytes, and `ours` holds those of the format that the reader wants.
    """
    form = next((form for start, form in _OTHER_FORMS.items() if head.startswith(start)), None)
    form = "a tar archive" if head[257:262] == b"ustar" else form
    if form and not (ours and head.startswith(ours)):
        cure = "Unpack it, or give the files as they were published."
        return SeqsymError(f"Cannot use {path}: it is {form}, which is not read here. {cure}")
    cure = "Download it again." if damaged or impostor(head) else "Give the files as published."
    return SeqsymError(f"Cannot use {path}: {impostor(head) or reason}. {cure}")


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextlib.contextmanager
def unpacked(path: Path, magic: bytes = b"") -> Iterator[BufferedIOBase]:
    """Open a file, whether or not it is gzipped.

    If the caller raises EOFError while it reads, or ValueError with a reason, the user gets an
    error that names the file and the cure.
    """
    head, damaged = b"", True
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            head = file.read(512)
            file.seek(0)
            yield file
            return
    except EOFError:
        reason = "it is cut off"
    except (gzip.BadGzipFile, zlib.error):
        reason = "its gzip data is corrupt"
    except ValueError as error:
        reason, damaged = str(error), isinstance(error, Damaged)
    raise unusable(path, head, reason, damaged, magic)


def stamp(path: Path) -> list[Any]:
    """A file's stamp is its real path, size and times. It changes whenever the file is touched."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def remembered_hash(path: Path, algorithm: str = "sha256", unpack: bool = False) -> str:
    """Hash a file. The cache keeps a large file's hash for as long as the file is untouched."""
    note = cache_dir() / "hashes" / json_hash([*stamp(path), algorithm, unpack])
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if remembered := note.read_text(encoding="ascii"):
            return remembered
    with unpacked(path) if unpack else path.open("rb") as file:
        digest = hashlib.new(algorithm, usedforsecurity=False)
        while piece := file.read(1 << 20):
            digest.update(piece)
        if file.tell() >= REMEMBER_BYTES:
            with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
                write_file(note, digest.hexdigest())
    return digest.hexdigest()


def load_tensors(path: Path) -> Any:
    """Load a file that others saved with torch. Only tensors are loaded, so nothing in it is run.

    The result is None if the file is damaged or holds other objects. Where its format allows, the
    file is mapped into memory and not read.
    """
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.PickleError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise_if_system_error(error, path)
        return None


def existing(location: str | Path, what: str) -> Path:
    path = Path(location).expanduser()
    if not path.exists():
        raise SeqsymError(f"There is no {path}. Give the path of {what}, or '{SAMPLE}'.")
    return path


def packaged_file(package: str, relative: str) -> Path:
    """Find a data file of an installed package, without the cost of importing the package."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / relative if spec and spec.origin else None
    if path is None or not path.is_file():
        raise SeqsymError(
            f"The sample needs {relative} from the package {package}. Install seqsym again."
        )
    return path
