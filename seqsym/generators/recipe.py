"""What every dataset's recipe says, whatever its family."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from seqsym.errors import SeqsymError, unknown
from seqsym.settings import Settings, Values
from seqsym.sources.source import Part

MAX_LENGTH = 1000
MAX_COUNT = 1_000_000_000
"""Keys in shards have nine digits."""
MAX_RANGE = 1000.0
UNSEEN_COUNT = 1024


def is_off(value: Any) -> bool:
    return value is False or value == "off" or value == 0


def _number(value: Any) -> float:
    if isinstance(value, str) and (match := re.fullmatch(r"([-+]?)(\d*\.?\d+)?\*?pi", value)):
        return float(f"{match[1]}{match[2] or 1}") * math.pi
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('should be a number r for ±r, [low, high] or "off" (0.5pi is a number)')
    return float(value)


def _range(value: Any) -> tuple[float, float]:
    if is_off(value):
        return 0.0, 0.0
    if isinstance(value, list | tuple) and len(value) == 2:
        return _number(value[0]), _number(value[1])
    return -abs(_number(value)), abs(_number(value))


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not -MAX_RANGE <= bounds[0] <= bounds[1] <= MAX_RANGE:
        raise ValueError(f"should run from low to high, within ±{MAX_RANGE:.0f}")
    return bounds


Range = Annotated[tuple[float, float], BeforeValidator(_range), AfterValidator(_ordered)]
"""As recipes write it: [low, high], r for ±r, or "off"."""
STILL = (0.0, 0.0)


Length = Annotated[int, Field(ge=2, le=MAX_LENGTH)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]


@dataclass(frozen=True)
class Split:
    """A split's place in the protocol."""

    name: str
    part: Part
    length_like: str | None = None
    """The entry of the recipe's `lengths` that it takes; None for the training length."""
    paired: bool = False
    all_classes: bool = False
    unseen: Literal["object", "speed"] | None = None
    """What it has that training never shows. Only some families have such a split."""


SPLITS = {
    split.name: split
    for split in (
        Split("train", "train"),
        Split("test", "test", length_like="test", paired=True),
        Split("val", "train", length_like="test", paired=True),
        Split("long", "test", length_like="long"),
        Split("probe-train", "train", all_classes=True),
        Split("probe-test", "test", all_classes=True),
        Split("unseen-object", "test", length_like="test", paired=True, unseen="object"),
        Split("unseen-speed", "test", length_like="test", paired=True, unseen="speed"),
    )
}


class NoSuchSplit(SeqsymError):
    """A dataset lacks one of the splits that not all have."""


def split_named(name: str) -> Split:
    if name not in SPLITS:
        raise unknown("split", name, SPLITS)
    return SPLITS[name]


def class_list(noun: str, last: int) -> BeforeValidator:
    """Reads 3, "1,3", "0-3", "all" or a list, as sorted classes from 0 to `last`."""

    def parse(value: Any) -> tuple[int, ...]:
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        classes: set[int] = set()
        for item in text.replace(" ", "").replace("all", f"0-{last}").split(","):
            if not re.fullmatch(rf"[0-{last}](-[0-{last}])?", item) or item[0] > item[-1]:
                raise ValueError(
                    f"should name {noun} from 0 to {last}, as in 3 or 1,3 or 0-{last} or all"
                )
            classes.update(range(int(item[0]), int(item[-1]) + 1))
        return tuple(sorted(classes))

    return BeforeValidator(parse)


class Lengths(Settings):
    test: Length
    long: Length


class Counts(Settings, alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True):
    train: Count = 20_000
    """How much of the endless stream is written to shards."""
    test: Count = 4096
    val: Count = 1024
    long: Count = 1024
    probe_train: Count = 20_000
    probe_test: Count = 5000
    blocks: Count = 3200
    """The transitions that block diagonalisation is fitted to."""


class QuickTier(Settings):
    steps: PositiveInt = 4000


class PaperTier(Settings):
    steps: PositiveInt = 50_000
    width: PositiveFloat = 2.0
    blocks: PositiveInt = 3


class Recipe(Settings):
    """What decides a dataset's sequences. A family adds its own keys in a subclass."""

    ADDED: ClassVar[tuple[str, ...]] = ("family_sha256",)
    FRAME: ClassVar[tuple[int, int, int]]
    """Height, width and channels, for planning when the source is not at hand."""
    HAS_SAMPLE: ClassVar[bool] = False
    """Whether the quick tier uses the embedded sample in place of the published sources."""
    TRAINS_ON_SHARDS: ClassVar[bool] = False
    """Whether rendering is too slow to stream, so the standard `train` is finite and stored."""
    HAS_STANDARD: ClassVar[bool] = True
    """If not, all its data is the user's, so it has no board and `all` leaves it out."""
    PERIODS: ClassVar[Mapping[str, float]] = {}
    """For each factor that goes round a circle, the length of a turn in its labels."""
    CAVEAT: ClassVar[str] = ""
    """What a board must say about the dataset."""

    name: str = Field(pattern=r"^\w[\w .+-]*$")
    family: str
    family_sha256: str = ""
    """Of the code of a user's family."""
    version: PositiveInt = 1
    description: str = ""
    context: int = Field(default=2, ge=2)
    predicted: PositiveInt = 1
    lengths: Lengths = Lengths(test=10, long=20)
    counts: Counts = Counts()
    quick: QuickTier = QuickTier()
    paper: PaperTier = PaperTier()

    _plugin: Any = None
    """A user's family, where they have named it."""

    @model_validator(mode="after")
    def _leaves_frames_to_predict(self) -> Self:
        if self.context + self.predicted > MAX_LENGTH:
            raise ValueError(f"context and predicted add up to over {MAX_LENGTH} frames, the limit")
        if min(self.lengths.test, self.lengths.long) <= self.context:
            raise ValueError(f"lengths must be over the {self.context} context frames")
        return self

    def standard_sources(self, sample: bool) -> dict[str, str]:
        """Their names, by their role in the frame. The labels depend on the first alone."""
        return {}

    @property
    def unlike_the_papers(self) -> str:
        """What differs from the paper's data, if that keeps our rows from ranking with theirs."""
        return ""

    @classmethod
    def from_authors(cls, name: str, arguments: Values) -> tuple[str, Values] | None:
        """Our dataset, and changes to it, for one of this family in the authors' code."""
        return None

    @property
    def suits_centring(self) -> bool:
        """Whether one object moves across the frame, so that its centre of mass follows it."""
        return False

    @property
    def has_background(self) -> bool:
        """Whether the object moves over a picture that stays still."""
        return False

    def quick_notice(self) -> str:
        """What a user of the quick tier should be told."""
        return ""

    def has(self, split: Split) -> bool:
        return not split.unseen

    def length(self, split: Split) -> int:
        if split.length_like is None:
            return self.context + self.predicted
        return getattr(self.lengths, split.length_like)

    def count(self, split: Split) -> int:
        if split.unseen:
            return min(UNSEEN_COUNT, self.counts.test)
        return getattr(self.counts, split.name.replace("-", "_"))

    def definition(self) -> dict[str, Any]:
        """The settings that decide what sequence i of each split is."""
        return self.model_dump(
            mode="json", exclude={"name", "description", "counts", "quick", "paper"}
        )


class UnnamedRecipe(Recipe, extra="allow"):
    """A stored recipe of a user's family, whose code has not been named and so is not run."""
