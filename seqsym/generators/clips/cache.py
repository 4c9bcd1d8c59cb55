"""The cache keeps one entry for each source and way of reading it, so that it is decoded once.

An entry is a folder with an index and some files. The files are named by their hashes, so an entry
can be renewed while another process reads it, and damage shows.
"""

import json
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.files import LOCK, cache_dir, file_hash, json_hash, locked
from seqsym.sources.local import remembered_hash

FORMAT = 3
"""Rises whenever a source is read differently, so that its entry is written anew."""
INDEX = "index.npz"

Index = dict[str, Any]
Writer = Callable[[Path], Index]
"""A writer puts an entry's files into the folder that it is given, and returns their index."""


@dataclass(frozen=True)
class Entry:
    folder: Path
    index: Index
    hashes: dict[str, str]
    """The files' SHA-256 hashes, by the names that the writer gave them."""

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
    folder, stamp = cache_dir() / "clips" / json_hash(key)[:16], json_hash([FORMAT, state])
    try:
        if entry := _intact(folder, stamp):
            return entry
        with locked(folder, wait=True):  # Another process may write the entry while this one waits.
            return _intact(folder, stamp) or _renewed(folder, stamp, write)
    except OSError as error:
        raise SeqsymError(
            f"The clips cannot be read into the cache {cache_dir()}: {error}. Mend that, or set "
            "SEQSYM_CACHE to a folder that can be written and has room."
        ) from None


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
    work = folder / ".unfinished"
    shutil.rmtree(work, ignore_errors=True)  # A killed process may have left it.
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
