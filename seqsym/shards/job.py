"""What `generate` is to write, and whether a folder is free for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.files import check_room
from seqsym.generators.data import Data
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Sequences
from seqsym.shards.manifest import Contents, Encoding, Layout, Manifest, shard_name

WORK = ".unfinished"
"""Holds the job, and a receipt for each shard that is done, until the manifest is written."""
SHARD_BYTES = 32 << 20
SLOW_SHARD_FRAMES = 320
"""Where a frame takes a good part of a second, a kill then loses a few minutes at most."""
MAX_SHARDS = 100_000
_TAR_OVERHEAD = 2048  # a sample's two headers, labels and padding


@dataclass(frozen=True)
class Piece:
    """One shard to be."""

    split: str
    number: int
    indices: range

    @property
    def file(self) -> str:
        return shard_name(self.split, self.number)


class Job(Contents):
    FILE = f"{WORK}/job.json"

    splits: dict[str, Layout]

    def pieces(self, split: str | None = None) -> list[Piece]:
        """Of one split or of all, in an order that does not depend on how they were asked for."""
        return [
            Piece(name, number, range(first, min(first + layout.shard_size, layout.count)))
            for name in SPLITS
            if split in (None, name) and (layout := self.splits.get(name))
            for number, first in enumerate(range(0, layout.count, layout.shard_size))
        ]

    def frames(self, piece: Piece) -> int:
        return len(piece.indices) * self.splits[piece.split].length

    def most_bytes(self, piece: Piece) -> int:
        return self.frames(piece) * prod(self.frame_shape) + len(piece.indices) * _TAR_OVERHEAD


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
    layouts = {}
    for name in splits:
        sequences = data.split(name, seed, length, count)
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
        splits=layouts,
    )


def _round_size(sequences: Sequences, slow: bool) -> int:
    """The largest power of two of sequences that fits a shard; even, so pairs stay together."""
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


def check_space(folder: Path, job: Job, pieces: Iterable[Piece]) -> None:
    if job.encoding == "npy":  # what PNG will take is not known beforehand
        needed = sum(job.most_bytes(p) for p in pieces if not (folder / p.file).exists())
        check_room(folder, needed, "The shards", "Lower --count, or choose another --out.")
