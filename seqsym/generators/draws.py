"""These random numbers depend only on a seed, a split, a name and an index.

They come from SplitMix64, whose n-th output can be computed without those before it.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqsym.sources.source import Integers

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def splitmix64(key: int, indices: Integers) -> NDArray[np.uint64]:
    """Return the outputs at `indices`, counted from 0, of SplitMix64 started in the state `key`."""
    bits = np.uint64(key) + (indices.astype(np.uint64) + np.uint64(1)) * _GAMMA
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


@dataclass(frozen=True)
class Draws:
    """Each draw gives one random number for each of the `indices`.

    Every name has a stream of its own, so adding or changing one draw leaves the others alone.
    """

    seed: int
    split: str
    indices: Integers

    def bits(self, name: str) -> NDArray[np.uint64]:
        """Return 64 random bits for each index."""
        digest = hashlib.sha256(f"seqsym/{self.seed}/{self.split}/{name}".encode()).digest()
        return splitmix64(int.from_bytes(digest[:8], "big"), self.indices)

    def between(self, name: str, low: int | Integers, high: int | Integers) -> Integers:
        """Return uniform whole numbers from `low` to `high`, with both ends included."""
        choices = np.asarray(high - low + 1).astype(np.uint64)
        return low + (self.bits(name) % choices).astype(np.int64)


class Epochs:
    """This maps places in an endless training stream to indices of a finite split.

    Every epoch visits each index once, in an order that depends on the seed and the epoch.
    """

    def __init__(self, seed: int, count: int) -> None:
        self.draws, self.count = Draws(seed, "train", np.arange(count)), count
        self.epoch, self.order = -1, np.arange(0)

    def __call__(self, places: Integers) -> Integers:
        epochs, indices = np.divmod(places, self.count)
        for epoch in np.unique(epochs).tolist():
            if epoch != self.epoch:
                self.epoch, self.order = epoch, self.draws.bits(f"epoch {epoch}").argsort()
            indices[epochs == epoch] = self.order[indices[epochs == epoch]]
        return indices
