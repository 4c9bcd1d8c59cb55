"""A loaded source has its clips' frames in the cache, and knows their labels and their split."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import json_hash
from seqsym.generators.clips.arrays import linked_files
from seqsym.generators.clips.cache import Entry, Mapped, cached
from seqsym.generators.clips.findings import Findings
from seqsym.generators.clips.folder import has_video_decoder, list_files
from seqsym.generators.clips.read import ACTIONS_FILE, FRAMES_FILE, LIST_FILE, write_source
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.split import Held, Ties, TooFew
from seqsym.sources.local import stamp
from seqsym.sources.source import SAMPLE, Integers, Pixels, SourceInfo

READING_KEYS = ("size", "axes", "names", "levels", "stride", "crop")
IDENTIFYING = ("label", "velocity", "group", "filed", "together", "unlabelled")
"""Those of these arrays that a source has go into its identity. Actions never do, so that a file
keeps the identity that it had in the releases that ignored them."""

EQUAL_ACROSS = (
    "Warning: equal clips are in different splits, since too few clips differ to keep them "
    "together. The scores are then better than they would be on new clips."
)
HELD_ELSEWHERE = (
    "Skipped {count} clip(s), since the val or test folder has an equal clip or one of the same "
    "group: {names}."
)


class Origin(NamedTuple):
    """An origin is the place in the user's files where a window begins."""

    file: Path
    frame: int
    """The window begins at this frame or page of the file, counted from 0."""
    row: int | None = None
    """In an array of many clips, the window is from this clip."""


