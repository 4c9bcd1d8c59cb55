"""Reading a split from its shards, by index."""

from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.generators.recipe import split_named
from seqsym.generators.sequences import Batch, Device, Indices, Sequences, index_array
from seqsym.shards.manifest import Manifest
from seqsym.shards.tars import Place, damage, locate, read_sample


class StoredSplit(Sequences):
    """A shard is checked against the manifest before its first sample is given out."""

    def __init__(self, folder: Path, manifest: Manifest, split: str) -> None:
        self.split = split_named(split)
        if split not in manifest.splits:
            raise SeqsymError(
                f"{folder} has no {split} split, only {', '.join(manifest.splits)}. "
                f"Add it with `seqsym generate --split {split}`."
            )
        self.folder, self.encoding, self.written = folder, manifest.encoding, manifest.splits[split]
        self.frame_shape = manifest.frame_shape
        self.count, self.length = self.written.count, self.written.length
        self._firsts = [0, *accumulate(shard.count for shard in self.written.shards)]
        self._places: dict[int, np.ndarray] = {}
        if self._firsts[-1] != self.count:
            raise SeqsymError(f"In {folder / manifest.FILE}, {split}'s shards do not add up.")

    def check(self) -> None:
        """Check every shard now, and not hours into a run."""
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
                raise IndexError(f"{self.split.name} has {self.count} sequences, so no {index}")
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
