"""Clips are split into train, val and test, so that nothing that is scored was trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from seqsym.errors import SeqsymError
from seqsym.generators.clips.findings import Findings
from seqsym.generators.draws import Draws
from seqsym.sources.pictures import PART_FOLDERS
from seqsym.sources.source import Integers

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, BESIDE = 0, 1, 2, -1
HELD_OUT = 0.1
"""This share of the clips, or of their groups, is for `test`, and as many again are for `val`."""

Held = dict[str, Integers]
"""Each split holds some clips, which are given by their numbers."""

HALF_FILED = (
    "Warning: the folder(s) {names} do not decide the split, since that takes both a train folder "
    "and a val or test folder. Their clips are split at random with all the others."
)


class TooFew(SeqsymError):
    """The clips are too few, or too few of them differ, for each split to have its own."""


def makes_a_split(files: Iterable[PurePosixPath]) -> bool:
    """Tell whether some of the files are in a train folder, and some in a val or test folder."""
    filed = set(map(filed_under, files))
    return TRAIN in filed and max(filed) > TRAIN


def by_their_folders(files: Sequence[PurePosixPath], findings: Findings) -> Integers | None:
    """Give the split that each file's folders name, or None if the folders make no split."""
    filed = list(map(filed_under, files))
    if makes_a_split(files):
        return np.array(filed)
    # One such folder may as well be a class, as "train" is beside "car", or "test" by "control".
    if len(set(filed)) > 1:
        findings.add(HALF_FILED, *(SPLITS[split] for split in sorted(set(filed) - {BESIDE})))
    return None


def filed_under(file: PurePosixPath) -> int:
    for folder in (folder.lower() for folder in file.parts[:-1]):
        if folder in PART_FOLDERS:
            return VAL if folder.startswith("val") else SPLITS.index(PART_FOLDERS[folder])
    return BESIDE


@dataclass(frozen=True)
class Ties:
    """Ties are what the split must respect. Each has an entry for every clip."""

    filed: Integers | None
    """The user's folders put a clip in this split."""
    group: Integers | None
    """Clips with the same number share a transformation, and can be scored as a pair."""
    together: Integers | None
    """Clips with the same number have the same {group} in their names, and are no pair."""
    first_equal: Integers
    """Clips with the same number have the same frames."""

    def split(self, keep_equal_together: bool) -> Held:
        group = self.group
        if group is not None and self.filed is not None:
            # A group label names a motion, and the user's train and test folders may show the same
            # motion on different objects. So the label keeps clips together only within a folder.
            group = group * len(SPLITS) + self.filed
        ties = [tie for tie in (group, self.together) if tie is not None]
        ties += [self.first_equal] if keep_equal_together else []
        if self.filed is not None:
            return _by_folder(self.filed, self._joined(ties))
        return _at_random(ties[0] if len(ties) == 1 else self._joined(ties), self.group)

    def parts_equal_clips(self, held: Held) -> bool:
        """Tell whether two equal clips are in different splits."""
        kinds = np.concatenate([np.unique(self.first_equal[rows]) for rows in held.values()])
        return len(np.unique(kinds)) < len(kinds)

    def _joined(self, ties: Sequence[Integers]) -> Integers:
        """Join the clips that any chain of ties connects. A set is known by its first clip."""
        clips = np.arange(count := len(self.first_equal))
        others = np.concatenate([clips, *map(_first_alike, ties)])
        links = (np.ones(len(others)), (np.tile(clips, len(ties) + 1), others))
        return _first_alike(connected_components(coo_matrix(links, (count, count)), False)[1])


def _first_alike(keys: Integers) -> Integers:
    _, firsts, kind = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[kind]


def _at_random(sets: Integers, group: Integers | None) -> Held:
    """Deal whole sets of clips to the splits. Within a split, a set's clips stand side by side."""
    names, set_of = np.unique(sets, return_inverse=True)
    if len(names) < len(SPLITS):
        raise TooFew(
            "Clips need to be three or more, in as many groups, to train, tune and test on "
            f"different ones, and there are {len(names)}. If a folder holds the frames of several "
            "clips, say so as in `--set 'names=obj{clip}__{frame}.png'`. If a video holds several "
            "episodes, cut it into a file for each."
        )
    # The sets that hold a pair come first, so that they are the ones to be scored.
    has_pair = np.zeros(len(names), bool)
    if group is not None:
        has_pair[set_of[_first_alike(group) < np.arange(len(group))]] = True
    order = np.lexsort([Draws(0, "clips", np.arange(len(names))).bits("split"), ~has_pair])
    place, held_out = order.argsort()[set_of], 2 * max(1, round(HELD_OUT * len(names)))
    split = np.where(place < held_out, TEST - place % 2, TRAIN)
    rows = place.argsort(kind="stable")
    return {name: rows[split[rows] == number] for number, name in enumerate(SPLITS)}


def _by_folder(filed: Integers, sets: Integers) -> Held:
    """Follow the user's folders. A set that lies in several is used only in the last of SPLITS.

    If there is only one folder beside train, that one is for test, and val is a tenth of train.
    """
    last = np.full(len(filed), BESIDE)
    np.maximum.at(last, sets, filed)
    train, val, test = (
        np.flatnonzero((filed == n) & (last[sets] == n)) for n in (TRAIN, VAL, TEST)
    )
    needs_val, names = not (len(val) and len(test)), np.unique(sets[train])
    if len(names) < 1 + needs_val:
        raise TooFew(
            "The train folder needs two clips or more, since one may go to val. They must be of "
            "different groups, which no other folder has."
        )
    if needs_val:
        shuffled = names[Draws(0, "clips", names).bits("split").argsort()]
        held_out = np.isin(sets[train], shuffled[: max(1, round(HELD_OUT * len(names)))])
        train, val, test = train[~held_out], train[held_out], np.concatenate([val, test])
    return dict(zip(SPLITS, (train, val, test), strict=True))
