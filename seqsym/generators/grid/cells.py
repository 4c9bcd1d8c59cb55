"""A grid source has one picture for each combination of its factors.

A file's pictures are unpacked once into raw files in the cache, and are memory-mapped from there.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, PARTIAL, atomic_write, check_disk, write_file
from seqsym.generators.sequences import Device
from seqsym.sources.source import Integers, Part, Pixels, SourceInfo

GPU_SHARE = 0.25
"""The pictures of one class may take this share of a GPU's free memory. The rest is the model's."""


@dataclass(frozen=True)
class Cells:
    """The cells say which row of a source's file holds each combination of factors."""

    values: dict[str, Integers]
    """This maps each factor's name to its values, which are sorted."""
    rows: Integers
    """This array of row numbers has an axis for each factor."""

    @classmethod
    def arrange(
        cls, columns: Mapping[str, Integers], sizes: Mapping[str, int], origin: Path
    ) -> "Cells":
        """Place each row in the grid by its factors, and refuse a grid with missing or doubled
        cells.

        A factor that `sizes` lists must take that many values, counted from 0.
        """
        values = {
            name: np.arange(sizes[name]) if name in sizes else np.unique(column)
            for name, column in columns.items()
        }
        shape = tuple(map(len, values.values()))
        for name, column in columns.items():
            if len(strays := np.setdiff1d(column, values[name])):
                raise SeqsymError(f"{origin} has {name} {strays[0]}, which is off the grid.")
        cells = _cell_numbers(values, columns)
        found, counts = np.unique(cells, return_counts=True)
        if len(found) == len(cells) == math.prod(shape):
            return cls(values, cells.argsort().reshape(shape))

        def described(cell: int | np.integer) -> str:
            place = zip(values.items(), np.unravel_index(cell, shape), strict=True)
            return ", ".join(f"{name} {options[n]}" for (name, options), n in place)

        faults = []
        if len(doubled := found[counts > 1]):
            faults.append(f"{len(doubled):,} doubled, such as ({described(doubled[0])})")
        if missing := math.prod(shape) - len(found):
            first = np.count_nonzero(found == np.arange(len(found)))
            faults.append(f"{missing:,} missing, such as ({described(first)})")
        raise SeqsymError(
            f"{origin} does not fill its grid of factors. Of its cells it has "
            f"{', and '.join(faults)}. Use the files as published."
        )

    def row(self, factors: Mapping[str, Integers]) -> Integers:
        """Return the row that holds each of these combinations of factors."""
        return self.rows.ravel()[_cell_numbers(self.values, factors)]

    def column(self, name: str) -> Integers:
        """Return one factor's value in each row of the file."""
        shape = [-1 if other == name else 1 for other in self.values]
        column = np.empty(self.rows.size, np.int64)
        column[self.rows] = self.values[name].reshape(shape)
        return column


def _cell_numbers(values: Mapping[str, Integers], factors: Mapping[str, Integers]) -> Integers:
    place = [np.searchsorted(options, factors[name]) for name, options in values.items()]
    return np.ravel_multi_index(place, tuple(map(len, values.values())))


@dataclass(frozen=True)
class Grid(ABC):
    """The pictures of one part of a source."""

    cells: Cells
    label: str
    """The factor whose value is an object's class."""
    frame_shape: tuple[int, int, int]

    @abstractmethod
    def prepare(self, labels: Collection[int]) -> str:
        """Make the pictures of these classes ready, and return the whole grid's content hash."""

    @abstractmethod
    def pictures(self, rows: Integers, device: Device) -> Tensor:
        """Return these rows' pictures as uint8, … × H × W × C."""


