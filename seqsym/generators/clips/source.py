"""A loaded source has its clips' frames in the cache, and knows their labels and their split."""

import json
from collections.abc import Collection
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.files import json_hash
from seqsym.generators.clips.arrays import linked_files
from seqsym.generators.clips.cache import Entry, Mapped, cached
from seqsym.generators.clips.errors import TwoReadings
from seqsym.generators.clips.folder import has_video_decoder, list_files
from seqsym.generators.clips.read import ACTIONS_FILE, FRAMES_FILE, LIST_FILE, write_source
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.split import Held, deal
from seqsym.sources.local import stamp
from seqsym.sources.source import SAMPLE, Integers, Pixels, Skipped, SourceInfo

READING_KEYS = ("size", "axes", "names", "levels", "stride", "crop", "fourth_channel")
IDENTIFYING = ("label", "velocity", "group", "filed", "together", "unlabelled", "cuts")
"""Those of these arrays that a source has go into its identity. Actions have their own hash."""
TRAIN_AGAIN = "What was stored still loads, but to be scored on this source it must be made anew."


class Origin(NamedTuple):
    """The place in the user's files where a window begins."""

    file: Path
    frame: int
    """The frame or page of the file, counted from 0."""
    row: int | None = None
    """The clip, in an array of many."""


