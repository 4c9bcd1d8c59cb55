"""A user's source is decoded and resized, either whole into the cache, or one clip into memory."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.files import check_disk, file_hash
from seqsym.generators.clips import decoders
from seqsym.generators.clips.arrays import ARRAYS, open_array
from seqsym.generators.clips.cache import Index
from seqsym.generators.clips.errors import Broken, TooShort, Unreadable
from seqsym.generators.clips.folder import Clip, Folder, Kind, find_clips, list_files
from seqsym.generators.clips.labels import Beside, joined_actions, joined_labels
from seqsym.generators.clips.levels import Converter, Peak, choose_white, peaks
from seqsym.generators.clips.names import Name
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.recordings import check_recordings, recordings
from seqsym.sources.source import Integers, Pixels, Skipped
from seqsym.sources.splits import BESIDE, class_of

FRAMES_FILE = "frames.uint8"
ACTIONS_FILE = "actions.float32"
LIST_FILE = "clips.json"
MAX_NEW_BYTES = 1 << 30


def write_source(path: Path, files: list[Name] | None, recipe: ClipsRecipe, out: Path) -> Index:
    """Write a source's resized frames into the folder `out`, and return what is known about them.

    `files` lists the source if it is a folder, and is None if it is an array.
    """
    skipped = Skipped()
    with _naming(path):
        if files is None:
            converter, index = _write_array(path, recipe, skipped, out)
        else:
            converter, index = _write_folder(Folder(path, recipe, skipped, out), files, out)
    if not recipe.levels:
        converter.seen.check(path)
    frame_bytes = recipe.size**2 * converter.channels
    return index | {
        "channels": converter.channels,
        "white": converter.chosen_white or 0,
        "first_equal": _first_equal(out / FRAMES_FILE, index["lengths"], frame_bytes),
        "skipped": np.frombuffer(json.dumps(skipped.names).encode(), np.uint8),
    }


class NewClip(NamedTuple):
    frames: Pixels
    """T × size × size × channels."""
    unbroken: int
    """How many frames come before the first gap."""


def read_clip(
    path: str | Path,
    recipe: ClipsRecipe,
    channels: int,
    white: float | None = None,
    check_scale: bool = True,
) -> NewClip:
    """Read a video, a file of many pages, an array file or a folder of frames, as in training.

    `white` is the training data's `Clips.white`, which matters if the recipe has no `levels` and
    the clip has more than 8 bits.
    """
    clip = _only_clip(path := Path(path).expanduser(), recipe)
    # One picture's brightness cannot tell its depth, so the ranges are those of arrays.
    own = (peak._replace(of_array=True) for peak in peaks(clip))
    converter = Converter(recipe, channels, lambda: white or choose_white(own))
    parts, length, most = [], 0, MAX_NEW_BYTES // (recipe.size**2 * channels)
    with _naming(path):
        for part in converter.frames(clip):
            parts.append(part)
            if (length := length + len(part)) > most:
                raise SeqsymError(f"{path} has over {most:,} frames, the limit at this size.")
    if (unbroken := _bounds(clip, length)[1]) < recipe.context:
        raise SeqsymError(
            f"{path} gives {unbroken} frame(s) at a stride of {recipe.stride} before it "
            f"{'ends' if unbroken == length else 'jumps'}, and the model needs {recipe.context}. "
            "Give a clip that begins with more."
        )
    if check_scale:
        converter.seen.check(path)
    clip.folder.skipped.report()
    return NewClip(np.concatenate(parts), unbroken)


def _only_clip(path: Path, recipe: ClipsRecipe) -> Clip:
    wanted = "Give one video, GIF, array file or folder of frames."
    if not path.exists():
        raise SeqsymError(f"There is no {path}. {wanted}")
    if not path.is_dir():
        is_array, name = path.suffix.lower() in ARRAYS, Name(path.name)
        kind: Kind = "array" if is_array else "pages" if decoders.count_pages(path, 1) else "video"
        return Clip(Folder(path.parent, recipe), name, kind, [name])
    real = path.resolve()  # The folder's own name is kept, so that {clip} can stand for it.
    clips = find_clips(Folder(real.parent, recipe), [real.name / name for name in list_files(real)])
    if len(clips) != 1:
        raise SeqsymError(f"{path} holds {len(clips):,} clips. {wanted}")
    return clips[0]


def _bounds(clip: Clip, length: int) -> list[int]:
    """Return where the clip's unbroken stretches begin, and then its length."""
    cuts = clip.notes.cuts(clip.folder.recipe.stride)
    return [0, *cuts[cuts < length].tolist(), length]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise SeqsymError(f"Cannot read {path}: {error}.") from None


