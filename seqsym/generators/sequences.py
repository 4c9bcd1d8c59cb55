"""One split of one dataset, as a function from indices to sequences."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor
from torch.utils.data import Dataset

from seqsym.errors import SeqsymError
from seqsym.generators.draws import Draws
from seqsym.generators.recipe import Recipe, Split
from seqsym.sources.source import Integers, SourceInfo

Device = torch.device | str
Indices = Iterable[int] | Tensor
MOTION = ("start", "velocity", "acceleration")


class Flaw(BaseModel, frozen=True):
    """What was wrong with one of a source's models, as the manifest lists it."""

    model: str
    reason: str
    replacement: str | None = None
    """The model that was rendered in its place; None if it was rendered as it is."""

    def __str__(self) -> str:
        outcome = f"replaced by {self.replacement}" if self.replacement else "rendered without it"
        return f"Model {self.model}: {self.reason.removesuffix('.')}; {outcome}."


class Batch(NamedTuple):
    """Sequences with their labels. For a single sequence, every tensor lacks the first axis."""

    frames: Tensor
    """uint8, B × T × H × W × C."""
    index: Tensor  # type: ignore[assignment]  # the label's name hides tuple.index
    """Each sequence's place in its split."""
    label: Tensor
    """The class of its object."""
    object: Tensor | Sequence[str]
    """A row of the source, or for ShapeNet a model's id."""
    start: dict[str, Tensor]
    """Each factor's value in the first frame, by the factor's name."""
    velocity: dict[str, Tensor]
    """What each factor gains with every frame."""
    acceleration: dict[str, Tensor]
    """What each velocity gains with every frame."""

    @classmethod
    def from_labels(cls, frames: Tensor, labels: Sequence[dict[str, Any]]) -> "Batch":
        return cls(frames, **_columns(labels))

    def labels(self) -> list[dict[str, Any]]:
        """Each sequence's labels as plain values, the way shards hold them."""
        return _rows({name: getattr(self, name) for name in self._fields[1:]}, len(self.index))

    def take(self, rows: int | list[int]) -> "Batch":
        """One sequence, or a batch of several."""
        return Batch._make(_take(field, rows) for field in self)


def _take(column: Any, rows: int | list[int]) -> Any:
    if isinstance(column, dict):
        return {name: _take(values, rows) for name, values in column.items()}
    if isinstance(column, Tensor) or isinstance(rows, int):
        return column[rows]
    return [column[row] for row in rows]


def _rows(column: Any, count: int) -> list[Any]:
    if isinstance(column, dict):
        rows = zip(*(_rows(values, count) for values in column.values()), range(count), strict=True)
        return [dict(zip(column, row, strict=False)) for row in rows]
    return column.tolist() if isinstance(column, Tensor) else list(column)