class Clips:
    """The clips of one source, resized and split.

    The methods take a window as its labels give it: by its clip's number, and by the number that
    its first frame has in the source, which is a multiple of the stride.
    """

    def __init__(
        self, path: Path, recipe: ClipsRecipe, entry: Entry, held: Held, sha256: str
    ) -> None:
        self.path, self.stride, self.entry, self.held = path.absolute(), recipe.stride, entry, held
        index = entry.index
        self.lengths: Integers = index["lengths"]
        """Each clip's number of frames, once the stride is applied."""
        self._starts, count = self.lengths.cumsum() - self.lengths, len(self.lengths)
        self.frame_shape = recipe.size, recipe.size, int(index["channels"])
        self.label: Integers = index.get("label", np.zeros(count, np.int64))
        self.unlabelled: NDArray[np.bool_] = index.get("unlabelled", np.zeros(count, bool))
        self.velocity: NDArray[np.float64] = index.get("velocity", np.zeros((count, 0)))
        self.group: Integers | None = index.get("group")
        self.white = float(index["white"]) or None
        self.action_size = int(index["action_size"]) if "action_size" in index else None
        """None with no actions, and 0 if they cannot be used."""
        self.actions_sha256 = entry.hashes.get(ACTIONS_FILE)
        self.list_file = entry.path(LIST_FILE) if LIST_FILE in entry.hashes else None
        self._frames = Mapped(entry.path(FRAMES_FILE), np.uint8, self.frame_shape)

        self.skipped = Skipped(json.loads(index["skipped"].tobytes()))
        if len(unused := np.setdiff1d(np.arange(count), np.concatenate(list(held.values())))):
            reason = "clip(s) that could leak between training and testing"
            self.skipped.add(reason, *np.array(_keys(entry))[unused])
        counts = self.skipped.counts()
        self.info = SourceInfo(name="custom-clips", sha256=sha256, published=False, skipped=counts)

    @cached_property
    def stretches(self) -> tuple[Integers, Integers, Integers]:
        """The clip, the first frame and the length of each stretch of frames that has no gap."""
        rows = np.union1d(self._starts, self.entry.index.get("cuts", self._starts))
        clip = np.searchsorted(self._starts, rows, "right") - 1
        return clip, rows - self._starts[clip], np.diff(rows, append=self.lengths.sum())

    def frames(self, clips: Integers, firsts: Integers, length: int) -> Pixels:
        """Give B × length × H × W × C frames."""
        return np.asarray(self._frames.rows[self._rows(clips, firsts, length)])

    def actions(self, clips: Integers, firsts: Integers, length: int) -> NDArray[np.float32]:
        """Give the B × (length − 1) × action_size actions that lead from each frame to the next."""
        return np.asarray(self._actions.rows[self._rows(clips, firsts, length - 1)])

    def origin(self, clip: int, first: int) -> Origin:
        if self.list_file is None:
            return Origin(self.path, first, row=clip)
        listed = _listed(self.entry)[clip]
        if len(files := listed["files"]) > 1:
            return Origin(self.path / files[first], 0)
        if "repeats" in listed:
            first = int(np.searchsorted(np.cumsum(listed["repeats"]), first, "right"))
        return Origin(self.path / files[0], first)

    def _rows(self, clips: Integers, firsts: Integers, length: int) -> Integers:
        return (self._starts[clips] + firsts // self.stride)[:, None] + np.arange(length)

    @cached_property
    def _actions(self) -> Mapped:
        return Mapped(self.entry.path(ACTIONS_FILE), np.float32, (self.action_size or 0,))


def load_clips(
    location: str | Path | None, recipe: ClipsRecipe, wanted: Collection[str] = ()
) -> Clips:
    """Load a source through the cache, and split it.

    `wanted` holds the hashes that a stored run or manifest recorded. Other data is then refused.
    """
    path = Path(location or "").expanduser()
    if location in (None, SAMPLE) or not path.exists():
        cause = "clips has no sample" if location in (None, SAMPLE) else f"There is no {path}"
        raise SeqsymError(
            f"{cause}. Give --source an .npy, .npz or .h5 array of sequences, or a folder of "
            "videos, GIFs, arrays or folders of frames."
        )
    try:
        entry = _entry(path, recipe)
    except TwoReadings as error:
        if wanted:
            raise SeqsymError(f"{error} It was read without that setting. {TRAIN_AGAIN}") from None
        raise
    try:
        splits = list(deal(entry.index))
    except SeqsymError as error:  # The clips may be too few because of those that were skipped.
        lines = Skipped(json.loads(entry.index["skipped"].tobytes())).lines()
        raise SeqsymError(" ".join([str(error), *lines])) from None
    hashes = [_content_hash(entry), *(_content_hash(entry, held) for held in splits[1:])]
    if wanted and hashes[-1] not in wanted:
        why = (
            "Its split had equal clips, or clips of one recording, in both training and testing"
            if set(hashes) & set(wanted)
            else "If these are other files, give the right ones as --source. If not, they were "
            "misread, with gaps or damaged clips left in, frames out of order, or labels or "
            "train and test folders ignored"
        )
        raise SeqsymError(f"{path} does not give the stored data. {why}. {TRAIN_AGAIN}")
    return Clips(path, recipe, entry, splits[-1], hashes[-1])


def load_with_split_of(trained: Clips, recipe: ClipsRecipe) -> Clips:
    """Read a run's source with other settings. A clip stays in its split, or else is not used."""
    if (entry := _entry(trained.path, recipe)).folder == trained.entry.folder:
        return trained
    was, number = _keys(trained.entry), {key: n for n, key in enumerate(_keys(entry))}
    held = {
        name: np.array([number[was[row]] for row in rows if was[row] in number], np.int64)
        for name, rows in trained.held.items()
    }
    if empty := [name for name, rows in held.items() if not len(rows)]:
        raise SeqsymError(f"With these settings, no {empty[0]} clip of the run is long enough.")
    return Clips(trained.path, recipe, entry, held, _content_hash(entry, held))


def _content_hash(entry: Entry, held: Held | None = None) -> str:
    """Hash the frames and the labels, and the split too if those alone would give another."""
    index = entry.index
    labels = {name: index[name].tolist() for name in IDENTIFYING if name in index}
    content = [entry.hashes[FRAMES_FILE], int(index["channels"]), index["lengths"].tolist(), labels]
    sha256 = json_hash(content)
    return json_hash([sha256, {k: rows.tolist() for k, rows in held.items()}]) if held else sha256


def _entry(path: Path, recipe: ClipsRecipe) -> Entry:
    files = list_files(path) if path.is_dir() else None
    # A link's stamp is that of its target, so the names are needed too, to show that links moved.
    names = {"": path} if files is None else {str(name): path / name for name in files}
    stamps = {
        name: [stamp(part) for part in (file, *linked_files(file)) if part.exists()]
        for name, file in names.items()
    }
    settings = [getattr(recipe, key) for key in READING_KEYS]
    key = [str(path.resolve()), settings, recipe.context + recipe.predicted]
    return cached(key, [stamps, has_video_decoder()], partial(write_source, path, files, recipe))


def _listed(entry: Entry) -> list[dict[str, Any]]:
    return json.loads(entry.path(LIST_FILE).read_bytes())["clips"]


def _keys(entry: Entry) -> list[object]:
    """Name each clip by its first file, or in an array by its row."""
    if LIST_FILE in entry.hashes:
        return [clip["files"][0] for clip in _listed(entry)]
    return list(range(len(entry.index["lengths"])))
