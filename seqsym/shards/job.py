"""A job says what `generate` is to write.

This module plans a job, checks that a folder is free for it, and lets processes share it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.files import Busy, check_disk, is_busy, json_hash, locked, remove_partial_files
from seqsym.generators.data import Data
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Sequences
from seqsym.shards.manifest import Contents, Encoding, Layout, Manifest, shard_name
from seqsym.shards.tars import encode_png

WORK = ".unfinished"
"""This subfolder holds the job and the finished shards' receipts, until the manifest is written."""
SHARD_BYTES = 32 << 20
SLOW_SHARD_FRAMES = 320
"""A shard has at most this many frames if a frame takes a good part of a second to render.

A job that is killed then loses only a few minutes of work.
"""
MAX_SHARDS = 100_000
_TAR_OVERHEAD = 2048  # This allows for a sample's two headers, its labels and its padding.


@dataclass(frozen=True)
class PlannedShard:
    split: str
    number: int
    indices: range

    @property
    def file(self) -> str:
        return shard_name(self.split, self.number)


class Job(Contents):
    FILE = f"{WORK}/job.json"
    CURE = Manifest.CURE

    splits: dict[str, Layout]

    def shards(self, split: str | None = None) -> list[PlannedShard]:
        """Return the shards of one split, or of all.

        Their order does not depend on the order in which the splits were asked for, so all shares
        of the job agree on it.
        """
        return [
            PlannedShard(name, number, range(first, min(first + layout.shard_size, layout.count)))
            for name in SPLITS
            if split in (None, name) and (layout := self.splits.get(name))
            for number, first in enumerate(range(0, layout.count, layout.shard_size))
        ]

    def folder_name(self) -> str:
        """Return the default name of the dataset's folder.

        Data from a source other than the standard one gets a suffix, so that it never takes the
        standard data's name.
        """
        if own := [source.sha256 for source in self.sources.values() if not source.published]:
            return f"{self.dataset}-{json_hash(own)[:8]}"
        return f"{self.dataset}-sample" if self.sample else self.dataset

    def frames(self, shard: PlannedShard) -> int:
        return len(shard.indices) * self.splits[shard.split].length

    def most_bytes(self, shard: PlannedShard) -> int:
        return self.frames(shard) * prod(self.frame_shape) + len(shard.indices) * _TAR_OVERHEAD


def plan(
    data: Data,
    splits: Sequence[str] = ("train", "test", "long"),
    *,
    seed: int = 0,
    count: int | None = None,
    length: int | None = None,
    encoding: Encoding = "npy",
    shard_size: int | None = None,
) -> Job:
    layouts, unpaired = {}, []
    for name in splits:
        sequences = data.split(name, seed, length, count)
        if SPLITS[name].paired and not sequences.split.paired:
            unpaired.append(name)
        size = shard_size or _round_size(sequences, slow=data.recipe.TRAINS_ON_SHARDS)
        if sequences.count > size * MAX_SHARDS:
            raise SeqsymError(
                f"That makes over {MAX_SHARDS:,} {name} shards, the limit. Raise --shard-size."
            )
        layouts[name] = Layout(count=sequences.count, length=sequences.length, shard_size=size)
    return Job(
        dataset=data.recipe.name,
        recipe=data.recipe.model_dump(mode="json", by_alias=True),
        sources=data.sources,
        sample=data.from_sample,
        seed=seed,
        encoding=encoding,
        frame_shape=sequences.frame_shape,
        renderer=data.renderer(),
        unpaired=tuple(unpaired),
        splits=layouts,
    )


