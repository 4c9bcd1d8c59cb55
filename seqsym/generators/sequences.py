"""These classes present one split of one dataset as a function from indices to sequences."""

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
from seqsym.files import canonical_json
from seqsym.generators.draws import Draws
from seqsym.generators.recipe import Recipe, Split
from seqsym.sources.source import Integers, SourceInfo

Device = torch.device | str
Indices = Iterable[int] | Tensor
MOTION = ("start", "velocity", "acceleration")


class Flaw(BaseModel, frozen=True):
    """A flaw says what was wrong with one of a source's 3D models. The manifest lists the flaws."""

    model: str
    reason: str
    replacement: str | None = None
    """This model was rendered in place of the flawed one. None means that it was not replaced."""

    def __str__(self) -> str:
        outcome = f"replaced by {self.replacement}" if self.replacement else "rendered without it"
        return f"Model {self.model}: {self.reason.removesuffix('.')}; {outcome}."


class Batch(NamedTuple):
    """A batch holds sequences with their labels.

    For a single sequence, every tensor lacks the first axis.
    """

    frames: Tensor
    """The frames are uint8, of the shape B × T × H × W × C."""
    index: Tensor  # type: ignore[assignment]  # The field hides tuple.index.
    """This is each sequence's place in its split."""
    label: Tensor
    """This is the class of each sequence's object."""
    object: Tensor | Sequence[str]
    """This is each object's row in the source or, for ShapeNet, its model's id."""
    start: dict[str, Tensor]
    """This maps each factor's name to its value in the first frame."""
    velocity: dict[str, Tensor]
    """Each factor gains this much from one frame to the next."""
    acceleration: dict[str, Tensor]
    """Each velocity gains this much from one frame to the next."""

    @classmethod
    def from_labels(cls, frames: Tensor, labels: Sequence[dict[str, Any]]) -> "Batch":
        return cls(frames, **_columns(labels))

    def labels(self) -> list[dict[str, Any]]:
        """Return each sequence's labels as plain Python values, in the form that shards hold."""
        return _rows(_label_columns(self), len(self.index))

    def labels_as_json(self) -> list[bytes]:
        """Return the canonical JSON of each of the `labels()`, faster than encoding them would."""
        return _json_rows(_label_columns(self), len(self.index))

    def take(self, rows: int | list[int]) -> "Batch":
        """Return the sequence in one row, or a batch of the sequences in a list of rows."""
        return Batch._make(_take(field, rows) for field in self)


def _label_columns(batch: Batch) -> dict[str, Any]:
    return {name: getattr(batch, name) for name in batch._fields[1:]}


def _take(column: Any, rows: int | list[int]) -> Any:
    if isinstance(column, dict):
        return {name: _take(values, rows) for name, values in column.items()}
    if isinstance(column, Tensor) or isinstance(rows, int):
        return column[rows]
    return [column[row] for row in rows]


def _rows(column: Any, count: int) -> list[Any]:
    """Turn a tensor, a list or a nested dict of them into a list of `count` plain values."""
    if isinstance(column, dict):
        if not column:
            return [{} for _ in range(count)]
        rows = zip(*(_rows(values, count) for values in column.values()), strict=True)
        return [dict(zip(column, row, strict=True)) for row in rows]
    return column.tolist() if isinstance(column, Tensor) else list(column)


def _json_rows(column: Any, count: int) -> list[bytes]:
    """Return the canonical JSON of each of `_rows`, by encoding a whole column at a time."""
    if isinstance(column, dict) and column:
        names = sorted(column)
        keys = (canonical_json(name).replace(b"%", b"%%") for name in names)
        template = b"{" + b",".join(key + b":%b" for key in keys) + b"}"
        rows = zip(*(_json_rows(column[name], count) for name in names), strict=True)
        return [template % row for row in rows]
    if isinstance(column, Tensor) and column.ndim == 1 and count:
        return canonical_json(column.tolist())[1:-1].split(b",")  # No number has a comma in it.
    return [canonical_json(row) for row in _rows(column, count)]


def _columns(rows: Sequence[Any]) -> Any:
    """Gather the plain values of many sequences into tensors, which undoes `_rows`."""
    if isinstance(rows[0], dict):
        return {name: _columns([row[name] for row in rows]) for name in rows[0]}
    return list(rows) if isinstance(rows[0], str) else torch.from_numpy(np.array(rows))


def as_floats(frames: Tensor) -> Tensor:
    """Convert uint8 frames, … × H × W × C, to what methods take: floats in 0…1, … × C × H × W."""
    return frames.movedim(-1, -3).contiguous().float().div_(255)


def index_array(indices: Indices) -> Integers:
    array = np.asarray(indices.cpu() if isinstance(indices, Tensor) else list(indices))
    whole = not array.size or (array.dtype.kind in "iu" and 0 <= array.min() <= array.max() < 2**63)
    if array.ndim != 1 or not whole:
        raise SeqsymError("Indices must be a flat list of whole numbers from 0 up.")
    return array.astype(np.int64)


class Sequences(Dataset[Batch], ABC):
    """A split gives its sequences by index, whether it renders them or reads them from shards."""

    split: Split
    count: int
    length: int
    frame_shape: tuple[int, int, int]
    """A frame has this height, width and number of channels."""
    recipe: Recipe
    sources: Mapping[str, SourceInfo]
    seed: int
    bounded = False
    """If this is true, a generator refuses the indices from its `count` on."""
    chunk_bytes = 1 << 22

    @abstractmethod
    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        """Return the sequences at any indices, in that order, with their frames on `device`."""

    def motions(self) -> Integers | None:
        """Number the sequences' motions, if several pairs may share one."""
        return None

    def take_flaws(self) -> set[Flaw]:
        """Return the flaws that were found in the source's objects since the last call."""
        return set()

    def chunks(self, count: int | None = None) -> Iterator[range]:
        """Cut the first `count` indices, by default all, into chunks of a few megabytes."""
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
        """Return several single sequences, so that a DataLoader fetches a batch in one call."""
        batch = self.batch(indices)
        return [batch.take(row) for row in range(len(indices))]

    def __iter__(self) -> Iterator[Batch]:
        for chunk in self.chunks():
            yield from self.__getitems__(list(chunk))


