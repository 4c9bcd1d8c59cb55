"""Clips: the user's own sequences. A sequence is a window of one clip."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.clips.read import SPLITS, Clips, load_clips
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.draws import Draws, Epochs
from seqsym.generators.recipe import Recipe, Split
from seqsym.generators.sequences import Batch, Device, Factors, Generator
from seqsym.sources.source import Integers, SourceInfo

HELD_OUT = 0.1
"""The share of the clips, or of their groups, that is for `test`; as many again are for `val`."""
FEW_GROUPS = 5


def _axes(text: str) -> str:
    if text and sorted(text.upper()) not in (sorted("NTHW"), sorted("NTHWC")):
        raise ValueError("should put N, T, H, W and perhaps C in order, as in TNHW or NTCHW")
    return text.upper()


class ClipsRecipe(Recipe):
    FRAME = (32, 32, 3)
    HAS_STANDARD = False

    size: int = Field(default=32, ge=8, le=512, multiple_of=8)
    axes: Annotated[str, AfterValidator(_axes)] = ""
    """The order of an array's axes, where its shape leaves that open."""


@dataclass(frozen=True)
class ClipsData(Data):
    recipe: ClipsRecipe
    clips: Clips

    @classmethod
    def load(cls, recipe: ClipsRecipe, locations: Locations) -> "ClipsData":
        shortest = recipe.context + recipe.predicted
        data = cls(recipe, load_clips(locations.source, recipe.size, recipe.axes, shortest))
        counts = ", ".join(f"{len(rows):,} for {name}" for name, rows in data.held.items())
        clips = data.clips
        by = "folder" if clips.filed is not None else "clip" if clips.group is None else "group"
        notice(
            f"Found {len(clips.lengths):,} clips of up to {clips.lengths.max():,} frames in "
            f"{len(np.unique(clips.label)):,} class(es), and split them by {by}: {counts}."
        )
        tested = FEW_GROUPS if clips.group is None else len(set(clips.group[data.held["test"]]))
        if tested < FEW_GROUPS:
            notice(
                f"Warning: test has only {tested} group(s), so a stranger often moves alike, and "
                "the unrelated control is lower than chance would be."
            )
        return data

    @property
    def sources(self) -> dict[str, SourceInfo]:
        return {"clips": self.clips.info}

    @cached_property
    def held(self) -> dict[str, Integers]:
        """The clips of train, val and test, with those of one group side by side."""
        if self.clips.filed is not None:
            return _by_folder(self.clips.filed)
        given = np.arange(len(self.clips.lengths)) if self.clips.group is None else self.clips.group
        _, group, sizes = np.unique(given, return_inverse=True, return_counts=True)
        if len(sizes) < 3:
            raise SeqsymError(
                "Clips need to be three or more, in as many groups, to train, tune and test on "
                f"different ones, and there are {len(sizes)}. Cut a long video into several."
            )
        # Groups that make a pair come first, so that they are the ones to be scored.
        order = np.lexsort([Draws(0, "clips", np.arange(len(sizes))).bits("split"), sizes < 2])
        place, held_out = order.argsort()[group], 2 * max(1, round(HELD_OUT * len(sizes)))
        part = np.where(place < held_out, 2 - place % 2, 0)
        rows = place.argsort(kind="stable")
        return {name: rows[part[rows] == n] for n, name in enumerate(SPLITS)}

    def _clips_of(self, split: Split) -> Integers:
        return self.held["val" if split.name == "val" else split.part]

    def length(self, split: Split) -> int:
        """No longer than half of the split's clips are."""
        lengths = np.sort(self.clips.lengths[self._clips_of(split)])
        return min(self.recipe.length(split), int(lengths[(len(lengths) - 1) // 2]))

    def generator(self, split: Split, seed: int, length: int, count: int) -> "ClipsGenerator":
        rows = self._clips_of(split)
        rows = rows[self.clips.lengths[rows] >= length]
        if not len(rows):
            raise SeqsymError(f"No clip of {split.name} has {length} frames. Choose fewer.")
        pairs = _pairs(rows, self.clips.group) if split.paired else []
        sets = np.array(pairs) if pairs else rows[:, None]
        # Training takes every window, and the other splits those that do not overlap.
        stride = 1 if split.name == "train" else length
        windows = (self.clips.lengths[sets].min(1) - length) // stride + 1
        which = np.repeat(np.arange(len(sets)), windows)
        firsts = stride * (np.arange(len(which)) - np.repeat(windows.cumsum() - windows, windows))
        order = firsts.argsort(kind="stable")
        clip, first = sets[which[order]].ravel(), np.repeat(firsts[order], sets.shape[1])
        split = replace(split, paired=bool(pairs))
        return ClipsGenerator(self.clips, clip, first, split, seed, length, min(count, len(clip)))


def _by_folder(filed: Integers) -> dict[str, Integers]:
    """With only one folder beside train, that one is for test, and val is a tenth of train."""
    train, val, test = (np.flatnonzero(filed == number) for number in range(len(SPLITS)))
    if not (len(val) and len(test)):
        if len(train) < 2:
            raise SeqsymError("The train folder needs two clips or more, since one goes to val.")
        shuffled = train[Draws(0, "clips", train).bits("split").argsort()]
        test, held_out = np.concatenate([val, test]), max(1, round(HELD_OUT * len(train)))
        val, train = np.sort(shuffled[:held_out]), np.sort(shuffled[held_out:])
    return dict(zip(SPLITS, (train, val, test), strict=True))


def _pairs(rows: Integers, group: Integers | None) -> list[tuple[int, int]]:
    pairs, waiting = [], dict[int, int]()
    for row, key in zip(rows.tolist(), [] if group is None else group[rows].tolist(), strict=False):
        if key in waiting:
            pairs.append((waiting.pop(key), row))
        else:
            waiting[key] = row
    return pairs


class ClipsGenerator(Generator):
    """Its only factor is the first frame of the window. Velocities are the user's labels."""

    made_to_order = False
    units = {"frame": 1}  # noqa: RUF012

    def __init__(
        self,
        clips: Clips,
        clip: Integers,
        first: Integers,
        split: Split,
        seed: int,
        length: int,
        count: int,
    ) -> None:
        super().__init__(split, seed, length, count)
        self.clips, self.frame_shape = clips, clips.frame_shape
        self._clip, self._first, self._epochs = clip, first, Epochs(seed, len(clip))

    def draw(self, indices: Integers) -> Factors:
        windows = self._epochs(indices) if self.split.name == "train" else indices % len(self._clip)
        clip = self._clip[windows]
        return Factors(clip, self.clips.label[clip], {"frame": self._first[windows]}, {}, {})

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        frames = self.clips.frames(factors.object, factors.start["frame"], self.length)
        return torch.from_numpy(frames).to(device)

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        columns = torch.from_numpy(self.clips.velocity[factors.object]).T
        velocity = {f"factor_{number}": column for number, column in enumerate(columns)}
        return super().labelled(frames, index, factors)._replace(velocity=velocity)


FAMILY = Family(ClipsRecipe, ClipsData)
