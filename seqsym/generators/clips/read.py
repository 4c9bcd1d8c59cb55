"""A user's source is decoded and resized, either whole into the cache, or one clip into memory."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import check_disk
from seqsym.generators.clips import decoders
from seqsym.generators.clips.arrays import ARRAYS, open_array
from seqsym.generators.clips.cache import Index
from seqsym.generators.clips.findings import Findings, Unreadable
from seqsym.generators.clips.folder import Clip, Folder, Kind, find_clips, list_files
from seqsym.generators.clips.labels import ACTIONS, LABELS, checked_actions, checked_labels
from seqsym.generators.clips.levels import Converter, Extent, choose_white, extents
from seqsym.generators.clips.names import Name
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.split import by_their_folders
from seqsym.sources.pictures import class_of
from seqsym.sources.source import Integers, Pixels

FRAMES_FILE = "frames.uint8"
ACTIONS_FILE = "actions.float32"
LIST_FILE = "clips.json"

TOO_SHORT = "Skipped {count} clip(s) that have too few frames for a training sequence: {names}."
UNREADABLE = "Warning: Skipped {count} clip(s) that cannot be read: {names}."
NOT_IN_ALL = "Warning: only some of the clips have {names}, so none of those values is used."
BAD_ACTIONS = "Warning: the `actions` are not used, since {names}."
OWN_WHITE = (
    "Warning: it is not known which value was white in training, so {names} was chosen from this "
    "clip alone. Train with `--set levels=…` to fix that value."
)


def write_source(path: Path, files: list[Name] | None, recipe: ClipsRecipe, out: Path) -> Index:
    """Write a source's resized frames into the folder `out`, and return what is known about them.

    `files` lists the source if it is a folder, and is None if it is an array.
    """
    findings = Findings()
    with _naming(path):
        if files is None:
            converter, index = _write_array(path, recipe, findings, out)
        else:
            converter, index = _write_folder(Folder(path, recipe, findings, out), files, out)
    converter.warn_if_dark()
    frame_bytes = recipe.size**2 * converter.channels
    if files is not None:
        clips = [{"object": n, "files": names} for n, names in enumerate(index.pop("files"))]
        listed = {"clips": clips, "notices": findings.notices(shown=None)}
        (out / LIST_FILE).write_text(json.dumps(listed, indent=1), encoding="ascii")
    return index | {
        "channels": converter.channels,
        "white": converter.chosen_white or 0,
        "first_equal": _first_equal(out / FRAMES_FILE, index["lengths"], frame_bytes),
        "notices": np.array(findings.notices(), str),
    }


def read_clip(
    path: str | Path, recipe: ClipsRecipe, channels: int, white: float | None = None
) -> Pixels:
    """Read one new clip as the training clips were read, into T × size × size × channels bytes.

    The path is a video, a file of many pages, an array file or a folder of frames. `white` is the
    training data's `Clips.white`, which matters if the recipe has no `levels` and the clip has more
    than 8 bits.
    """
    path, findings = Path(path).expanduser(), Findings()
    clip = _only_clip(path, recipe, findings)

    def find_white() -> float | None:
        if white is None and (own := choose_white(extents(clip))) is not None:
            findings.add(OWN_WHITE, f"{own:g}")
            return own
        return white

    converter = Converter(recipe, channels, findings, find_white)
    with _naming(path):
        parts = list(converter.frames(clip))
    if (length := sum(map(len, parts))) < recipe.context:
        raise SeqsymError(
            f"{path} gives {length} frame(s) at a stride of {recipe.stride}, and the model needs "
            f"{recipe.context}. Give a longer clip."
        )
    converter.warn_if_dark()
    for message in findings.notices():
        notice(message)
    return np.concatenate(parts)


def _only_clip(path: Path, recipe: ClipsRecipe, findings: Findings) -> Clip:
    wanted = "Give one video, GIF, array file or folder of frames."
    if not path.exists():
        raise SeqsymError(f"There is no {path}. {wanted}")
    if not path.is_dir():
        is_array, name = path.suffix.lower() in ARRAYS, Name(path.name)
        kind: Kind = "array" if is_array else "pages" if decoders.count_pages(path, 1) else "video"
        return Clip(Folder(path.parent, recipe, findings), name, kind, [name])
    clips = find_clips(Folder(path, recipe, findings), list_files(path))
    if len(clips) != 1:
        raise SeqsymError(f"{path} holds {len(clips):,} clips. {wanted}")
    return clips[0]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise SeqsymError(f"Cannot read {path}: {error}.") from None


def _write_array(
    path: Path, recipe: ClipsRecipe, findings: Findings, out: Path
) -> tuple[Converter, Index]:
    if path.suffix.lower() not in ARRAYS:
        raise Unreadable("it is no .npy, .npz or .h5 file. For videos, give their folder")
    if recipe.names:
        raise Unreadable("`names` is for the files of a folder. Leave it out for an array")
    with open_array(path, recipe, findings, one_clip=False, scratch=out) as array:
        count, channels = array.sizes["N"], min(3, array.sizes["C"])
        if array.length < (shortest := recipe.context + recipe.predicted):
            raise Unreadable(
                f"read as {array.axes} at a stride of {recipe.stride}, its clips have "
                f"{array.length} frame(s), and they need {shortest} frames or more. "
                "`--set axes=…` gives another order"
            )
        labels = checked_labels(array.beside, count)
        needed = count * array.length * recipe.size**2 * channels
        check_disk(out, needed, "The resized frames", "Lower `size`, or move SEQSYM_CACHE.")
        converter = Converter(recipe, channels, findings, lambda: choose_white(extents(array)))
        with (
            (out / FRAMES_FILE).open("wb") as file,
            progress(f"Resizing {path.name}", count * array.length) as bar,
        ):
            for frames in converter.frames(array):
                file.write(frames.data)
                bar.advance(len(frames))
        given = (
            [(array.beside[ACTIONS], count, array.sizes["T"])] if ACTIONS in array.beside else []
        )
        width = _write_actions(given, recipe.stride, findings, out)
        return converter, labels | {"lengths": [array.length] * count, "action_size": width}


def _write_folder(folder: Folder, files: list[Name], out: Path) -> tuple[Converter, Index]:
    recipe, findings = folder.recipe, folder.findings
    found, shortest = find_clips(folder, files), recipe.context + recipe.predicted
    channels = 1 if all(map(_may_be_grey, found)) else 3
    converter = Converter(
        recipe, channels, findings, lambda: choose_white(_extents_of(found, shortest))
    )
    lengths: dict[Clip, int] = {}
    with (out / FRAMES_FILE).open("wb") as file, progress("Reading clips", len(found)) as bar:
        for clip in found:
            start, length = file.tell(), 0
            try:
                for frames in converter.frames(clip):
                    file.write(frames.data)
                    length += len(frames)
            except Unreadable as error:
                findings.add(UNREADABLE, f"{clip.name} ({error})")
            else:
                if length >= shortest:
                    lengths[clip] = length
                else:
                    findings.add(TOO_SHORT, f"{clip.files[0]} ({length} of {shortest})")
            if clip not in lengths:
                file.truncate(file.seek(start))
            bar.advance()
    if not lengths:
        raise SeqsymError(
            " ".join([f"Found no clip in {folder.path}.", *findings.notices()])
            + " Give a folder of videos, GIFs, arrays or folders of frames, or one array's file."
        )
    clips = list(lengths)
    index: Index = {
        "lengths": list(lengths.values()),
        "files": [[str(name) for name in clip.files] for clip in clips],
        "label": np.unique([class_of(clip.name) for clip in clips], return_inverse=True)[1],
    }
    if (filed := by_their_folders([clip.files[0] for clip in clips], findings)) is not None:
        index["filed"] = filed
    if "{group}" in recipe.names:
        index["together"] = np.unique([str(clip.group) for clip in clips], return_inverse=True)[1]
    return converter, index | _beside_each(clips, folder, out)


def _may_be_grey(clip: Clip) -> bool:
    """Only a folder of grey arrays is kept in one channel. An unreadable array has no say."""
    if clip.is_array:
        with suppress(Unreadable), clip.open_array() as array:
            return array.sizes["C"] == 1
    return clip.is_array


def _extents_of(clips: Sequence[Clip], shortest: int) -> Iterator[Extent]:
    """Measure the clips that decide which value is white. A video brings its own scale."""
    for clip in clips:
        if clip.kind != "video":
            with suppress(Unreadable):
                parts = list(extents(clip))
                # A stray picture or two are no clip, and must not darken the others.
                yield from parts if clip.is_array or len(parts) >= shortest else []


def _beside_each(clips: Sequence[Clip], folder: Folder, out: Path) -> Index:
    """Join the labels and the actions that the array files of a folder hold for their own clips."""
    held: dict[str, list[NDArray[Any]]] = {}
    frames = []
    for clip in clips:
        if clip.is_array:
            with clip.open_array() as array:
                frames.append(array.sizes["T"])
                for name, values in array.beside.items():
                    held.setdefault(name, []).append(values if "N" in array.axes else values[None])
    for name in [name for name in held if len(held[name]) < len(clips)]:
        folder.findings.add(NOT_IN_ALL, f"`{name}`")
        del held[name]
    try:
        joined = {name: np.concatenate(held[name]) for name in LABELS if name in held}
    except (ValueError, TypeError):
        raise Unreadable("a label must have the same shape and type in all its files") from None
    given = [
        (values, 1, length) for values, length in zip(held.get(ACTIONS, []), frames, strict=False)
    ]
    width = _write_actions(given, folder.recipe.stride, folder.findings, out)
    return checked_labels(joined, len(clips)) | {"action_size": width}


def _write_actions(
    given: Sequence[tuple[NDArray[Any], int, int]], stride: int, findings: Findings, out: Path
) -> int:
    """Write the actions of some arrays, each of which comes with its numbers of clips and frames.

    The result is how many numbers an action has. It is 0 if there are no actions that can be used.
    """
    try:
        rows = [checked_actions(values, count, frames, stride) for values, count, frames in given]
        if len({part.shape[1] for part in rows}) > 1:
            raise Unreadable("they have more numbers in some files than in others")
    except Unreadable as error:
        findings.add(BAD_ACTIONS, error)
        return 0
    if not rows:
        return 0
    (out / ACTIONS_FILE).write_bytes(np.concatenate(rows).data)
    return int(rows[0].shape[1])


def _first_equal(frames: Path, lengths: Sequence[int], frame_bytes: int) -> Integers:
    """For each clip, find the first clip that has the same frames, which may be the clip itself."""
    firsts: dict[bytes, int] = {}
    found = np.empty(len(lengths), np.int64)
    with frames.open("rb") as file:
        for number, length in enumerate(lengths):
            digest = hashlib.sha256()
            for _ in range(length):
                digest.update(file.read(frame_bytes))
            found[number] = firsts.setdefault(digest.digest(), number)
    return found
