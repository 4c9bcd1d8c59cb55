"""A dataset's `Data` joins its recipe with its sources, and makes any of its splits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.actions import Actions
from seqsym.generators.recipe import MAX_COUNT, MAX_LENGTH, NoSuchSplit, Recipe, Split, split_named
from seqsym.generators.sequences import Generator
from seqsym.sources.source import SAMPLE, SourceInfo, StandardSource, Unavailable

Location = str | Path | None
"""A source's location is a path, the word "sample", or None for the standard source."""
Source = TypeVar("Source")


@dataclass(frozen=True)
class Locations:
    """Where a dataset's sources are to be found."""

    source: Location = None
    backgrounds: Location = None
    fall_back: bool = False
    """Whether the sample stands in for a standard source that cannot be downloaded."""
    wanted: frozenset[str] = frozenset()
    """The hashes that a stored run or manifest recorded for its sources."""
    trained_with: Recipe | None = None
    """The recipe of a run that is scored with a changed one. The run keeps its split."""

    def matching(
        self, sources: Mapping[str, SourceInfo], trained_with: Recipe | None = None
    ) -> "Locations":
        """Return where to load again the `sources` of a run or a manifest, sample or not."""
        sampled = {role for role, source in sources.items() if source.is_sample}
        return Locations(
            SAMPLE if sampled - {"backgrounds"} else self.source,
            SAMPLE if "backgrounds" in sampled else self.backgrounds,
            wanted=frozenset(source.sha256 for source in sources.values()),
            trained_with=trained_with,
        )

    def load(self, loader: Callable[[Location], Source], location: Location) -> Source:
        """Call `loader` on a location, or on the sample if that may replace a missing source."""
        try:
            return loader(location)
        except Unavailable as error:
            if not self.fall_back:
                cure = f"Or give its path, or '{SAMPLE}', as --source (for photos, --backgrounds)."
                raise Unavailable(f"{error}\n{cure}") from None
            notice(f"{error}\nGoing on with the embedded sample, which is not the paper's data.")
            return loader(SAMPLE)


class Data(ABC):
    """Makes the splits of one dataset. Each family of datasets has one subclass."""

    recipe: Recipe

    @classmethod
    @abstractmethod
    def load(cls, recipe: Any, locations: Locations) -> "Data":
        """Read the sources at `locations.source` and `locations.backgrounds`."""

    @property
    @abstractmethod
    def sources(self) -> dict[str, SourceInfo]:
        """Return a description of each source by its role, such as "digits" or "backgrounds"."""

    @abstractmethod
    def generator(self, split: Split, seed: int, length: int, count: int) -> Generator:
        """Return the generator of one split, whose sequences have `length` frames."""

    def renderer(self) -> dict[str, str]:
        """Make an external renderer ready, if the family has one, and return its versions and
        device.

        The manifest records them, because the pixels depend on them as well as on the recipe.
        """
        return {}

    def recorded_actions(self) -> Actions | None:
        """Return the actions that came with the source, if any. Otherwise the labels imply them.

        Their size is 0 if they cannot be used.
        """
        return None

    @property
    def white(self) -> float | None:
        """The source's frames were scaled so that this value is white, if they were scaled."""
        return None

    def length(self, split: Split) -> int:
        return self.recipe.length(split)

    def sequences(
        self, split: Split, count: int, seed: int = 0, length: int | None = None
    ) -> Generator:
        """Return a split's generator, with the recipe and the sources recorded on it."""
        made = self.generator(split, seed, length or self.length(split), count)
        made.recipe, made.sources = self.recipe, self.sources
        return made

    def for_blocks(self) -> Generator:
        """Return the sequences whose transitions are block-diagonalised.

        They show training objects, and are as long as those of `test`.
        """
        return self.sequences(
            Split("blocks", "train", length_like="test"), self.recipe.counts.blocks
        )

    @property
    def from_sample(self) -> bool:
        return any(source.is_sample for source in self.sources.values())

    def split(
        self, name: str, seed: int = 0, length: int | None = None, count: int | None = None
    ) -> Generator:
        """Return the split of this name. Its length and count are the recipe's unless they are
        given.
        """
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
    """The data of a family that draws its frames and so needs no source.

    A subclass only has to name its `GENERATOR`.
    """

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
    """A family is a kind of dataset, with a class of recipes and a class that makes their data."""

    recipe: type[Recipe]
    data: type[Data]
    sources: Sequence[StandardSource] = ()

    @property
    def definitions(self) -> tuple[type, ...]:
        """Return the classes whose code is hashed to identify a user's family."""
        return self.recipe, self.data