@dataclass(frozen=True)
class Clips:
    """These are the clips of one source, resized and split.

    The methods take a window as its labels give it: by its clip's number, and by the number that
    its first frame has in the source, which is a multiple of the stride.
    """

    path: Path
    info: SourceInfo
    entry: Entry
    held: Held
    size: int
    stride: int

    @property
    def lengths(self) -> Integers:
        """Each clip has this many frames once the stride is applied."""
        return self.entry.index["lengths"]

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.size, self.size, int(self.entry.index["channels"])

    @cached_property
    def label(self) -> Integers:
        return self.entry.index.get("label", np.zeros(len(self.lengths), np.int64))

    @property
    def unlabelled(self) -> NDArray[np.bool_]:
        """These clips have NaN for their class."""
        return self.entry.index.get("unlabelled", np.zeros(len(self.lengths), bool))

    @property
    def velocity(self) -> NDArray[np.float64]:
        """The velocities are N × factors, and there may be no factor."""
        return self.entry.index.get("velocity", np.zeros((len(self.lengths), 0)))

    @property
    def ties(self) -> Ties:
        return _ties(self.entry)

    @property
    def white(self) -> float | None:
        """This value was taken for white. It is None for a source of ordinary bytes."""
        return float(self.entry.index["white"]) or None

    @property
    def action_size(self) -> int:
        """An action has this many numbers, which is 0 if the source has no actions."""
        return int(self.entry.index["action_size"])

    @property
    def actions_sha256(self) -> str | None:
        """The source's identity leaves out its actions, so a run that uses them needs this too."""
        return self.entry.hashes.get(ACTIONS_FILE)

    @property
    def list_file(self) -> Path | None:
        """For a folder, this JSON file lists each clip's files, and all that was skipped."""
        return self.entry.path(LIST_FILE) if LIST_FILE in self.entry.hashes else None

    def frames(self, clips: Integers, firsts: Integers, length: int) -> Pixels:
        """Give B × length × H × W × C frames."""
        return np.asarray(self._frames.rows[self._rows(clips, firsts, length)])

    def actions(self, clips: Integers, firsts: Integers, length: int) -> NDArray[np.float32]:
        """Give the B × (length − 1) × action_size actions that lead from each frame to the next."""
        if not self.action_size:
            raise SeqsymError(
                f"{self.path} has no actions that can be used. Save them beside `frames` in an "
                ".npz or .h5 file, as `actions` of N × T × k or N × (T − 1) × k."
            )
        return np.asarray(self._actions.rows[self._rows(clips, firsts, length - 1)])

    def origin(self, clip: int, first: int) -> Origin:
        if self.list_file is None:
            return Origin(self.path, first, row=clip)
        files = _files(self.entry)[clip]
        if len(files) == 1:
            return Origin(self.path / files[0], first)
        return Origin(self.path / files[first], 0)

    def _rows(self, clips: Integers, firsts: Integers, length: int) -> Integers:
        return (self._starts[clips] + firsts // self.stride)[:, None] + np.arange(length)

    @cached_property
    def _starts(self) -> Integers:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def _frames(self) -> Mapped:
        return Mapped(self.entry.path(FRAMES_FILE), np.uint8, self.frame_shape)

    @cached_property
    def _actions(self) -> Mapped:
        return Mapped(self.entry.path(ACTIONS_FILE), np.float32, (self.action_size,))


def load_clips(
    location: str | Path | None, recipe: ClipsRecipe, wanted: Collection[str] = ()
) -> Clips:
    """Load a source through the cache, split it, and give the notices of reading it once more.

    Equal clips stay where an earlier release put them, if that gives one of the `wanted` hashes.
    """
    entry = _entry(path := _existing(location), recipe)
    for message in entry.index["notices"].tolist():
        notice(message)
    index, ties = entry.index, _ties(entry)
    labels = {name: index[name].tolist() for name in IDENTIFYING if name in index}
    content = [entry.hashes[FRAMES_FILE], int(index["channels"]), index["lengths"].tolist(), labels]
    sha256, held = json_hash(content), ties.split(keep_equal_together=False)
    # The split and the identity change only where equal clips would be parted.
    if ties.parts_equal_clips(held):
        if sha256 in wanted:
            notice("Warning: equal clips are in different splits, as they were for this run.")
        else:
            try:
                held = ties.split(keep_equal_together=True)
                sha256 = json_hash([sha256, {name: rows.tolist() for name, rows in held.items()}])
            except TooFew:
                notice(EQUAL_ACROSS)
    _name_unused(entry, held)
    info = SourceInfo(name="custom-clips", sha256=sha256, published=False)
    return Clips(path.absolute(), info, entry, held, recipe.size, recipe.stride)


def _existing(location: str | Path | None) -> Path:
    path = Path(location or "").expanduser()
    if location in (None, SAMPLE) or not path.exists():
        cause = "clips has no sample" if location in (None, SAMPLE) else f"There is no {path}"
        raise SeqsymError(
            f"{cause}. Give --source an .npy, .npz or .h5 array of sequences, or a folder of "
            "videos, GIFs, arrays or folders of frames."
        )
    return path


def _entry(path: Path, recipe: ClipsRecipe) -> Entry:
    files = list_files(path) if path.is_dir() else None
    # A link's stamp is that of its target, so the names are needed too, to show that links moved.
    names = {"": path} if files is None else {str(name): path / name for name in files}
    stamps = {name: list(map(_stamp, [file, *linked_files(file)])) for name, file in names.items()}
    settings = [getattr(recipe, key) for key in READING_KEYS]
    key = [str(path.resolve()), settings, recipe.context + recipe.predicted]
    return cached(key, [stamps, has_video_decoder()], partial(write_source, path, files, recipe))


def _stamp(file: Path) -> list[Any]:
    try:
        return stamp(file)
    except OSError:  # The file is a broken link, and will be reported when it is read.
        return []


def _ties(entry: Entry) -> Ties:
    index = entry.index
    return Ties(index.get("filed"), index.get("group"), index.get("together"), index["first_equal"])


def _files(entry: Entry) -> list[list[str]]:
    return [clip["files"] for clip in json.loads(entry.path(LIST_FILE).read_bytes())["clips"]]


def _name_unused(entry: Entry, held: Held) -> None:
    """Name the clips that were left out because a later split has their like."""
    clips = np.arange(len(entry.index["lengths"]))
    unused = np.setdiff1d(clips, np.concatenate(list(held.values())))
    if len(unused):
        findings, files = Findings(), _files(entry)
        findings.add(HELD_ELSEWHERE, *(files[clip][0] for clip in unused))
        notice(*findings.notices())