@dataclass(frozen=True)
class Factors:
    """The factors are all that a renderer needs to know about some sequences.

    Each array has a row for each sequence, and motions are in whole grid steps.
    """

    object: Integers
    label: Integers
    start: dict[str, Integers]
    velocity: dict[str, Integers]
    acceleration: dict[str, Integers]
    scenery: Integers | None = None
    """This number seeds whatever else is drawn for a sequence and stays still, such as a
    background.
    """

    def states(self, name: str, length: int) -> Integers:
        """Return one factor's value in every frame, as B × T.

        Accelerations are even numbers, so halving them is exact.
        """
        t = np.arange(length)
        start, velocity, acceleration = (getattr(self, kind)[name][:, None] for kind in MOTION)
        return start + velocity * t + acceleration // 2 * t**2

    def rows(self, chosen: Any) -> "Factors":
        """Return the factors of the sequences that a slice, a mask or some row numbers choose."""

        def of_chosen(values: dict[str, Integers]) -> dict[str, Integers]:
            return {name: steps[chosen] for name, steps in values.items()}

        scenery = None if self.scenery is None else self.scenery[chosen]
        return Factors(
            self.object[chosen],
            self.label[chosen],
            of_chosen(self.start),
            of_chosen(self.velocity),
            of_chosen(self.acceleration),
            scenery,
        )

    def moving(self, velocity: Mapping[str, Integers]) -> "Factors":
        """Return the same objects and starts, moving at a constant velocity.

        A factor that `velocity` does not name stays still.
        """
        still = {name: np.zeros_like(steps) for name, steps in self.velocity.items()}
        return replace(self, velocity=still | dict(velocity), acceleration=still)


class Related(NamedTuple):
    """The group laws are tested on these sequences.

    Each row is one object, with two transformations g and h of its own.
    """

    g: Factors
    h: Factors
    product: Factors
    """These sequences move by g·h, which applies first h and then g."""
    inverse: Factors
    """These sequences move by g⁻¹."""
    later: Factors
    """These sequences move by g, but start from another place on the object's orbit."""
    stranger: Factors
    """These sequences show another object that moves by g."""


class Generator(Sequences):
    """A generator makes sequences in two steps: it draws their factors, and then renders them.

    `count` only says where the split ends by convention; every index from 0 up has a sequence.
    """

    units: Mapping[str, float]
    """This maps each factor's name to the size of one grid step, in the units of the labels."""
    made_to_order = True
    """If this is true, `render` takes any motion, and not only those that `draw` gives."""

    def __init__(self, split: Split, seed: int, length: int, count: int) -> None:
        self.split, self.seed, self.length, self.count = split, seed, length, count

    @abstractmethod
    def draw(self, indices: Integers) -> Factors:
        """Return the factors at these indices, using no randomness but `self.draws`."""

    @abstractmethod
    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        """Return the frames of these factors as uint8, of the shape B × T × H × W × C."""

    def can_render(self, factors: Factors) -> NDArray[np.bool_]:
        """Return, for each sequence, whether the family has a picture of all of its states."""
        return np.ones(len(factors.object), bool)

    def related(self, count: int) -> Related:
        """Return up to `count` rows of sequences on which to test the group laws.

        This version suits motions that compose by adding their velocities. It draws many
        candidates, and keeps those whose product g·h is no faster than the fastest drawn motion.
        """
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
        """Return the factors of the same sequences, started from a later frame of theirs."""
        start = {name: factors.states(name, frame + 1)[:, -1] for name in factors.velocity}
        velocity = {n: v + factors.acceleration[n] * frame for n, v in factors.velocity.items()}
        return replace(factors, start=factors.start | start, velocity=velocity)

    def velocities(self, draws: Draws, name: str, low: int, high: int) -> Integers:
        """Draw velocities from `low` to `high`.

        In the `unseen-speed` split they are instead 1 to 1.5 times the fastest of that range, and
        of either sign.
        """
        if self.split.unseen != "speed":
            return draws.between(name, low, high)
        top = max(abs(low), abs(high))
        sign = 2 * draws.between(f"{name}.sign", 0, 1) - 1
        return sign * draws.between(name, top, top * 3 // 2)

    def draws(self, indices: Integers) -> tuple[Draws, Draws]:
        """Return two sources of random numbers: each sequence's own, and those that a pair shares.

        Draw the motion from the second, so that both sequences of a pair move alike.
        """
        shared = indices // 2 if self.split.paired else indices
        return Draws(self.seed, self.split.name, indices), Draws(self.seed, self.split.name, shared)

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        index = index_array(indices)
        if self.bounded and (index >= self.count).any():
            raise IndexError(
                f"The budget is {self.count:,} sequences, so there is no {index.max():,}."
            )
        factors = self.draw(index)
        return self.labelled(self.render(factors, device), index, factors)

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        """Join frames with their factors, converted from grid steps to the units of the labels."""
        motion = (
            {
                name: torch.from_numpy(steps * self.units[name])
                for name, steps in getattr(factors, kind).items()
            }
            for kind in MOTION
        )
        identity = map(torch.from_numpy, (index, factors.label, factors.object))
        return Batch._make([frames, *identity, *motion])
