"""This module says where seqsym's own files are, and it writes, locks and hashes files."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
from filelock import FileLock, Timeout

from seqsym.errors import SeqsymError

_IN_WHEEL = Path(__file__).parent / "_content"

INSTALLED = _IN_WHEEL.is_dir()
ROOT = _IN_WHEEL if INSTALLED else Path(__file__).parent.parent
RECIPES = ROOT / "generators"
PRESETS = ROOT / "baselines"
LEADERBOARD = ROOT / "leaderboard"


PARTIAL = ".partial"
LOCK = ".lock"
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


class Busy(SeqsymError):
    """Another process holds the lock of the folder that is this error's argument."""

    def __str__(self) -> str:
        folder = self.args[0]
        return (
            f"Another seqsym process is writing to {folder}. Wait for it, or choose another --out."
        )


def cache_dir() -> Path:
    chosen = os.environ.get("SEQSYM_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("seqsym")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing that takes the name `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            # The error for a full disk names no file, so we name the one that the user knows.
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with atomic_write(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Hold the folder's lock, which the system releases however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise Busy(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock `folder` against other writers, and clear what an earlier one left half written."""
    with locked(folder):
        remove_partial_files(folder)
        yield


def remove_partial_files(folder: Path) -> None:
    """Delete the files that a killed writer left half done. No other writer may be at work."""
    for leftover in folder.rglob(f".*{PARTIAL}"):
        leftover.unlink()


def check_disk(folder: Path, needed: int, what: str, cure: str) -> None:
    """Refuse work whose files would not fit on the disk of `folder`, which need not exist."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if needed > (free := shutil.disk_usage(nearest).free):
        raise SeqsymError(
            f"{what} need {needed / 1e9:.2f} GB, and {folder} has {free / 1e9:.2f} GB free. {cure}"
        )


def is_busy(folder: Path) -> bool:
    """Return whether some process holds the folder's lock."""
    if not (folder / LOCK).exists():
        return False
    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # The folder is read-only, so we take it that nothing is writing to it.
        return False


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def canonical_json(value: Any) -> bytes:
    """Return the one spelling of a JSON value that we hash, with sorted keys and no spaces."""
    return _CANONICAL.encode(value).encode()


def content_key(record: dict[str, Any]) -> str:
    """Return a hash of a record that stays the same when its format gains an empty field."""
    return json_hash({key: value for key, value in record.items() if value})


def json_hash(value: Any) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()
