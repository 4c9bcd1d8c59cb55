"""This module defines the splits, and the keys that the recipes of all families have."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_serializer,
    model_validator,
)

from seqsym.errors import SeqsymError, unknown
from seqsym.settings import Settings, Values
from seqsym.sources.source import Part

MAX_LENGTH = 1000
MAX_COUNT = 1_000_000_000
"""A split can be no larger, because a sample's key in a shard has nine digits for its index."""
MAX_RANGE = 1000.0
UNSEEN_COUNT = 1024


def is_off(value: Any) -> bool:
    """Return whether a recipe's value switches a motion off, as `false`, "off" and 0 do."""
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
"""A recipe writes a range as [low, high], as a single number r for ±r, or as "off"."""
STILL = (0.0, 0.0)


Length = Annotated[int, Field(ge=2, le=MAX_LENGTH)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]


@dataclass(frozen=True)
class Split:
    """A split says which objects its sequences show, how long they are, and how they relate."""

    name: str
    part: Part
    length_like: str | None = None
    """This key of the recipe's `lengths` gives the split's length. None means the training length.
    """
    paired: bool = False
    """If this is true, sequences 2i and 2i + 1 share their motion and nothing else."""
    all_classes: bool = False
    """If this is true, the split shows every class, whichever ones the recipe chooses."""
    unseen: Literal["object", "speed"] | None = None
    """This names what the split has and training never shows. Only some families have such splits.
    """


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
    """A split was asked for that this dataset does not have, such as `unseen-speed` on a grid."""


def split_named(name: str) -> Split:
    if name not in SPLITS:
        raise unknown("split", name, SPLITS)
    return SPLITS[name]


def class_list(noun: str, last: int) -> BeforeValidator:
    """Return a validator that reads 3, "1,3", "0-3", "all" or a list as a sorted tuple of classes.

    The classes run from 0 to `last`, and its error message calls them `noun`.
    """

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
    """These are the numbers of frames in a sequence of `test` and in one of `long`."""

    test: Length
    long: Length


class Counts(Settings, alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True):
    """These are the numbers of sequences in the splits."""

    train: Count = 20_000
    """The training stream is endless, and this many of its sequences are written to shards."""
    test: Count = 4096
    val: Count = 1024
    long: Count = 1024
    probe_train: Count = 20_000
    probe_test: Count = 5000
    blocks: Count = 3200
    """Block diagonalisation is fitted to the transitions of this many sequences."""
    unseen_object: Count | None = None
    unseen_speed: Count | None = None
    """With None, an unseen split has `usual_unseen` sequences."""

    @property
    def usual_unseen(self) -> int:
        return min(UNSEEN_COUNT, self.test)

    @model_serializer(mode="wrap")
    def _without_added_defaults(self, dump: Callable[[Any], Any]):  # type: ignore[no-untyped-def]  # noqa: ANN202
        """Leave out an unseen split's usual count, which is no part of the data's identity."""
        usual = (None, self.usual_unseen)
        return {k: n for k, n in dump(self).items() if not (k.startswith("unseen") and n in usual)}


class QuickTier(Settings):
    """The quick tier's training budget is this many steps, of 32 sequences each."""

    steps: PositiveInt = 4000


class PaperTier(Settings):
    """These keys give the paper tier's training budget, and the size of the paper's networks."""

    steps: PositiveInt = 50_000
    width: PositiveFloat = 2.0
    """The encoder's first convolution has 32 times this many channels."""
    blocks: PositiveInt = 3
    """The encoder and the decoder each have this many residual blocks."""


