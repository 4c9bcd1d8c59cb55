"""Clips are the user's own sequences. Each sequence of the dataset is a window of one clip.

`source.py` loads a source, with `read.py` to decode it and `cache.py` to keep it. `folder.py` and
`names.py` find a folder's clips, `decoders.py`, `arrays.py` and `labels.py` read the files,
`levels.py` scales their frames, and `split.py` deals the clips to train, val and test.
"""

from dataclasses import dataclass, replace
from typing import SupportsInt

import numpy as np
import torch
from torch import Tensor

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.actions import Actions
from seqsym.generators.clips.read import read_clip
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.source import Clips, Origin, load_clips
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.draws import Epochs
from seqsym.generators.recipe import Split
from seqsym.generators.sequences import Batch, Device, Factors, Generator
from seqsym.sources.source import Integers, SourceInfo

__all__ = ["FAMILY", "ClipsData", "ClipsGenerator", "ClipsRecipe", "read_clip"]

FEW_GROUPS = 5


@dataclass(frozen=True)
class ClipsData(Data):
    recipe: ClipsRecipe
    clips: Clips

    @classmethod
    def load(cls, recipe: ClipsRecipe, locations: Locations) -> "ClipsData":
        clips = load_clips(locations.source, recipe, locations.wanted)
        _describe(clips)
        return cls(recipe, clips)

    @property
    def sources(self) -> dict[str, SourceInfo]:
        return {"clips": self.clips.info}

    @property
    def white(self) -> float | None:
        return self.clips.white

    def recorded_actions(self) -> Actions | None:
        def of(batch: Batch) -> Tensor:
            clips, firsts = np.asarray(batch.object), batch.start["frame"].numpy()
            return torch.tensor(self.clips.actions(clips, firsts, batch.frames.shape[1]))

        size = self.clips.action_size
        return Actions(size, of, self.clips.actions_sha256) if size else None

    def _clips_of(self, split: Split) -> Integers:
        rows = self.clips.held["val" if split.name == "val" else split.part]
        # The probes' splits leave out the clips of unknown class, which would count as one class.
        labelled = rows[~self.clips.unlabelled[rows]]
        return labelled if split.all_classes and len(labelled) else rows

    def length(self, split: Split) -> int:
        """A split's sequences are short enough for at least half of its clips to give one."""
        lengths = np.sort(self.clips.lengths[self._clips_of(split)])
        return min(self.recipe.length(split), int(lengths[(len(lengths) - 1) // 2]))

    def generator(self, split: Split, seed: int, length: int, count: int) -> "ClipsGenerator":
        rows = self._clips_of(split)
        rows = rows[self.clips.lengths[rows] >= length]
        if not len(rows):
            raise SeqsymError(f"No clip of {split.name} has {length} frames. Choose fewer.")
        pairs = _pairs(rows, self.clips.ties.group) if split.paired else []
        sets = np.array(pairs) if pairs else rows[:, None]
        # Training takes every window, and the other splits take windows that do not overlap.
        step = 1 if split.name == "train" else length
        windows = (self.clips.lengths[sets].min(1) - length) // step + 1
        which = np.repeat(np.arange(len(sets)), windows)
        firsts = step * (np.arange(len(which)) - np.repeat(windows.cumsum() - windows, windows))
        order = firsts.argsort(kind="stable")
        clip = sets[which[order]].ravel()
        first = np.repeat(firsts[order], sets.shape[1]) * self.recipe.stride
        split = replace(split, paired=bool(pairs))
        return ClipsGenerator(self.clips, clip, first, split, seed, length, min(count, len(clip)))


def _describe(clips: Clips) -> None:
    """Tell the user what was found, and how it was split."""
    ties, classes = clips.ties, len(np.unique(clips.label[~clips.unlabelled]))
    ungrouped = ties.group is None and ties.together is None
    by = "folder" if ties.filed is not None else "clip" if ungrouped else "group"
    counts = ", ".join(f"{len(rows):,} for {name}" for name, rows in clips.held.items())
    notice(
        f"Found {len(clips.lengths):,} clips of up to {clips.lengths.max():,} frames in "
        f"{classes:,} class(es), and split them by {by}: {counts}."
    )
    if clips.white:
        notice(f"The value {clips.white:g} is white.")
    if clips.list_file:
        notice(f"The files of each clip are listed in {clips.list_file}.")
    if ties.group is not None and (tested := len(set(ties.group[clips.held["test"]]))) < FEW_GROUPS:
        notice(
            f"Warning: test has only {tested} group(s), so a sequence of another pair often moves "
            "alike, and the unrelated control is lower than chance would be."
        )


def _pairs(rows: Integers, group: Integers | None) -> list[tuple[int, int]]:
    """Pair each clip with the next one of its group. A clip that finds no partner is left out."""
    pairs, waiting = [], dict[int, int]()
    for row, key in zip(rows.tolist(), [] if group is None else group[rows].tolist(), strict=False):
        if key in waiting:
            pairs.append((waiting.pop(key), row))
        else:
            waiting[key] = row
    return pairs


class ClipsGenerator(Generator):
    """A window's `object` is its clip's number, and its only factor is its first frame.

    Its velocities are the user's own labels.
    """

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

    def origin(self, clip: SupportsInt, frame: SupportsInt) -> Origin:
        """Find where a window begins in the user's files, from its `object` and `start.frame`."""
        return self.clips.origin(int(clip), int(frame))


FAMILY = Family(ClipsRecipe, ClipsData)
