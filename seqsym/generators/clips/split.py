"""Clips are split into train, val and test, so that nothing that is scored was trained on."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from seqsym.errors import SeqsymError
from seqsym.generators.draws import Draws
from seqsym.sources.source import Integers
from seqsym.sources.splits import BESIDE, SPLITS, TEST, TRAIN, VAL

HELD_OUT = 0.1
"""This share of the clips, or of their groups, is for `test`, and as many again are for `val`."""

Held = dict[str, Integers]
"""The numbers of each split's clips."""


def deal(ties: Mapping[str, Integers]) -> Iterator[Held]:
    """Yield splits that respect more and more ties, up to the first that parts no copies.

    The last is the one to use. A split that was right before the copies were tied is kept, with
    its identity.

    Args:
        ties: Arrays with a number for each clip. `filed` is the split of its folder. Clips that
            agree in `group` move alike, in `together` have one {group}, in `first_equal` have the
            same frames, and in `recording` are named alike. Only `first_equal` must be there.
    """
    filed, group, count = ties.get("filed"), ties.get("group"), len(ties["first_equal"])
    # A group label names a motion, and the user's train and test folders may show the same motion
    # on different objects. So the label keeps clips together only within a folder.
    motion = group if group is None or filed is None else group * len(SPLITS) + filed
    given = [tie for tie in (motion, ties.get("together")) if tie is not None]
    copies = [ties[name] for name in ("first_equal", "recording") if name in ties]
    for some in (given + copies[:n] for n in range(len(copies) + 1)):
        if filed is not None:
            held = _by_folder(filed, _joined(some, count))
        else:
            held = _at_random(some[0] if len(some) == 1 else _joined(some, count), group)
        yield held
        if not any(_parts(held, tie) for tie in copies):
            return


def _joined(ties: Sequence[Integers], count: int) -> Integers:
    """Join the clips that any chain of ties connects. A set is known by its first clip."""
    others = np.concatenate([clips := np.arange(count), *map(_first_alike, ties)])
    links = (np.ones(len(others)), (np.tile(clips, len(ties) + 1), others))
    return _first_alike(connected_components(coo_matrix(links, (count, count)), False)[1])


def _parts(held: Held, tie: Integers) -> bool:
    kinds = np.concatenate([np.unique(tie[rows]) for rows in held.values()])
    return len(np.unique(kinds)) < len(kinds)


def _first_alike(keys: Integers) -> Integers:
    _, firsts, kind = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[kind]


def _at_random(sets: Integers, group: Integers | None) -> Held:
    """Deal whole sets of clips to the splits. Within a split, a set's clips stand side by side."""
    names, set_of = np.unique(sets, return_inverse=True)
    if len(names) < len(SPLITS):
        raise SeqsymError(
            "Clips need to be three or more, to train, tune and test on different ones, and there "
            f"are {len(names)} if copies and the clips of a group count as one. If a video holds "
            "several episodes, cut it into a file for each."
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
    if len(names) < 1 + needs_val or not len(val) + len(test):
        raise SeqsymError(
            f"The folders give {len(names):,} clip(s) for training and {len(val) + len(test):,} "
            "for testing, if copies and the clips of a group count as one. Training needs two or "
            "more, since one may go to val, and testing needs one."
        )
    if needs_val:
        shuffled = names[Draws(0, "clips", names).bits("split").argsort()]
        held_out = np.isin(sets[train], shuffled[: max(1, round(HELD_OUT * len(names)))])
        train, val, test = train[~held_out], train[held_out], np.concatenate([val, test])
    return dict(zip(SPLITS, (train, val, test), strict=True))
