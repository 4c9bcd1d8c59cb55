"""The file manifest.json records what a dataset's folder holds."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from seqsym.generators.catalog import stored_recipe
from seqsym.generators.recipe import Recipe
from seqsym.generators.sequences import Flaw
from seqsym.settings import Record
from seqsym.sources.source import SourceInfo

Encoding = Literal["npy", "png"]


class Shard(BaseModel):
    file: str = Field(pattern=r"^[a-z-]+-\d{6,}\.tar$")
    count: PositiveInt
    sha256: str


class Layout(BaseModel):
    """A layout says how much of a split is written, and how it is cut into shards."""

    count: PositiveInt
    length: PositiveInt
    shard_size: PositiveInt


class WrittenSplit(Layout):
    fingerprint: str
    labels_fingerprint: str
    shards: list[Shard]


class Contents(Record):
    """These facts are the same for every split in a folder."""

    ADDED = ("unpaired",)

    dataset: str
    recipe: dict[str, Any]
    sources: dict[str, SourceInfo]
    sample: bool
    """This is true if any of the sources is the embedded sample."""
    seed: int
    encoding: Encoding
    frame_shape: tuple[int, int, int]
    renderer: dict[str, str] = Field(default_factory=dict)
    unpaired: tuple[str, ...] = ()
    """These splits usually hold pairs that share a motion, but in this dataset they do not."""

    def parsed_recipe(self) -> Recipe:
        return stored_recipe(self.recipe, f"the recipe in {self.FILE}")


class Manifest(Contents):
    FILE = "manifest.json"
    CURE = "Delete the folder, and run its `seqsym generate` command again."

    splits: dict[str, WrittenSplit]
    flaws: list[Flaw] = Field(default_factory=list)

    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def shown_split(self) -> str:
        """Return the split that a preview shows: `test`, or else the one with the longest
        sequences.
        """
        return max(self.splits, key=lambda name: (name == "test", self.splits[name].length))

    def unlisted(self, folder: Path) -> list[str]:
        """Return the unlisted tar files, which a pattern such as train-*.tar could
        wrongly match.
        """
        listed = {shard.file for shard in self.shards()}
        return sorted(path.name for path in folder.glob("[!.]*.tar") if path.name not in listed)


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:06d}.tar"


def sample_key(split: str, index: int) -> str:
    return f"{split}-{index:09d}"
