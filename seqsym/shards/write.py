"""Writing a dataset's folder, so that the same call again finishes or mends it."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from seqsym.files import exclusive, file_hash, write_whole
from seqsym.generators.data import Data
from seqsym.generators.fingerprint import Digest, Fingerprint
from seqsym.generators.flaws import Flaw
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Generator
from seqsym.shards.card import dataset_card
from seqsym.shards.job import WORK, Job, Piece, check_free, check_space
from seqsym.shards.manifest import Manifest, Shard, WrittenSplit
from seqsym.shards.read import StoredSplit
from seqsym.shards.tally import Tally
from seqsym.shards.tars import damage, read_digests, write_shard
from seqsym.workers import cores, ordered_map

BYTES_PER_WORKER = 500_000_000
"""A worker takes seconds to start, so by default each must have this much to write."""


class _Receipt(Shard):
    flaws: tuple[Flaw, ...] = ()


@dataclass
class _Scribe:
    """Does one shard at a time, in this process or in a worker."""

    data: Data
    job: Job
    folder: Path
    listed: dict[str, _Receipt]
    """The shards in the folder's manifest before this job."""
    tally: Tally
    generators: dict[str, Generator] = field(default_factory=dict)

    def __call__(self, piece: Piece) -> tuple[_Receipt, list[Digest]]:
        path, receipt = self.folder / piece.file, self.folder / WORK / f"{piece.file}.json"
        length, encoding = self.job.splits[piece.split].length, self.job.encoding
        known = self.listed.get(piece.file)
        if receipt.exists():
            known = _Receipt.model_validate_json(receipt.read_bytes())
        if known and not damage(self.folder, known):
            shape = (length, *self.job.frame_shape)
            return known, read_digests(path, piece.split, piece.indices, encoding, shape)

        if piece.split not in self.generators:
            self.generators = {piece.split: self.data.split(piece.split, self.job.seed, length)}
        sequences = self.generators[piece.split]
        digests = write_shard(path, sequences, piece.indices, encoding, self.tally)
        flaws = tuple(sequences.take_flaws())
        shard = _Receipt(file=piece.file, count=len(digests), sha256=file_hash(path), flaws=flaws)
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
        written, flaws = _write_splits(data, job, folder, before, workers)
        splits = (before.splits if before else {}) | written
        manifest = Manifest(
            **{**dict(job), "splits": {name: splits[name] for name in SPLITS if name in splits}},
            flaws=sorted(flaws.union(before.flaws if before else ()), key=str),
        )
        # People add to a dataset's card, so one that has been edited stays.
        card = folder / "README.md"
        if not card.exists() or (before and card.read_bytes() == dataset_card(before).encode()):
            write_whole(card, dataset_card(manifest))
        save_preview(StoredSplit(folder, manifest, manifest.shown_split()), folder / "preview.png")
        manifest.write(folder)
        shutil.rmtree(folder / WORK)
    return manifest


def _write_splits(
    data: Data, job: Job, folder: Path, before: Manifest | None, workers: int | None
) -> tuple[dict[str, WrittenSplit], set[Flaw]]:
    pieces = [piece for split in job.splits for piece in job.pieces(split)]
    if workers is None:
        worthwhile = sum(map(job.most_bytes, pieces)) // BYTES_PER_WORKER
        workers = cores() if data.recipe.TRAINS_ON_SHARDS else min(cores(), worthwhile)
    listed = {shard.file: _Receipt(**dict(shard)) for shard in before.shards()} if before else {}
    tally = Tally({p.file: job.frames(p) for p in pieces if not (folder / p.file).exists()})
    scribe = _Scribe(data, job, folder, listed, tally)
    splits = {}
    flaws: set[Flaw] = set()
    with (
        tally.shown(job.dataset),
        ordered_map(scribe, pieces, min(workers, len(pieces))) as results,
    ):
        for name, layout in job.splits.items():
            fingerprint, shards = Fingerprint(), []
            for _ in job.pieces(name):
                receipt, digests = next(results)
                shards.append(Shard(**receipt.model_dump(exclude={"flaws"})))
                fingerprint.add(digests)
                flaws.update(receipt.flaws)
            splits[name] = WrittenSplit(
                **dict(layout),
                fingerprint=fingerprint.whole,
                labels_fingerprint=fingerprint.labels,
                shards=shards,
            )
    return splits, flaws
