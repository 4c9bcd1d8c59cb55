"""The cache keeps one entry for each source and way of reading it, so that it is decoded once.

An entry is a folder with an index and some files. The files are named by their hashes, so an entry
can be renewed while another process reads it, and damage shows.
"""

import atexit
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, Busy, cache_dir, file_hash, json_hash, locked
from seqsym.sources.local import remembered_hash

FORMAT = 2
"""This number rises whenever a source is read differently, so that older entries are not used."""
INDEX = "index.npz"
UNFINISHED = ".unfinished"

Index = dict[str, Any]
Writer = Callable[[Path], Index]
"""A writer puts an entry's files into the folder that it is given, and returns their index."""


@dataclass(frozen=True)
class Entry:
    folder: Path
    index: Index
    hashes: dict[str, str]
    """These are the files' SHA-256 hashes, by the names that the writer gave them."""

    def path(self, name: str) -> Path:
        return self.folder / f"{self.hashes[name][:16]}-{name}"


class Mapped:
    """An array in a file is mapped into memory. It is pickled as its path, without its values."""

    def __init__(self, path: Path, dtype: type, row_shape: tuple[int, ...]) -> None:
        self.path, self.dtype, self.row_shape = path, dtype, row_shape

    @cached_property
    def rows(self) -> NDArray[Any]:
        try:
            return np.memmap(self.path, self.dtype, "r").reshape(-1, *self.row_shape)
        except FileNotFoundError:
            raise SeqsymError(
                "The clips' source was changed, or the cache was emptied, while they were in use. "
                "Run the command again."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Mapped, (self.path, self.dtype, self.row_shape)


def cached(key: Any, state: Any, write: Writer) -> Entry:
    """Give the entry of `key`. It is written anew if it is damaged, or is of another `state`."""
    name, stamp = json_hash([FORMAT, key])[:16], json_hash(state)
    try:
        return _entry(cache_dir() / "clips" / name, stamp, write)
    except OSError as error:
        notice(
            f"Warning: the cache {cache_dir()} cannot be written ({error.strerror}), so the clips "
            "are kept in a temporary folder, for this run only. Set SEQSYM_CACHE to another folder."
        )
    try:
        return _entry(_temporary_cache() / name, stamp, write)
    except OSError as error:
        raise SeqsymError(
            f"The resized clips can be written neither to the cache nor to a temporary folder "
            f"({error.strerror}). Set SEQSYM_CACHE to a folder that has room."
        ) from None


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="seqsym-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _entry(folder: Path, stamp: str, write: Writer) -> Entry:
    _clear_unfinished(folder.parent)
    if entry := _intact(folder, stamp):
        return entry
    with locked(folder, wait=True):  # Another process may write the entry while this one waits.
        return _intact(folder, stamp) or _renewed(folder, stamp, write)


def _intact(folder: Path, stamp: str) -> Entry | None:
    errors = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile)
    with suppress(*errors), (folder / INDEX).open("rb") as file:
        index = dict(np.load(file, allow_pickle=False))
        entry = Entry(folder, index, json.loads(str(index["hashes"])))
        if index["stamp"] == stamp and all(
            remembered_hash(entry.path(name)) == sha256 for name, sha256 in entry.hashes.items()
        ):
            return entry
    return None


def _renewed(folder: Path, stamp: str, write: Writer) -> Entry:
    """Write an entry in place of the one that the folder holds. The caller has the lock."""
    work = folder / UNFINISHED
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    try:
        index = {name: np.asarray(values) for name, values in write(work).items()}
        entry = Entry(folder, index, {file.name: file_hash(file) for file in work.iterdir()})
        kept = {name: entry.path(name) for name in entry.hashes} | {INDEX: folder / INDEX}
        stored: Index = index | {"stamp": stamp, "hashes": json.dumps(entry.hashes)}
        np.savez(work / INDEX, **stored)
        for old in set(folder.iterdir()) - {*kept.values(), work, folder / LOCK}:
            with suppress(OSError):  # Windows keeps a file that another process has mapped.
                old.unlink()
        for name, path in kept.items():
            (work / name).replace(path)
        return entry
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _clear_unfinished(entries: Path) -> None:
    """Remove what killed processes left in any entry. A living writer holds its entry's lock."""
    for work in entries.glob(f"*/{UNFINISHED}"):
        with suppress(Busy, OSError), locked(work.parent):
            shutil.rmtree(work)
