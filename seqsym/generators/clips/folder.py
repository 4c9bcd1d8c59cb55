"""The files of a folder are sorted into clips. Whatever belongs to no clip becomes a finding."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.generators.clips import decoders
from seqsym.generators.clips.arrays import ARRAYS, ArrayFile, open_array
from seqsym.generators.clips.findings import Findings
from seqsym.generators.clips.names import (
    Name,
    by_number,
    compile_pattern,
    frames_in_order,
    grouped,
    natural,
    warn_of_parts,
    words,
)
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.generators.clips.split import BESIDE, filed_under, makes_a_split
from seqsym.sources.pictures import names_in

Kind = Literal["pictures", "pages", "video", "array"]

MAX_FILES = 5_000_000
FEWEST_CLIPS = 3
"""A dataset needs a clip for each of train, val and test."""
FEWEST_FRAMES = 3
"""No recipe can train on fewer frames, so a shorter series of pictures is no clip."""
# These endings only say what a file is meant to be, so that a damaged one is reported as such.
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv")
PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

NO_MATCH = "Skipped {count} file(s) that do not match `names`: {names}."
NO_FRAMES = "Skipped {count} file(s) that are no videos, frames or arrays: {names}."
NO_DECODER = (
    "Skipped {count} file(s) that are no frames or arrays: {names}. Any videos among them need "
    "seqsym's `video` extra."
)
ARRAYS_BESIDE = (
    "Skipped {count} array file(s) that lie beside other clips: {names}. To read the arrays "
    "instead, choose them, as in `--set 'names=*.npy'`."
)
BESIDE_SPLIT = (
    "Skipped {count} clip(s) that lie beside the train and test folders: {names}. Move them into "
    "one of those to use them."
)
FIRST_PAGE = "Warning: {count} picture(s) have a second page, which was not read: {names}."
UNEVEN = (
    "Warning: the frames of {count} clip(s) are not evenly spaced in time, so steady motion seems "
    "to jump: {names}. Save them again at a constant frame rate, with no frame dropped or merged."
)
ENDS_EARLY = (
    "Warning: {count} file(s) end early or have damaged frames, and were read as far as they go: "
    "{names}. Copy or download them again."
)


@dataclass(frozen=True)
class Folder:
    """The clips of a folder share its path, the settings for reading it, and the findings."""

    path: Path
    recipe: ClipsRecipe
    findings: Findings
    scratch: Path | None = None


@dataclass(frozen=True, eq=False)
class Clip:
    """A clip is one file, or a series of pictures. It has been found, but not yet decoded."""

    folder: Folder
    name: Name
    """The folders in this path give the clip's class."""
    kind: Kind
    files: list[Name]
    times: list[float] = field(default_factory=list)
    """For a series of pictures, these are the numbers in their names."""
    group: str | None = None

    @property
    def is_array(self) -> bool:
        return self.kind == "array"

    @property
    def may_be_long_enough(self) -> bool:
        return self.kind != "pictures" or len(self.files) >= FEWEST_FRAMES

    def open_array(self) -> AbstractContextManager[ArrayFile]:
        at = self.folder
        return open_array(at.path / self.name, at.recipe, at.findings, True, at.scratch)

    def frames(self) -> Iterator[NDArray[Any]]:
        """Yield the frames that the stride keeps, as … × H × W × C in the file's own levels."""
        root, recipe, timing = self.folder.path, self.folder.recipe, decoders.Timing(self.times)
        if self.kind == "pictures":
            yield from (decoders.first_page(root / file) for file in self.files[:: recipe.stride])
        elif self.kind == "pages":
            yield from decoders.page_frames(root / self.name, recipe.stride, timing)
        elif self.kind == "video":
            deep = recipe.levels is not None
            yield from decoders.video_frames(root / self.name, recipe.stride, timing, deep)
        else:
            with self.open_array() as array:
                yield from array.frames()
        if timing.is_uneven:
            self.folder.findings.add(UNEVEN, self.name)
        if timing.has_losses:
            self.folder.findings.add(ENDS_EARLY, self.name)


def list_files(path: Path) -> list[Name]:
    return sorted(names_in(path, MAX_FILES), key=natural)


def has_video_decoder() -> bool:
    return find_spec("av") is not None


