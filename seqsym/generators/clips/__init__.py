"""Clips are the user's own sequences. Each sequence of the dataset is a window of one clip.

`source.py` loads a source, with `read.py` to decode it and `cache.py` to keep it. `folder.py` and
`names.py` find a folder's clips, `decoders.py`, `arrays.py` and `labels.py` read the files, and
`levels.py` scales their frames. `split.py` deals the clips to train, val and test, by the
recordings that `recordings.py` finds.
"""

from dataclasses import dataclass, replace
from typing import SupportsInt

import numpy as np
import torch
from torch import Tensor

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.actions import Actions
from seqsym.generators.clips.read import NewClip, read_clip
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.source import Clips, Origin, load_clips, load_with_split_of
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.draws import Epochs
from seqsym.generators.recipe import Split
from seqsym.generators.sequences import Batch, Device, Factors, Generator
from seqsym.sources.source import Integers, SourceInfo

__all__ = ["FAMILY", "ClipsData", "ClipsGenerator", "ClipsRecipe", "NewClip", "read_clip"]


@dataclass(frozen=True)
class ClipsData(Data):
    recipe: ClipsRecipe
    clips: Clips

    @classmethod
    def load(cls, recipe: ClipsRecipe, locations: Locations) -> "ClipsData":
        if not isinstance(trained := locations.trained_with, ClipsRecipe):
            clips = load_clips(locations.source, recipe, locations.wanted)
        elif (recipe.names, recipe.axes) == (trained.names, trained.axes):
            clips = load_with_split_of(
                load_clips(locations.source, trained, locations.wanted), recipe
            )
        else:
            raise SeqsymError(
                "`names` and `axes` say what the clips are, so with others the run's test clips "
                "could not be told from those that it trained on. Leave them as they were."
            )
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
        return Actions(size, of, self.clips.actions_sha256) if size is not None else None

    def _clips_of(self, split: Split) -> Integers:
        rows = self.clips.held["val" if split.name == "val" else split.part]
        # The probes' splits leave out the clips of unknown class, which would count as one class.
        labelled = rows[~self.clips.unlabelled[rows]]
        return labelled if split.all_classes and len(labelled) else rows

    def length(self, split: Split) -> int:
        """A split's sequences are short enough for at least half of its clips to give one."""
        clip, _, lengths = self.clips.stretches
        longest = np.maximum.reduceat(lengths, np.flatnonzero(np.diff(clip, prepend=-1)))
        lengths = np.sort(longest[self._clips_of(split)])
        return min(self.recipe.length(split), int(lengths[(len(lengths) - 1) // 2]))

    def generator(self, split: Split, seed: int, length: int, count: int) -> "ClipsGenerator":
        (clip_of, start, lengths), chosen = self.clips.stretches, self._clips_of(split)
        rank = np.full(len(self.clips.lengths), -1)
        rank[chosen] = np.arange(len(chosen))
        rows = np.flatnonzero((rank[clip_of] >= 0) & (lengths >= length))
        rows = rows[rank[clip_of[rows]].argsort(kind="stable")]
        if not len(rows):
            raise SeqsymError(
                f"No clip of {split.name} has {length} frames in a row. Choose fewer."
            )
        group = self.clips.group
        pairs = _pairs(rows, group[clip_of[rows]]) if split.paired and group is not None else []
        sets = np.array(pairs) if pairs else rows[:, None]
        # Training takes every window, and the other splits take windows that do not overlap.
        step = 1 if split.name == "train" else length
        windows = (lengths[sets].min(1) - length) // step + 1
        which = np.repeat(np.arange(len(sets)), windows)
        firsts = step * (np.arange(len(which)) - np.repeat(windows.cumsum() - windows, windows))
        order = firsts.argsort(kind="stable")
        stretch = sets[which[order]]
        clip = clip_of[stretch].ravel()
        first = (start[stretch] + firsts[order, None]).ravel() * self.recipe.stride
        split = replace(split, paired=bool(pairs))
        return ClipsGenerator(self.clips, clip, first, split, seed, length, min(count, len(clip)))


def _describe(clips: Clips) -> None:
    """Tell the user what was found, and how it was split."""
    known, classes = clips.entry.index.keys(), len(np.unique(clips.label[~clips.unlabelled]))
    by = "folder" if "filed" in known else "group" if known & {"group", "together"} else "clip"
    counts = ", ".join(f"{len(rows):,} for {name}" for name, rows in clips.held.items())
    clips.skipped.report()
    notice(
        f"Found {len(clips.lengths):,} clips of up to {clips.lengths.max():,} frames in "
        f"{classes:,} class(es), and split them by {by}: {counts}."
    )
    if gaps := len(clips.stretches[0]) - len(clips.lengths):
        notice(f"The clips are cut at {gaps:,} gap(s) in their frames, which no sequence crosses.")
    if clips.white:
        notice(f"The value {clips.white:g} is white.")
    if clips.list_file:
        notice(f"The files of each clip are listed in {clips.list_file}.")


def _pairs(rows: Integers, groups: Integers) -> list[tuple[int, int]]:
    """Pair each clip with the next one of its group. A clip that finds no partner is left out."""
    pairs, waiting = [], dict[int, int]()
    for row, key in zip(rows.tolist(), groups.tolist(), strict=True):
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

    def motions(self) -> Integers | None:
        """Return each window's group, where the clips have groups."""
        return None if self.clips.group is None else self.clips.group[self._clip[: self.count]]

    def origin(self, clip: SupportsInt, frame: SupportsInt) -> Origin:
        """Find where a window begins in the user's files, from its `object` and `start.frame`."""
        return self.clips.origin(int(clip), int(frame))


FAMILY = Family(ClipsRecipe, ClipsData)
