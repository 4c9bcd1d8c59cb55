"""This module writes a dataset's folder, in such a way that the same call finishes or mends it."""

import shutil
from collections import deque
from collections.abc import Callable
from pathlib import Path

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, write_file
from seqsym.generators.data import Data
from seqsym.generators.fingerprint import Digest, Fingerprint
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Flaw, Generator, Sequences
from seqsym.shards.card import dataset_card, is_our_header, parted
from seqsym.shards.job import (
    EVERYTHING,
    WORK,
    FolderLock,
    Job,
    PlannedShard,
    Share,
    check_free,
    check_space,
)
from seqsym.shards.manifest import Manifest, Shard, WrittenSplit
from seqsym.shards.read import StoredSplit
from seqsym.shards.tars import damage, read_digests, write_shard
from seqsym.workers import Died, Pool, cores

BYTES_PER_WORKER = 500_000_000
"""A worker takes seconds to start, so by default each must have this many bytes to write."""
WORKERS_PER_CORE = 2


class Receipt(Shard, ser_json_bytes="hex", val_json_bytes="hex"):
    """A receipt records a finished shard, with all that the manifest will need to know of it.

    Receipts let a job that was interrupted, or shared among processes, make its manifest without
    reading the shards again.
    """

    digests: list[Digest]
    flaws: set[Flaw]


