"""Writing a dataset's folder, so that the same call again finishes or mends it."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from seqsym.console import progress
from seqsym.files import exclusive, file_hash, write_whole
from seqsym.generators.data import Data
from seqsym.generators.fingerprint import Digest, Fingerprint
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Generator
from seqsym.shards.card import dataset_card
from seqsym.shards.job import WORK, Job, Piece, check_free, check_space
from seqsym.shards.manifest import Manifest, Shard, WrittenSplit
from seqsym.shards.read import StoredSplit
from seqsym.shards.tars import damage, read_digests, write_shard
from seqsym.workers import cores, ordered_map

BYTES_PER_WORKER = 500_000_000
"""A worker takes seconds to start, so by default each must have this much to write."""


@dataclass
class _Scribe:
    """Does one shard at a time, in this process or in a worker."""

    data: Data
    job: Job
    folder: Path
    listed: dict[str, Shard]
    """The shards in the folder's manifest before this job."""
    generators: dict[str, Generator] = field(default_factory=dict)

    def __call__(self, piece: Piece) -> tuple[Shard, list[Digest]]:
        path, receipt = self.folder / piece.file, self.folder / WORK / f"{piece.file}.json"
        length, encoding = self.job.splits[piece.split].length, self.job.encoding
        known = self.listed.get(piece.file)
        if receipt.exists():
            known = Shard.model_validate_json(receipt.read_bytes())
        if known and not damage(self.folder, known):
            shape = (length, *self.job.frame_shape)
            return known, read_digests(path, piece.split, piece.indices, encoding, shape)

        if piece.split not in self.generators:
            self.generators = {piece.split: self.data.split(piece.split, self.job.seed, length)}
        digests = write_shard(path, self.generators[piece.split], piece.indices, encoding)
        shard = Shard(file=piece.file, count=len(digests), sha256=file_hash(path))
        write_whole(receipt, shard.model_dump_json())
        return shard, digests


def write_dataset(data: Data, job: Job, folder: Path, workers: int | None = None) -> Manifest:
    """Write the job's splits into `folder`, beside any others of the same dataset that it has."""
    check_free(folder, job)  # before the lock, which leaves a file
    with exclusive(folder):
        check_free(folder, job)
        check_space(folder, job)
        job.write(folder)
        before = Manifest.read(folder) if (folder / Manifest.FILE).exists() else None
        listed = {shard.file: shard for shard in before.shards()} if before else {}
        splits = dict(before.splits if before else {})
        splits.update(_write_splits(_Scribe(data, job, folder, listed), workers))

        manifest = Manifest(
            **{**dict(job), "splits": {name: splits[name] for name in SPLITS if name in splits}}
        )
        # People add to a dataset's card, so one that has been edited stays.
        card = folder / "README.md"
        if not card.exists() or (before and card.read_bytes() == dataset_card(before).encode()):
            write_whole(card, dataset_card(manifest))
        save_preview(StoredSplit(folder, manifest, manifest.shown_split()), folder / "preview.png")
        manifest.write(folder)
        shutil.rmtree(folder / WORK)
    return manifest


def _write_splits(scribe: _Scribe, workers: int | None) -> Iterator[tuple[str, WrittenSplit]]:
    job = scribe.job
    pieces = [piece for split in job.splits for piece in job.pieces(split)]
    if workers is None:
        workers = min(cores(), sum(map(job.most_bytes, pieces)) // BYTES_PER_WORKER)
    with (
        progress(job.dataset, sum(map(job.most_bytes, pieces))) as bar,
        ordered_map(scribe, pieces, min(workers, len(pieces))) as results,
    ):
        for name, layout in job.splits.items():
            fingerprint, shards = Fingerprint(), []
            for piece in job.pieces(name):
                shard, digests = next(results)
                shards.append(shard)
                fingerprint.add(digests)
                bar.advance(job.most_bytes(piece), note=shard.file)
            written = WrittenSplit(
                **dict(layout),
                fingerprint=fingerprint.whole,
                labels_fingerprint=fingerprint.labels,
                shards=shards,
            )
            yield name, written