def _columns(rows: Sequence[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {name: _columns([row[name] for row in rows]) for name in rows[0]}
    return list(rows) if isinstance(rows[0], str) else torch.from_numpy(np.array(rows))


def as_floats(frames: Tensor) -> Tensor:
    """uint8 … × H × W × C frames as methods take them: floats in 0…1, … × C × H × W."""
    return frames.movedim(-1, -3).contiguous().float().div_(255)


def index_array(indices: Indices) -> Integers:
    array = np.asarray(indices.cpu() if isinstance(indices, Tensor) else list(indices))
    whole = not array.size or (array.dtype.kind in "iu" and 0 <= array.min() <= array.max() < 2**63)
    if array.ndim != 1 or not whole:
        raise SeqsymError("Indices must be a flat list of whole numbers from 0 up.")
    return array.astype(np.int64)


class Sequences(Dataset[Batch], ABC):
    """Sequences by index, whether rendered on demand or read from shards."""

    split: Split
    count: int
    length: int
    frame_shape: tuple[int, int, int]
    """Height, width, channels."""
    recipe: Recipe
    sources: Mapping[str, SourceInfo]
    seed: int
    bounded = False
    """Whether a generator refuses the indices past its `count`."""
    chunk_bytes = 1 << 22

    @abstractmethod
    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        """The sequences at any indices, in that order, with their frames on `device`."""

    def take_flaws(self) -> set[Flaw]:
        """What has been found wrong with the source's objects since the last call."""
        return set()

    def chunks(self, count: int | None = None) -> Iterator[range]:
        """The first `count` indices, by default all, in runs of a few megabytes of frames."""
        count = self.count if count is None else count
        size = max(1, self.chunk_bytes // (self.length * int(np.prod(self.frame_shape))))
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int | slice) -> Batch:
        if isinstance(index, slice):
            return self.batch(range(self.count)[index])
        return self.batch([index + self.count if index < 0 else index]).take(0)

    def __getitems__(self, indices: list[int]) -> list[Batch]:
        """Lets a DataLoader fetch a whole batch in one call."""
        batch = self.batch(indices)
        return [batch.take(row) for row in range(len(indices))]

    def __iter__(self) -> Iterator[Batch]:
        for chunk in self.chunks():
            yield from self.__getitems__(list(chunk))


@dataclass(frozen=True)
class Factors:
    """All that a renderer needs, in whole grid steps, with a row for each sequence."""

    object: Integers
    label: Integers
    start: dict[str, Integers]
    velocity: dict[str, Integers]
    acceleration: dict[str, Integers]
    scenery: Integers | None = None
    """A number for what else is drawn for a sequence, and stays still."""

    def states(self, name: str, length: int) -> Integers:
        """B × T values of one factor. Accelerations are even, so the halving is exact."""
        t = np.arange(length)
        start, velocity, acceleration = (getattr(self, kind)[name][:, None] for kind in MOTION)
        return start + velocity * t + acceleration // 2 * t**2

    def rows(self, chosen: Any) -> "Factors":
        """The sequences at a slice, a mask or some row numbers."""
        motion = ({k: v[chosen] for k, v in getattr(self, kind).items()} for kind in MOTION)
        scenery = None if self.scenery is None else self.scenery[chosen]
        return Factors(
            self.object[chosen],
            self.label[chosen],
            next(motion),
            next(motion),
            next(motion),
            scenery,
        )

    def moving(self, velocity: Mapping[str, Integers]) -> "Factors":
        """The same objects and starts at a constant velocity, which is zero where none is given."""
        still = {name: np.zeros_like(steps) for name, steps in self.velocity.items()}
        return replace(self, velocity=still | dict(velocity), acceleration=still)


class Related(NamedTuple):
    """Sequences that the group laws relate. Each row is one object, with its own g and h."""

    g: Factors
    h: Factors
    product: Factors
    """Moves by g·h: first h, then g."""
    inverse: Factors
    """Moves by g⁻¹."""
    later: Factors
    """Moves by g, from another place on the object's orbit."""
    stranger: Factors
    """Another object that moves by g."""


class Generator(Sequences):
    """Sequences made in two steps: draw the factors, then render them.

    `count` only says where the split ends by convention; every index from 0 up has a sequence.
    """

    units: Mapping[str, float]
    """What one grid step of each factor is in the labels."""
    made_to_order = True
    """Whether `render` takes any motion, and not only those that `draw` gives."""

    def __init__(self, split: Split, seed: int, length: int, count: int) -> None:
        self.split, self.seed, self.length, self.count = split, seed, length, count

    @abstractmethod
    def draw(self, indices: Integers) -> Factors:
        """The factors of these sequences, from `draws` alone."""

    @abstractmethod
    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        """uint8, B × T × H × W × C."""

    def can_render(self, factors: Factors) -> NDArray[np.bool_]:
        """Which sequences stay among the states that have a picture."""
        return np.ones(len(factors.object), bool)

    def related(self, count: int) -> Related:
        """Up to `count` rows, for motions that add. No product is faster than a drawn motion."""
        first, second, third = (self.draw(np.arange(n, 600 * count, 3)) for n in range(3))
        g, h = first.velocity, second.velocity
        product = {name: g[name] + h[name] for name in g}
        elsewhere = first.start | {name: second.start[name] for name in g if g[name].any()}
        related = Related(
            g=first.moving(g),
            h=first.moving(h),
            product=first.moving(product),
            inverse=first.moving({name: -steps for name, steps in g.items()}),
            later=replace(first, start=elsewhere).moving(g),
            stranger=third.moving(g),
        )
        in_range = [np.abs(product[name]) <= np.abs(g[name]).max() for name in g]
        usable = np.flatnonzero(np.all([*in_range, *map(self.can_render, related)], axis=0))
        return Related(*(factors.rows(usable[:count]) for factors in related))

    def from_frame(self, factors: Factors, frame: int) -> Factors:
        """The same sequences, starting at a later frame of theirs."""
        start = {name: factors.states(name, frame + 1)[:, -1] for name in factors.velocity}
        velocity = {n: v + factors.acceleration[n] * frame for n, v in factors.velocity.items()}
        return replace(factors, start=factors.start | start, velocity=velocity)

    def velocities(self, draws: Draws, name: str, low: int, high: int) -> Integers:
        """From `low` to `high`; or, in `unseen-speed`, 1 to 1.5 times as fast, of either sign."""
        if self.split.unseen != "speed":
            return draws.between(name, low, high)
        top = max(abs(low), abs(high))
        return draws.between(name, top, top * 3 // 2) * (
            2 * draws.between(f"{name}.sign", 0, 1) - 1
        )

    def draws(self, indices: Integers) -> tuple[Draws, Draws]:
        """Random numbers for what is a sequence's own, and for the motion that a pair shares."""
        shared = indices // 2 if self.split.paired else indices
        return Draws(self.seed, self.split.name, indices), Draws(self.seed, self.split.name, shared)

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        index = index_array(indices)
        if self.bounded and (index >= self.count).any():
            raise IndexError(
                f"The budget is {self.count:,} sequences, so there is no {index.max():,}"
            )
        factors = self.draw(index)
        return self.labelled(self.render(factors, device), index, factors)

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        motion = (
            {
                name: torch.from_numpy(steps * self.units[name])
                for name, steps in getattr(factors, kind).items()
            }
            for kind in MOTION
        )
        identity = map(torch.from_numpy, (index, factors.label, factors.object))
        return Batch._make([frames, *identity, *motion])