class ShardWriter:
    """A writer makes one shard at a time, in this process or in a worker."""

    def __init__(self, data: Data, job: Job, folder: Path) -> None:
        self.data, self.job, self.folder = data, job, folder
        self.before = Manifest.read(folder) if (folder / Manifest.FILE).exists() else None
        self._listed = {shard.file: shard for shard in self.before.shards()} if self.before else {}
        self._generators: dict[str, Generator] = {}

    def __call__(self, shard: PlannedShard, advance: Callable[[int], object] = int) -> None:
        """Make sure that the shard is there, is undamaged, and has a receipt."""
        if (receipt := self._stored(shard)) and not damage(self.folder, receipt):
            return
        listed = self._listed.get(shard.file)
        intact = listed and not damage(self.folder, listed)
        receipt = self._read(shard, listed) if listed and intact else self._write(shard, advance)
        write_file(self._path(shard), receipt.model_dump_json())

    def is_in(self, shard: PlannedShard) -> bool:
        """Return whether some share of this job, or an earlier job, has written the shard."""
        known = shard.file in self._listed or self._path(shard).exists()
        return known and (self.folder / shard.file).exists()

    def receipt(self, shard: PlannedShard) -> Receipt:
        """Return a shard's receipt, after making the shard or the receipt if either is lacking."""
        while not (receipt := self._stored(shard)):
            self(shard)
        return receipt

    def _path(self, shard: PlannedShard) -> Path:
        return self.folder / WORK / f"{shard.file}.json"

    def _stored(self, shard: PlannedShard) -> Receipt | None:
        try:
            return Receipt.model_validate_json(self._path(shard).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _read(self, shard: PlannedShard, listed: Shard) -> Receipt:
        shape = (self.job.splits[shard.split].length, *self.job.frame_shape)
        path, encoding = self.folder / shard.file, self.job.encoding
        digests = read_digests(path, shard.split, shard.indices, encoding, shape)
        return Receipt(**dict(listed), digests=digests, flaws=set())

    def _write(self, shard: PlannedShard, advance: Callable[[int], object]) -> Receipt:
        if shard.split not in self._generators:
            length = self.job.splits[shard.split].length
            self._generators = {shard.split: self.data.split(shard.split, self.job.seed, length)}
        sequences, path = self._generators[shard.split], self.folder / shard.file
        digests, sha256 = write_shard(path, sequences, shard.indices, self.job.encoding, advance)
        return Receipt(
            file=shard.file,
            count=len(digests),
            sha256=sha256,
            digests=digests,
            flaws=sequences.take_flaws(),
        )


def write_dataset(
    data: Data, job: Job, folder: Path, workers: int | None = None, share: Share = EVERYTHING
) -> Manifest | None:
    """Write the job's splits into `folder`, beside any others of the same dataset that it has.

    Return the manifest, or None while other shares of the job are still to come.
    """
    shards = share.shards(job)
    # Taking the lock leaves a file, so a folder that is not ours is refused before that.
    if not (folder / LOCK).exists():
        check_free(folder, job)
    with FolderLock(folder, share) as lock:
        with lock.joining():
            check_free(folder, job)
            check_space(folder, data, job, shards)
            job.write(folder)
        _write_shards(data, job, folder, shards, workers)
        with lock.leaving() as alone:
            # The job is read again, since a share that joined later may have added splits to it.
            writer = ShardWriter(data, Job.read(folder), folder)
            complete = alone and all(map(writer.is_in, writer.job.shards()))
            return _finish(writer) if complete else None


def _write_shards(
    data: Data, job: Job, folder: Path, shards: list[PlannedShard], workers: int | None
) -> None:
    if workers is None:
        worthwhile = sum(map(job.most_bytes, shards)) // BYTES_PER_WORKER
        workers = cores() if data.recipe.TRAINS_ON_SHARDS else min(cores(), worthwhile)
    elif workers > (most := WORKERS_PER_CORE * cores()):
        notice(f"{most} workers are the most that {cores()} core(s) can use, so only those start.")
        workers = most
    writer, left, pool = ShardWriter(data, job, folder), deque(shards), Pool()
    frames = sum(job.frames(shard) for shard in shards if not (folder / shard.file).exists())

    def serve(write: Callable[..., None]) -> None:
        while not pool.stopped:
            try:
                shard = left.popleft()
            except IndexError:
                return
            write(shard, lambda frames: bar.count(frames, "frames"))

    with progress(job.dataset, frames) as bar:
        if (workers := min(workers, len(shards))) < 2:
            return serve(writer)
        try:
            pool.serve([lambda: serve(pool.start(writer, threads=1))] * workers)
        except Died:
            raise SeqsymError(
                "A worker process died, perhaps for lack of memory. "
                "Run the same command again to go on, with fewer --workers if need be."
            ) from None


def _finish(writer: ShardWriter) -> Manifest:
    """Write the card, the preview and the manifest of a folder that has all its shards."""
    folder, before, manifest = writer.folder, writer.before, _manifest(writer)
    # People add to a dataset's card. If they have edited it, we renew only our YAML header.
    card, text = folder / "README.md", dataset_card(manifest)
    if card.exists():
        head, body = parted(card.read_text(encoding="utf-8-sig", errors="replace"))
        if not (before and body == parted(dataset_card(before))[1]):
            text = (parted(text)[0] if is_our_header(head) else head) + body
    write_file(card, text)
    save_preview(_shown(writer, manifest), folder / "preview.png")
    manifest.write(folder)
    shutil.rmtree(folder / WORK)
    return manifest


def _shown(writer: ShardWriter, manifest: Manifest) -> Sequences:
    """Return the split that the preview shows.

    Unless rendering is slow, making a few sequences again takes less time than indexing a shard.
    """
    name = manifest.shown_split()
    if writer.data.recipe.TRAINS_ON_SHARDS:
        return StoredSplit(writer.folder, manifest, name)
    written = manifest.splits[name]
    return writer.data.split(name, manifest.seed, written.length, written.count)


def _manifest(writer: ShardWriter) -> Manifest:
    """Gather the receipts into a manifest, which keeps the splits that the folder already had."""
    job, before = writer.job, writer.before
    splits, flaws = (dict(before.splits), set(before.flaws)) if before else ({}, set())
    for name, layout in job.splits.items():
        fingerprint, shards = Fingerprint(), []
        for receipt in map(writer.receipt, job.shards(name)):
            shards.append(Shard(**dict(receipt)))
            fingerprint.add(receipt.digests)
            flaws |= receipt.flaws
        splits[name] = WrittenSplit(
            **dict(layout),
            fingerprint=fingerprint.frames_and_labels,
            labels_fingerprint=fingerprint.labels,
            shards=shards,
        )
    ordered = {name: splits[name] for name in SPLITS if name in splits}
    unpaired = tuple(name for name in ordered if name in job.unpaired + (before or job).unpaired)
    return Manifest(
        **{**dict(job), "splits": ordered, "unpaired": unpaired}, flaws=sorted(flaws, key=str)
    )