def _write_array(
    path: Path, recipe: ClipsRecipe, skipped: Skipped, out: Path
) -> tuple[Converter, Index]:
    if path.suffix.lower() not in ARRAYS:
        raise Unreadable("it is no .npy, .npz or .h5 file. For videos, give their folder")
    if recipe.names:
        raise Unreadable("`names` is for the files of a folder. Leave it out for an array")
    with open_array(path, recipe, one_clip=False, scratch=out) as array:
        count, channels = array.sizes["N"], min(3, array.sizes["C"])
        if array.length < (shortest := recipe.context + recipe.predicted):
            raise Unreadable(
                f"read as {array.axes} at a stride of {recipe.stride}, its clips have "
                f"{array.length} frame(s), and they need {shortest} frames or more. "
                "`--set axes=…` gives another order"
            )
        index = _labels([array.beside], recipe, skipped, out)
        needed = count * array.length * recipe.size**2 * channels
        check_disk(out, needed, "The resized frames", "Lower `size`, or move SEQSYM_CACHE.")
        converter = Converter(recipe, channels, lambda: choose_white(peaks(array)))
        with (
            (out / FRAMES_FILE).open("wb") as file,
            progress(f"Resizing {path.name}", count * array.length) as bar,
        ):
            for frames in converter.frames(array):
                file.write(frames.data)
                bar.advance(len(frames))
        return converter, index | {"lengths": [array.length] * count}


def _write_folder(folder: Folder, files: list[Name], out: Path) -> tuple[Converter, Index]:
    recipe, skipped = folder.recipe, folder.skipped
    found, shortest = find_clips(folder, files), recipe.context + recipe.predicted
    check_recordings(found, folder.pattern)
    channels = 1 if all(map(_may_be_grey, found)) else 3
    converter = Converter(recipe, channels, lambda: choose_white(_peaks_of(found, shortest)))
    lengths: dict[Clip, int] = {}
    cuts, row = [], 0
    with (out / FRAMES_FILE).open("wb") as file, progress("Reading clips", len(found)) as bar:
        for clip in found:
            start, length, seen = file.tell(), 0, converter.seen
            try:
                for frames in converter.frames(clip) if clip.may_be_long_enough else ():
                    file.write(frames.data)
                    length += len(frames)
                if not (length or decoders.count_pages(folder.path / clip.files[0], 1)):
                    raise Broken("it gives no frame")
                bounds = _bounds(clip, length or len(clip.files))
                if (longest := np.diff(bounds).max()) < shortest:
                    raise TooShort(f"{longest} of {shortest}")
            except Unreadable as error:
                if isinstance(error, Broken) and (first := folder.path / clip.files[0]).exists():
                    file_hash(first)  # Some decoders hide a failing disk, and this does not.
                skipped.add(error.reason, f"{clip.files[0]} ({error})")
                file.truncate(file.seek(start))
                converter.seen = seen
            else:
                cuts += [row + bound for bound in bounds[1:-1]]
                lengths[clip], row = length, row + length
            bar.advance()
    if not (clips := list(lengths)):
        raise SeqsymError(
            " ".join([f"Found no clip in {folder.path}.", *skipped.lines()])
            + " Give a folder of videos, GIFs, arrays or folders of frames, or one array's file."
        )
    classes = [clip.fields.get("class") or class_of(clip.name, clip.mark) for clip in clips]
    index: Index = {
        "lengths": list(lengths.values()),
        "label": np.unique(classes, return_inverse=True)[1],
        "recording": recordings(clips),
    }
    if cuts:
        index["cuts"] = cuts
    if clips[0].mark.split != BESIDE:
        index["filed"] = [clip.mark.split for clip in clips]
    if folder.pattern.has("group"):
        index["together"] = np.unique([c.fields["group"] for c in clips], return_inverse=True)[1]
    index |= _labels([c.beside or Beside(c.name, 1, 0, {}) for c in clips], recipe, skipped, out)
    listed = [
        {"object": number, "files": list(map(str, clip.files))}
        | ({"repeats": clip.notes.repeats} if max(clip.notes.repeats, default=1) > 1 else {})
        for number, clip in enumerate(clips)
    ]
    text = json.dumps({"clips": listed, "skipped": skipped.names}, indent=1)
    (out / LIST_FILE).write_text(text, encoding="ascii")
    return converter, index


def _may_be_grey(clip: Clip) -> bool:
    """Only a folder of grey arrays is kept in one channel. An unreadable array has no say."""
    if clip.is_array:
        with suppress(Unreadable), clip.open_array() as array:
            return array.sizes["C"] == 1
    return clip.is_array


def _peaks_of(clips: Sequence[Clip], shortest: int) -> Iterator[Peak]:
    """Measure the clips that decide which value is white. A video brings its own scale."""
    for clip in clips:
        if clip.kind != "video" and clip.may_be_long_enough:
            with suppress(Unreadable):
                parts = list(peaks(clip))
                yield from parts if clip.is_array or len(parts) >= shortest else []


def _labels(files: Sequence[Beside], recipe: ClipsRecipe, skipped: Skipped, out: Path) -> Index:
    """Join the files' labels, and write their actions.

    Most methods need no actions, so bad ones are refused only to a method that asks for them.
    """
    index: Index = joined_labels(files)
    try:
        if (rows := joined_actions(files, recipe.stride)) is not None:
            (out / ACTIONS_FILE).write_bytes(rows.data)
            index["action_size"] = rows.shape[1]
    except Unreadable as error:
        skipped.add("array(s) of actions that cannot be used", error)
        index["action_size"] = 0
    return index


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