@dataclass(frozen=True)
class StoredGrid(Grid):
    """A grid that is read from a file.

    The cache has a raw file for each class that was asked for, with its pictures in the order of
    the source.
    """

    origin: Path
    read: Callable[[Path], Iterator[Pixels]]
    """This function yields all the pictures in `origin`, in slabs of many pictures each."""
    folder: Path

    @cached_property
    def classes(self) -> Integers:
        """Return the class of each row."""
        return self.cells.column(self.label)

    @cached_property
    def places(self) -> Integers:
        """Return each row's place among the pictures of its class."""
        return self.classes.argsort(kind="stable").argsort() % self._per_class

    @property
    def _per_class(self) -> int:
        return self.cells.rows.size // len(self.cells.values[self.label])

    @property
    def _class_bytes(self) -> int:
        return self._per_class * math.prod(self.frame_shape)

    def file(self, label: int) -> Path:
        return self.folder / f"{self.label}-{label}.uint8"

    def prepare(self, labels: Collection[int]) -> str:
        if absent := set(labels) - set(self.cells.values[self.label].tolist()):
            raise SeqsymError(f"{self.origin} has no {self.label} {min(absent)}. Choose another.")
        receipt = self.folder / "sha256"
        if self._lacking(labels) or not receipt.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / LOCK):
                for leftover in self.folder.glob(f".*{PARTIAL}"):
                    leftover.unlink()
                # Another process may have unpacked them while we waited for the lock.
                if (lacking := self._lacking(labels)) or not receipt.exists():
                    write_file(receipt, self._convert(lacking))
        return receipt.read_text(encoding="ascii")

    def pictures(self, rows: Integers, device: Device) -> Tensor:
        device = torch.device(device)
        classes, places = self.classes[rows.ravel()], self.places[rows.ravel()]
        frames = torch.empty((rows.size, *self.frame_shape), dtype=torch.uint8, device=device)
        for label in np.unique(classes).tolist():
            held = _pictures(self.file(label), device).view(-1, *self.frame_shape)
            chosen = np.flatnonzero(classes == label)
            found = held.index_select(0, torch.as_tensor(places[chosen], device=held.device))
            if len(chosen) == rows.size:
                frames = found.to(device)
            else:
                frames.index_copy_(0, torch.as_tensor(chosen, device=device), found.to(device))
        return frames.unflatten(0, rows.shape)

    def _lacking(self, labels: Collection[int]) -> list[int]:
        def is_complete(path: Path) -> bool:
            return path.is_file() and path.stat().st_size == self._class_bytes

        return sorted(label for label in set(labels) if not is_complete(self.file(label)))

    def _convert(self, labels: list[int]) -> str:
        """Read the source once, write these classes' raw files, and return the content hash."""
        needed, cure = len(labels) * self._class_bytes, "Make room, or set SEQSYM_CACHE elsewhere."
        check_disk(self.folder, needed, f"The pictures of {self.origin.name}", cure)
        notice(f"Unpacking {self.origin.name}, once: {needed / 1e6:,.0f} MB into {self.folder}")
        digest, done = hashlib.sha256(), 0
        for name in self.cells.values:
            digest.update(self.cells.column(name).astype(np.uint8).data)
        with ExitStack() as stack:
            bar = stack.enter_context(progress(self.origin.name, len(self.classes)))
            files = {label: stack.enter_context(atomic_write(self.file(label))) for label in labels}
            for slab in self.read(self.origin):
                digest.update(slab.data)
                for label, file in files.items():
                    file.write(slab[self.classes[done : done + len(slab)] == label].data)
                done += len(slab)
                bar.advance(len(slab))
        return digest.hexdigest()


@dataclass(frozen=True)
class Grids:
    info: SourceInfo
    parts: dict[Part, Grid]


@cache
def _pictures(path: Path, device: torch.device) -> Tensor:
    """Return the pictures in one class's raw file, as a flat tensor, on a GPU if they fit there.

    They are cached here and not on a generator, so that all splits share one copy and a pickled
    generator carries none.
    """
    mapped = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)
    fits = device.type == "cuda" and len(mapped) <= GPU_SHARE * torch.cuda.mem_get_info(device)[0]
    return mapped.to(device) if fits else mapped
