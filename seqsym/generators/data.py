"""A recipe joined with its sources, from which any split can be had."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.recipe import MAX_COUNT, MAX_LENGTH, NoSuchSplit, Recipe, Split, split_named
from seqsym.generators.sequences import Generator
from seqsym.sources.source import SAMPLE, SourceInfo, StandardSource, Unavailable

Location = str | Path | None
"""A path, "sample", or None for the standard source."""
Source = TypeVar("Source")


@dataclass(frozen=True)
class Locations:
    """Where a dataset's sources are to be found."""

    source: Location = None
    backgrounds: Location = None
    fall_back: bool = False
    """Whether the sample may stand in for a standard source that cannot be had."""
    wanted: frozenset[str] = frozenset()
    """The sources' hashes in a stored run, for files that an earlier release read otherwise."""

    def matching(self, sources: Mapping[str, SourceInfo]) -> "Locations":
        """These locations, but with the sample wherever `sources` has it."""
        sampled = {role for role, source in sources.items() if source.is_sample}
        return Locations(
            SAMPLE if sampled - {"backgrounds"} else self.source,
            SAMPLE if "backgrounds" in sampled else self.backgrounds,
            wanted=frozenset(source.sha256 for source in sources.values()),
        )

    def load(self, loader: Callable[[Location], Source], location: Location) -> Source:
        """Load a source that has a sample."""
        try:
            return loader(location)
        except Unavailable as error:
            if not self.fall_back:
                raise Unavailable(f"{error}\nOr give its path, or '{SAMPLE}'.") from None
            notice(f"{error}\nGoing on with the embedded sample, which is not the paper's data.")
            return loader(SAMPLE)


class Data(ABC):
    """Each family of datasets has one subclass."""

    recipe: Recipe

    @classmethod
    @abstractmethod
    def load(cls, recipe: Any, locations: Locations) -> "Data":
        """Read the sources at `locations.source` and `locations.backgrounds`."""

    @property
    @abstractmethod
    def sources(self) -> dict[str, SourceInfo]:
        """By their role in the frame."""

    @abstractmethod
    def generator(self, split: Split, seed: int, length: int, count: int) -> Generator:
        """One split, with sequences of `length` frames."""

    def renderer(self) -> dict[str, str]:
        """What the pixels depend on besides the recipe and the sources. It is made ready."""
        return {}

    def length(self, split: Split) -> int:
        return self.recipe.length(split)

    def sequences(
        self, split: Split, count: int, seed: int = 0, length: int | None = None
    ) -> Generator:
        """A generator that knows what it was made from."""
        made = self.generator(split, seed, length or self.length(split), count)
        made.recipe, made.sources = self.recipe, self.sources
        return made

    def for_blocks(self) -> Generator:
        """The sequences whose transitions are block-diagonalised: long, of training objects."""
        return self.sequences(
            Split("blocks", "train", length_like="test"), self.recipe.counts.blocks
        )

    @property
    def from_sample(self) -> bool:
        return any(source.is_sample for source in self.sources.values())

    def split(
        self, name: str, seed: int = 0, length: int | None = None, count: int | None = None
    ) -> Generator:
        """A split, by default with the recipe's length and count."""
        split = split_named(name)
        if not self.recipe.has(split):
            raise NoSuchSplit(f"{self.recipe.name} has no {name} split.")
        length = self.length(split) if length is None else length
        count = self.recipe.count(split) if count is None else count
        for what, value, low, high in (
            ("seed", seed, 0, 2**63 - 1),
            ("length", length, 2, MAX_LENGTH),
            ("count", count, 1, MAX_COUNT),
        ):
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise SeqsymError(
                    f"The {what} must be a whole number from {low} to {high:,}, not {value!r}."
                )
        return self.sequences(split, int(count), int(seed), int(length))


@dataclass(frozen=True)
class Drawn(Data):
    """The data of a family that needs no source. A subclass names its `GENERATOR`."""

    GENERATOR: ClassVar[type[Generator]]

    recipe: Recipe

    @classmethod
    def load(cls, recipe: Recipe, locations: Locations) -> "Drawn":
        return cls(recipe)

    @property
    def sources(self) -> dict[str, SourceInfo]:
        return {}

    def generator(self, split: Split, seed: int, length: int, count: int) -> Generator:
        made = self.GENERATOR(split, seed, length, count)
        made.frame_shape = self.recipe.FRAME
        return made


class Family(NamedTuple):
    """A kind of dataset: the class of its recipes, and the class that makes their data."""

    recipe: type[Recipe]
    data: type[Data]
    sources: Sequence[StandardSource] = ()

    @property
    def definitions(self) -> tuple[type, ...]:
        return self.recipe, self.data
