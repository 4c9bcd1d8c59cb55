"""The names of a user's folders say which files are for training, validation and testing."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from seqsym.errors import SeqsymError

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, BESIDE = 0, 1, 2, -1
PLAIN_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
LIES_BESIDE = "that lie beside the train and test folders"


class Mark(NamedTuple):
    split: int = BESIDE
    place: int | None = None
    """Which part of the file's path names the split."""


class HalfSplit(SeqsymError):
    """Some folders are named for a split, and it is not plain what the others are for."""

    def __init__(self, marked: PurePosixPath, other: PurePosixPath, place: int) -> None:
        super().__init__(
            f"The folder {'/'.join(marked.parts[: place + 1])} is named like a split, but the "
            f"source is not plainly parted into training and testing: see {other}. Name the "
            "folders train, val and test, or rename this one if it is a class."
        )
        self.marked, self.place = marked, place


def split_in(name: str) -> int:
    """Return the split that is a word of a name, as in train_set, TrainSet or trainset.

    A name with words for training and for testing, such as train_test_split, marks neither.
    """
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    found = {PLAIN_NAMES.get(word.lower().removesuffix("set"), BESIDE) for word in words}
    return BESIDE if _is_split(found) else max(found, default=BESIDE)


def marks(files: Sequence[PurePosixPath]) -> list[Mark] | None:
    """Return each file's split, or None if the names make no split. Refuse half a split."""
    columns = zip(*(file.parts[:-1] for file in files), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    plain, worded = [], []
    for file in files:
        folders = list(enumerate(file.parts[:-1]))[shared:]
        plain.append(_first(Mark(PLAIN_NAMES.get(f.lower(), BESIDE), n) for n, f in folders))
        worded.append(_first(Mark(split_in(folder), n) for n, folder in folders))
    # Plain names go first, since a class such as weight_training may hold a test folder.
    if _is_split(mark.split for mark in plain):
        return [one if one.split != BESIDE else two for one, two in zip(plain, worded, strict=True)]
    splits = {mark.split for mark in worded}
    if len(splits) < 2:
        named = [split_in(file.stem) for file in files]
        return list(map(Mark, named)) if _is_split(named) and BESIDE not in named else None
    # A loose file beside the folders is a stray, but a whole folder may be the test set.
    unmarked = [file for file, mark in zip(files, worded, strict=True) if mark.split == BESIDE]
    if _is_split(splits) and all(len(file.parts) == shared + 1 for file in unmarked):
        return worded
    (_, place), marked = min(p for p in zip(worded, files, strict=True) if p[0].split != BESIDE)
    raise HalfSplit(marked, max(unmarked or files, key=lambda file: len(file.parts)), place or 0)


def class_of(name: PurePosixPath, mark: Mark) -> str:
    """A file's class is the path of its folders, without those that name a split."""
    folders = (folder for place, folder in enumerate(name.parts[:-1]) if place != mark.place)
    return "/".join(folder for folder in folders if folder.lower() not in PLAIN_NAMES)


def _first(found: Iterable[Mark]) -> Mark:
    return next((mark for mark in found if mark.split != BESIDE), Mark())


def _is_split(splits: Iterable[int]) -> bool:
    found = set(splits)
    return TRAIN in found and max(found) > TRAIN