def find_clips(folder: Folder, files: list[Name]) -> list[Clip]:
    """Sort the files into clips, which come in the natural order of their first files."""
    pattern = compile_pattern(folder.recipe.names or "*")
    matches = {name: match for name in files if (match := pattern.search(name.as_posix()))}
    folder.findings.add(NO_MATCH, *(name for name in files if name not in matches))
    kinds = {name: _kind(folder, name) for name in matches}
    unknown = [name for name, kind in kinds.items() if kind is None]
    folder.findings.add(NO_FRAMES if has_video_decoder() else NO_DECODER, *unknown)

    # A picture that is named like the stacks beside it is a stack that has too few pages.
    stacks = {_series(name) for name, kind in kinds.items() if kind == "pages"}
    loose = {
        n: None for n, kind in kinds.items() if kind == "pictures" and _series(n) not in stacks
    }
    clips = [
        Clip(folder, name, kind, [name], group=matches[name].groupdict().get("group"))
        for name, kind in kinds.items()
        if kind and name not in loose
    ]
    for pictures in grouped(loose, lambda name: _clip_of(matches[name])).values():
        clips.append(_of_pictures(folder, pictures, matches[pictures[0]]))

    clips = [_in_order(clip, matches) for clip in _without_strays(clips, folder.findings)]
    if not folder.recipe.names:
        warn_of_parts((clip.name for clip in clips), folder.findings)
    return sorted(clips, key=lambda clip: min(map(natural, clip.files)))


def _without_strays(clips: list[Clip], findings: Findings) -> list[Clip]:
    """Leave out arrays that lie beside other clips, and clips that lie beside the user's split."""
    arrays = [clip.files[0] for clip in clips if clip.is_array]
    others = [clip.files[0] for clip in clips if clip.may_be_long_enough and not clip.is_array]
    # Arrays beside a dataset of videos or frames hold such things as its poses or its depth. But
    # where they alone fill the train and test folders, the few other clips are only previews.
    are_the_data = makes_a_split(arrays) and not makes_a_split(others) and len(arrays) > len(others)
    if len(others) >= FEWEST_CLIPS and not are_the_data:
        findings.add(ARRAYS_BESIDE, *(clip.name for clip in clips if clip.is_array))
        clips = [clip for clip in clips if not clip.is_array]
    if makes_a_split(clip.files[0] for clip in clips if clip.may_be_long_enough):
        beside = [clip.files[0] for clip in clips if filed_under(clip.files[0]) == BESIDE]
        findings.add(BESIDE_SPLIT, *beside)
        clips = [clip for clip in clips if filed_under(clip.files[0]) != BESIDE]
    return clips


def _series(name: Name) -> tuple[object, ...]:
    return name.parent, words(name), name.suffix


def _kind(folder: Folder, name: Name) -> Kind | None:
    """Ask the decoders what a file is. The answer is None if it holds no frames."""
    file, ending, names = folder.path / name, name.suffix.lower(), folder.recipe.names
    if ending in ARRAYS:
        return "array"
    if ending in VIDEOS:
        return "video"
    pages = decoders.count_pages(file, FEWEST_FRAMES)
    if pages and "{frame}" in names:
        return "pictures"
    if pages == FEWEST_FRAMES or (pages and ending == ".gif"):
        return "pages"
    if pages and ending in PICTURES:
        if pages > 1:
            folder.findings.add(FIRST_PAGE, name)
        return "pictures"
    if has_video_decoder() and decoders.is_video(file):
        return "video"
    return "pictures" if ending in PICTURES or (pages and names) else None


def _clip_of(match: re.Match[str]) -> tuple[str | None, ...]:
    """Pictures are of one clip if they agree in their folder, their {clip} and their {group}."""
    fields, path = match.groupdict(), match.string
    if "frame" in fields:  # The number may be in a folder's name, which then differs by frame.
        path = path[: match.start("frame")] + path[match.end("frame") :]
    return path.rpartition("/")[0], fields.get("clip"), fields.get("group")


def _of_pictures(folder: Folder, files: list[Name], match: re.Match[str]) -> Clip:
    """A clip of pictures is named after their folder, or after the part that has their {clip}."""
    fields, name = match.groupdict(), files[0].parent
    if "clip" in fields:
        name = Name(*files[0].parts[: match.string.count("/", 0, match.end("clip")) + 1])
    return Clip(folder, name, "pictures", files, group=fields.get("group"))


def _in_order(clip: Clip, matches: dict[Name, re.Match[str]]) -> Clip:
    """Order a clip's pictures by their {frame}, or else by the number in which they differ."""
    if len(clip.files) == 1:
        return clip
    if "{frame}" not in clip.folder.recipe.names:
        files, times = frames_in_order(clip.files, clip.folder.findings)
        return replace(clip, files=files, times=times)
    files, times = by_number(clip.files, [matches[file]["frame"] for file in clip.files])
    for (one, time), (other, next_time) in pairwise(zip(files, times, strict=True)):
        if time == next_time:
            raise SeqsymError(
                f"By `names`, {one} and {other} are the same frame of one clip. Spell out in "
                "`names` what tells them apart, or mark it with {clip}."
            )
    return replace(clip, files=files, times=times)