class Recipe(Settings):
    """A recipe holds the settings that decide a dataset's sequences.

    Each family adds its own keys in a subclass.
    """

    ADDED: ClassVar[tuple[str, ...]] = ("family_sha256",)
    FRAME: ClassVar[tuple[int, int, int]]
    """A frame has this height, width and number of channels.

    They are stated here so that a run can be planned before its source is at hand.
    """
    HAS_SAMPLE: ClassVar[bool] = False
    """If this is true, the quick tier uses the embedded sample in place of the published sources.
    """
    NEAR_COPIES: ClassVar[Mapping[str, str]] = {}
    """Where one tier's source is a near copy of the other's, how each differs, by its name."""
    TRAINS_ON_SHARDS: ClassVar[bool] = False
    """If this is true, rendering is too slow to keep up with training.

    The standard `train` split is then finite, and is read from shards.
    """
    RECORDS_ACTIONS: ClassVar[bool] = False
    """If this is true, a source may hold actions of its own, which its shards do not keep."""
    HAS_STANDARD: ClassVar[bool] = True
    """If this is false, the family has no standard data, because all its data is the user's.

    It then has no leaderboard, and `--dataset all` leaves it out.
    """
    PERIODS: ClassVar[Mapping[str, float]] = {}
    """This maps each factor that goes round a circle to the length of one turn, in its labels'
    units.
    """
    CAVEAT: ClassVar[str] = ""
    """The dataset's leaderboard shows this warning to its readers."""

    name: str = Field(pattern=r"^\w[\w .+-]*$")
    family: str
    family_sha256: str = ""
    """This is the hash of the code of a user's family. It is empty for a built-in family."""
    version: PositiveInt = 1
    description: str = ""
    context: int = Field(default=2, ge=2)
    predicted: PositiveInt = 1
    lengths: Lengths = Lengths(test=10, long=20)
    counts: Counts = Counts()
    quick: QuickTier = QuickTier()
    paper: PaperTier = PaperTier()

    _plugin: Any = None
    """This holds the code of a user's family, once the user has named it and so allowed it to run.
    """

    @model_validator(mode="after")
    def _leaves_frames_to_predict(self) -> Self:
        if self.context + self.predicted > MAX_LENGTH:
            raise ValueError(
                f"context and predicted add up to over {MAX_LENGTH} frames, which is the limit"
            )
        if min(self.lengths.test, self.lengths.long) <= self.context:
            raise ValueError(f"lengths must be over the {self.context} context frames")
        return self

    def standard_sources(self, sample: bool) -> dict[str, str]:
        """Return the name of each standard source by its role, such as "digits" or "backgrounds".

        The labels depend only on the first of the sources.
        """
        return {}

    @property
    def unlike_the_papers(self) -> str:
        """Return what differs from the paper's data so much that our scores cannot rank with its
        own.

        The text is empty if nothing does.
        """
        return ""

    @classmethod
    def from_authors(cls, name: str, arguments: Values) -> tuple[str, Values] | None:
        """Translate a dataset of the authors' code into the name of ours and the changes to its
        recipe.

        Return None if their dataset does not belong to this family.
        """
        return None

    @property
    def suits_centring(self) -> bool:
        """Return whether one object moves across the frame, taking the centre of mass with it."""
        return False

    @property
    def has_background(self) -> bool:
        """Return whether the foreground moves over a picture that stays still."""
        return False

    def quick_notice(self) -> str:
        """Return a warning for users of this dataset's quick tier, or "" if none is needed."""
        return ""

    def has(self, split: Split) -> bool:
        """Return whether the dataset has this split."""
        return not split.unseen

    def length(self, split: Split) -> int:
        if split.length_like is None:
            return self.context + self.predicted
        return getattr(self.lengths, split.length_like)

    def count(self, split: Split) -> int:
        return getattr(self.counts, split.name.replace("-", "_")) or self.counts.usual_unseen

    def definition(self) -> dict[str, Any]:
        """Return only those settings that decide what sequence i of each split is."""
        return self.model_dump(
            mode="json", exclude={"name", "description", "counts", "quick", "paper"}
        )


class UnnamedRecipe(Recipe, extra="allow"):
    """This is the stored recipe of a user's family, read without the family's code.

    Code runs only when the user names it, so the keys that the family adds are kept unchecked.
    """
