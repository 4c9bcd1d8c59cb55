"""This module reads a folder of shards, and checks it against its manifest and our fingerprints."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, published_fingerprint
from seqsym.generators.fingerprint import Fingerprint
from seqsym.generators.recipe import split_named
from seqsym.generators.sequences import Batch, Device, Indices, Sequences, index_array
from seqsym.shards.job import Job
from seqsym.shards.manifest import Manifest
from seqsym.shards.tars import Place, damage, locate, read_digests, read_sample


class StoredSplit(Sequences):
    """This is a split that is read from shards.

    Each shard is checked against the manifest before its first sample is given out.
    """

    def __init__(self, folder: Path, manifest: Manifest, split: str) -> None:
        self.split = split_named(split)
        if split in manifest.unpaired:
            self.split = replace(self.split, paired=False)
        if split not in manifest.splits:
            raise SeqsymError(
                f"{folder} has no {split} split, only {', '.join(manifest.splits)}. "
                f"Add it with `seqsym generate --split {split}`."
            )
        self.folder, self.encoding, self.written = folder, manifest.encoding, manifest.splits[split]
        self.frame_shape, self.recipe = manifest.frame_shape, manifest.parsed_recipe()
        self.sources, self.seed = manifest.sources, manifest.seed
        self.count, self.length = self.written.count, self.written.length
        self._firsts = [0, *accumulate(shard.count for shard in self.written.shards)]
        self._places: dict[int, np.ndarray] = {}
        if self._firsts[-1] != self.count:
            raise SeqsymError(f"In {folder / manifest.FILE}, {split}'s shards do not add up.")

    def check(self) -> None:
        """Check every shard now, so that a damaged one is not found hours into a run."""
        with progress(f"Checking {self.split.name} shards", len(self.written.shards)) as bar:
            for number in range(len(self.written.shards)):
                self._places_in(number)
                bar.advance()

    def indices_in(self, number: int) -> range:
        return range(self._firsts[number], self._firsts[number + 1])

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        samples = []
        for index in index_array(indices).tolist():
            if index >= self.count:
                raise IndexError(
                    f"{self.split.name} has {self.count} sequences, so there is no {index}."
                )
            number = bisect_right(self._firsts, index) - 1
            place = Place(*self._places_in(number)[index - self._firsts[number]])
            with (self.folder / self.written.shards[number].file).open("rb") as file:
                shape = (self.length, *self.frame_shape)
                samples.append(read_sample(file, place, self.encoding, shape))
        if not samples:
            raise SeqsymError("A batch from shards needs at least one index.")
        frames, labels = zip(*samples, strict=True)
        pixels = torch.from_numpy(np.stack(frames)).to(device)
        return Batch.from_labels(pixels, labels)

    def _places_in(self, number: int) -> np.ndarray:
        if number not in self._places:
            shard = self.written.shards[number]
            if problem := damage(self.folder, shard):
                raise SeqsymError(
                    f"In {self.folder}, {problem}. The command that generated it will mend it."
                )
            path, indices = self.folder / shard.file, self.indices_in(number)
            self._places[number] = np.array(locate(path, self.split.name, indices, self.encoding))
        return self._places[number]


class Finding(NamedTuple):
    """A finding is the outcome of one check by `seqsym verify`, with a line that describes it."""

    ok: bool
    text: str


def read_manifest(folder: Path) -> Manifest:
    """Return a folder's manifest, and refuse a folder whose writing has not finished."""
    if (folder / Job.FILE).exists():
        raise SeqsymError(f"{folder} is unfinished. Run the same `seqsym generate` command again.")
    return Manifest.read(folder)


def verify(folder: Path) -> Iterator[Finding]:
    manifest = read_manifest(folder)
    for name in manifest.unlisted(folder):
        yield Finding(False, f"{name} is not in the manifest; move it away")
    for name, written in manifest.splits.items():
        problems = _problems(StoredSplit(folder, manifest, name))
        yield from (Finding(False, problem) for problem in problems)
        if not problems:
            ok, verdict = _against_published(manifest, name)
            yield Finding(ok, f"{name}: {written.count:,} sequences match the manifest; {verdict}")


def _problems(stored: StoredSplit) -> list[str]:
    name, written = stored.split.name, stored.written
    problems, fingerprint = [], Fingerprint()
    shape = (stored.length, *stored.frame_shape)
    with progress(name, len(written.shards)) as bar:
        for number, shard in enumerate(written.shards):
            if problem := damage(stored.folder, shard):
                problems.append(problem)
            else:
                path, indices = stored.folder / shard.file, stored.indices_in(number)
                fingerprint.add(read_digests(path, name, indices, stored.encoding, shape))
            bar.advance()
    found = (fingerprint.frames_and_labels, fingerprint.labels)
    if not problems and found != (written.fingerprint, written.labels_fingerprint):
        problems.append(f"{name}: the frames and labels do not have the manifest's fingerprint")
    return problems


def _against_published(manifest: Manifest, name: str) -> Finding:
    """Compare a split's fingerprint with the one in its built-in recipe, if the two
    should agree.
    """
    recipe, split, written = manifest.parsed_recipe(), split_named(name), manifest.splits[name]
    standard = built_in().get(recipe.name)
    if standard is None or standard.definition() != recipe.definition():
        return Finding(True, "no fingerprint is published for this recipe")
    for what, value, usual in (
        ("seed", manifest.seed, 0),
        ("count", written.count, standard.count(split)),
        ("length", written.length, standard.length(split)),
    ):
        if value != usual:
            return Finding(True, f"a fingerprint is published only for a {what} of {usual:,}")

    for kind, found in (("frames", written.fingerprint), ("labels", written.labels_fingerprint)):
        published = published_fingerprint(recipe.name, kind, manifest.sources, name)
        if published == found:
            subject = "the fingerprint" if kind == "frames" else "the labels' fingerprint"
            return Finding(True, f"{subject} is the published one")
        if published:
            drifted = [source.name for source in manifest.sources.values() if not source.published]
            cause = (
                f"{drifted[0]} decoded to other pixels than ours, so a decoder or a package differs"
                if drifted
                else "the sources are right, so the generator or the files were changed"
            )
            return Finding(False, f"the fingerprint is NOT the published one: {cause}")
    return Finding(True, "no fingerprint is published for these sources")


def is_folder(name: str | Path) -> bool:
    """Return whether `name` is a folder of shards. A built-in name wins over a folder so named."""
    return not (isinstance(name, str) and name in built_in()) and Path(name).expanduser().is_dir()