def _round_size(sequences: Sequences, slow: bool) -> int:
    """Return the default shard size, which is the largest power of two of sequences that fits.

    It is at least 2, so a pair of sequences is never parted.
    """
    frames = SLOW_SHARD_FRAMES if slow else SHARD_BYTES // prod(sequences.frame_shape)
    return 1 << max(1, (frames // sequences.length).bit_length() - 1)


def check_free(folder: Path, job: Job) -> None:
    """Refuse a folder that holds anything but the same dataset, whole or in part."""
    if folder.exists() and not folder.is_dir():
        raise SeqsymError(f"{folder} is a file. Choose a folder with --out.")
    manifest = Manifest.read(folder) if (folder / Manifest.FILE).exists() else None
    unfinished = Job.read(folder) if (folder / Job.FILE).exists() else None
    cure = "Nothing was changed. Choose another --out, or delete that folder."
    if not (manifest or unfinished) and any(folder.glob("[!.]*")):
        raise SeqsymError(f"{folder} holds files that are not a seqsym dataset. {cure}")
    for held in (manifest, unfinished):
        if held and (difference := _difference(held, job)):
            raise SeqsymError(f"{folder} holds other data: {difference}. {cure}")
    if unfinished and (left := unfinished.splits.keys() - job.splits.keys()):
        raise SeqsymError(
            f"{folder} holds an unfinished job that also writes {', '.join(sorted(left))}. "
            "Run its command again first."
        )
    ours = {name for held in (manifest, unfinished) if held for name in held.splits}
    for split in job.splits.keys() - ours:
        if in_the_way := next(folder.glob(f"{split}-[0-9]*.tar"), None):
            raise SeqsymError(f"{in_the_way} is not in the manifest, and is in the way. {cure}")


def _difference(held: Manifest | Job, job: Job) -> str | None:
    """Describe the first way in which a folder's data differs from the job's, or return None."""

    def facts(contents: Manifest | Job) -> dict[str, object]:
        sources = {role: f"{s.name} {s.sha256[:12]}" for role, s in contents.sources.items()}
        layouts = {
            f"{name} {field.replace('_', ' ')}": getattr(contents.splits[name], field)
            for name in held.splits.keys() & job.splits.keys()
            for field in Layout.model_fields
        }
        return {
            "dataset": contents.dataset,
            **contents.parsed_recipe().definition(),
            "sources": sources,
            "renderer": contents.renderer,
            "seed": contents.seed,
            "encoding": contents.encoding,
            **dict(sorted(layouts.items())),
        }

    theirs, ours = facts(held), facts(job)
    for key, value in theirs.items():
        if value != ours.get(key):
            return f"{key} is {value} there and {ours.get(key)} here"
    return None


def check_space(folder: Path, data: Data, job: Job, shards: Iterable[PlannedShard]) -> None:
    """Refuse a job if the shards that are still to be written would not fit on the disk."""
    left = [shard for shard in shards if not (folder / shard.file).exists()]
    needed = sum(map(job.most_bytes, left))
    if job.encoding == "png" and left:
        # We see how well a few sequences compress, and allow a tenth more than that for the rest.
        length = job.splits[left[0].split].length
        tried = 1 if data.recipe.TRAINS_ON_SHARDS else 16
        frames = data.split(left[0].split, job.seed, length).batch(range(tried)).frames.numpy()
        share = 1.1 * sum(len(encode_png(sequence)) for sequence in frames) / frames.nbytes
        overhead = _TAR_OVERHEAD * sum(len(shard.indices) for shard in left)
        needed = overhead + round(share * (needed - overhead))
    check_disk(folder, needed, "The shards", "Lower --count, or choose another --out.")


@dataclass(frozen=True)
class Share:
    """A share is what `--part` selects of a job: every `of`-th shard, from the `number`-th on."""

    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str) -> "Share":
        """Read "I/N". 0/N means N/N, so that a scheduler's array may count from 0 or from 1."""
        match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text.strip())
        if not match or int(match[1]) > int(match[2]):
            raise SeqsymError(f"--part takes I/N with I from 1 to N, such as 2/8, not '{text}'.")
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def shards(self, job: Job) -> list[PlannedShard]:
        return job.shards()[self.number - 1 :: self.of]


EVERYTHING = Share()


class FolderLock:
    """This lock lets several shares of one job write to a folder at once.

    Shares join and leave one at a time, under the folder's lock. In between each holds only a lock
    of its own, so the last one to leave knows that it is alone.
    """

    def __init__(self, folder: Path, share: Share) -> None:
        self.folder, self.share = folder, share
        self._own = folder / WORK / f"part-{share.number}-of-{share.of}"
        self._held = ExitStack()

    def __enter__(self) -> "FolderLock":
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @contextmanager
    def joining(self) -> Iterator[None]:
        """Join the shares at work in the folder, and refuse if one of them would
        write our shards.
        """
        with locked(self.folder, wait=self.share != EVERYTHING):
            others = self._at_work()
            # A share with another N in its I/N would write some of the same shards.
            if self._own in others or any(not o.match(f"*-of-{self.share.of}") for o in others):
                raise Busy(self.folder)
            if not others:
                remove_partial_files(self.folder)
            yield
            self._held.enter_context(locked(self._own, wait=True))

    @contextmanager
    def leaving(self) -> Iterator[bool]:
        """Leave the folder, and yield whether this share is the last one at work in it."""
        with locked(self.folder, wait=True):
            self._held.close()
            if alone := not self._at_work():
                remove_partial_files(self.folder)
            yield alone

    def _at_work(self) -> list[Path]:
        return [path for path in (self.folder / WORK).glob("part-*") if is_busy(path)]
