"""Writing a dataset's folder, so that the same call again finishes or mends it."""

import shutil
from collections import deque
from pathlib import Path

from seqsym.files import LOCK, write_whole
from seqsym.generators.data import Data
from seqsym.generators.fingerprint import Fingerprint
from seqsym.generators.preview import save_preview
from seqsym.generators.recipe import SPLITS
from seqsym.shards.card import dataset_card
from seqsym.shards.job import WORK, Job, Piece, check_free, check_space
from seqsym.shards.manifest import Manifest, WrittenSplit
from seqsym.shards.parts import WHOLE, Part, Turn
from seqsym.shards.read import StoredSplit
from seqsym.shards.scribe import Scribe
from seqsym.shards.tally import Tally
from seqsym.workers import cores, ordered_map

BYTES_PER_WORKER = 500_000_000
"""A worker takes seconds to start, so by default each must have this much to write."""


def write_dataset(
    data: Data, job: Job, folder: Path, workers: int | None = None, part: Part = WHOLE
) -> Manifest | None:
    """Write the job's splits into `folder`, beside any others of the same dataset that it has.

    Gives None while other parts are still to come.
    """
    pieces = part.pieces(job)
    if not (folder / LOCK).exists():  # before the lock, which leaves a file
        check_free(folder, job)
    with Turn(folder, part) as turn:
        with turn.joining():
            check_free(folder, job)
            check_space(folder, job, pieces)
            job.write(folder)
        _write_shards(data, job, folder, pieces, workers)
        with turn.leaving() as alone:
            scribe = Scribe(data, Job.read(folder), folder)  # a later part may have added splits
            complete = alone and all(map(scribe.is_in, scribe.job.pieces()))
            return _finish(scribe) if complete else None


def _write_shards(
    data: Data, job: Job, folder: Path, pieces: list[Piece], workers: int | None
) -> None:
    if workers is None:
        worthwhile = sum(map(job.most_bytes, pieces)) // BYTES_PER_WORKER
        workers = cores() if data.recipe.TRAINS_ON_SHARDS else min(cores(), worthwhile)
    tally = Tally({p.file: job.frames(p) for p in pieces if not (folder / p.file).exists()})
    scribe = Scribe(data, job, folder, tally)
    with tally.shown(job.dataset), ordered_map(scribe, pieces, min(workers, len(pieces))) as done:
        deque(done, maxlen=0)


def _finish(scribe: Scribe) -> Manifest:
    folder, before, manifest = scribe.folder, scribe.before, _manifest(scribe)
    # People add to a dataset's card, so one that has been edited stays.
    card = folder / "README.md"
    if not card.exists() or (before and card.read_bytes() == dataset_card(before).encode()):
        write_whole(card, dataset_card(manifest))
    save_preview(StoredSplit(folder, manifest, manifest.shown_split()), folder / "preview.png")
    manifest.write(folder)
    shutil.rmtree(folder / WORK)
    return manifest


def _manifest(scribe: Scribe) -> Manifest:
    job, before = scribe.job, scribe.before
    splits, flaws = (dict(before.splits), set(before.flaws)) if before else ({}, set())
    for name, layout in job.splits.items():
        fingerprint, shards = Fingerprint(), []
        for receipt in map(scribe.receipt, job.pieces(name)):
            shards.append(receipt.shard())
            fingerprint.add(receipt.digests)
            flaws |= receipt.flaws
        splits[name] = WrittenSplit(
            **dict(layout),
            fingerprint=fingerprint.whole,
            labels_fingerprint=fingerprint.labels,
            shards=shards,
        )
    ordered = {name: splits[name] for name in SPLITS if name in splits}
    return Manifest(**{**dict(job), "splits": ordered}, flaws=sorted(flaws, key=str))
