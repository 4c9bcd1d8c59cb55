"""The files of a folder are sorted into clips. Whatever belongs to no clip is skipped."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from seqsym.generators.clips import decoders, names
from seqsym.generators.clips.arrays import ARRAYS, ArrayFile, open_array
from seqsym.generators.clips.errors import TwoReadings, Unreadable
from seqsym.generators.clips.labels import Beside
from seqsym.generators.clips.names import Name, Pattern
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.sources import splits
from seqsym.sources.pictures import names_in
from seqsym.sources.source import Skipped
from seqsym.sources.splits import BESIDE, TEST, TRAIN, Mark

Kind = Literal["pictures", "two pages", "pages", "video", "array"]

MAX_FILES = 5_000_000
FEWEST_CLIPS = 3
FEWEST_FRAMES = 3
"""No recipe can train on fewer frames, so a shorter series of pictures is no clip."""
# These endings only say what a file is meant to be, so that a damaged one is reported as such.
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv")
PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


@dataclass(frozen=True)
class Folder:
    path: Path
    recipe: ClipsRecipe
    skipped: Skipped = field(default_factory=Skipped)
    scratch: Path | None = None

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.recipe.names)


@dataclass(eq=False)
class Clip:
    """One file, or a series of pictures."""

    folder: Folder
    name: Name
    """The file, or the folder of the pictures."""
    kind: Kind
    files: list[Name]
    fields: dict[str, str] = field(default_factory=dict)
    """What the fields of `names` matched."""
    mark: Mark = field(default_factory=Mark)
    notes: decoders.Notes = field(default_factory=decoders.Notes)
    beside: Beside | None = None

    @property
    def is_array(self) -> bool:
        return self.kind == "array"

    @property
    def may_be_long_enough(self) -> bool:
        return self.kind != "pictures" or len(self.files) >= FEWEST_FRAMES

    @cached_property
    def stem(self) -> Name:
        return self.name if self.kind == "pictures" else self.name.with_suffix("")

    @property
    def place(self) -> int:
        """Which part of its files' paths names the clip, counted from the end: -1 is the file."""
        return len(self.name.parts) - len(self.files[0].parts) - 1

    def open_array(self) -> AbstractContextManager[ArrayFile]:
        return open_array(
            self.folder.path / self.name, self.folder.recipe, True, self.folder.scratch
        )

    def frames(self) -> Iterator[NDArray[Any]]:
        """Yield the frames that the stride keeps, as … × H × W × C in the file's own levels."""
        root, recipe = self.folder.path, self.folder.recipe
        if self.kind == "pictures":
            yield from (decoders.first_page(root / file) for file in self.files[:: recipe.stride])
        elif self.kind == "pages":
            yield from decoders.page_frames(root / self.name, recipe.stride, self.notes)
        elif self.kind == "video":
            deep = recipe.levels is not None
            yield from decoders.video_frames(root / self.name, recipe.stride, self.notes, deep)
        else:
            with self.open_array() as array:
                self.beside = array.beside
                yield from array.frames()


def list_files(path: Path) -> list[Name]:
    return sorted(names_in(path, MAX_FILES), key=names.natural)


def has_video_decoder() -> bool:
    return find_spec("av") is not None


def find_clips(folder: Folder, files: list[Name]) -> list[Clip]:
    """Sort the files into clips, which come in the natural order of their first files."""
    pattern, skipped = folder.pattern, folder.skipped
    matches = {name: match for name in files if (match := pattern.search(name.as_posix()))}
    skipped.add("file(s) that do not match `names`", *(n for n in files if n not in matches))
    kinds = {name: _kind(folder, name) for name in matches}
    extra = "" if has_video_decoder() else ", or are videos and need the `video` extra"
    skipped.add(Unreadable.reason + extra, *(name for name, kind in kinds.items() if not kind))

    # A picture that is named like the stacks beside it is a stack that has too few pages.
    stacks = {_series(name) for name, kind in kinds.items() if kind == "pages"}
    clips, loose = [], []
    for name, kind in kinds.items():
        if kind in ("pictures", "two pages") and _series(name) not in stacks:
            loose.append(name)
        elif kind:
            kind = "pictures" if kind == "two pages" else kind
            clips.append(Clip(folder, name, kind, [name], matches[name].groupdict()))
    for pictures in names.grouped(loose, lambda name: _clip_of(matches[name])):
        match, name = matches[pictures[0]], pictures[0].parent
        if pattern.has("clip"):
            name = Name(*pictures[0].parts[: _place(match, "clip") + 1])
        clips.append(Clip(folder, name, "pictures", pictures, match.groupdict()))

    clips = _without_strays(clips, matches, folder)
    series = [clip for clip in clips if len(clip.files) > 1]
    spelt = names.shared_words(name.stem for clip in series for name in clip.files)
    for clip in series:
        if pattern.has("frame"):
            numbers = [Decimal(matches[name]["frame"]) for name in clip.files]
            clip.files, clip.notes.times = names.by_number(clip.files, numbers)
            continue
        clip.files, clip.notes.times = names.frames_in_order(clip.files, pattern, spelt, skipped)
        doubled = [name for name in clip.files if kinds[name] == "two pages"]
        if doubled and clip.may_be_long_enough:
            raise TwoReadings(
                f"{doubled[0]} has two pages, so it may be a frame with a mask, or a clip that is "
                "too short. To read the first page of each file as a frame, give "
                f"{pattern.offer(-1, names.frames_pattern(clip.files, spelt))}."
            )
    return sorted(clips, key=lambda clip: min(map(names.natural, clip.files)))


def _without_strays(
    clips: list[Clip], matches: dict[Name, re.Match[str]], folder: Folder
) -> list[Clip]:
    """Leave out the annotations among the clips, and the clips that lie beside the user's split."""
    arrays = [clip for clip in clips if clip.is_array]
    others = sum(clip.may_be_long_enough and not clip.is_array for clip in clips)
    # Arrays beside videos or frames hold such things as poses, unless most clips would be arrays.
    outnumber = len(arrays) > others > 0 and sum(map(_may_hold_frames, arrays)) > others
    if others >= FEWEST_CLIPS and not outnumber:
        folder.skipped.add("array(s) that lie beside other clips", *(clip.name for clip in arrays))
        clips = [clip for clip in clips if not clip.is_array]

    long = [clip for clip in clips if clip.may_be_long_enough]
    if marks := _marks(long, [matches[clip.files[0]] for clip in long], folder.pattern):
        found = dict(zip(long, marks, strict=True))
        for clip in clips:
            clip.mark = found.get(clip) or Mark(splits.split_in(str(clip.files[0].parent)))
        beside = (clip.files[0] for clip in clips if clip.mark.split == BESIDE)
        folder.skipped.add(f"clip(s) {splits.LIES_BESIDE}", *beside)
        clips = [clip for clip in clips if clip.mark.split != BESIDE]

    kinds = {clip.is_array: clip.files[0] for clip in clips if clip.may_be_long_enough}
    if outnumber and len(kinds) > 1:
        offers = folder.pattern.offer(-1, *(f"*{name.suffix}" for name in kinds.values()))
        raise TwoReadings(f"{kinds[True]} is an array, and {kinds[False]} is not. Give {offers}.")
    return clips


def _may_hold_frames(clip: Clip) -> bool:
    with suppress(Unreadable):
        with suppress(TwoReadings), clip.open_array():
            pass
        return True
    return False


def _marks(clips: list[Clip], matches: list[re.Match[str]], pattern: Pattern) -> list[Mark] | None:
    """Return each clip's split, by its {split} or else by the names of its folders."""
    if pattern.has("split"):
        return [Mark(_named_split(match["split"]), _place(match, "split")) for match in matches]
    try:
        return splits.marks([_without(match, "class", "group") for match in matches])
    except splits.HalfSplit as error:
        if len({len(clip.files[0].parts) for clip in clips}) > 1:
            raise  # A pattern could not name the folders at one depth.
        place = error.place - len(error.marked.parts)
        raise TwoReadings(
            f"{error} Or give {pattern.offer(place, '{split}')} if all folders but those for "
            f"training and validation are for testing, and "
            f"{pattern.offer(place, '{group}' if place == clips[0].place else '{class}')} if the "
            "folders are no split."
        ) from None


def _named_split(text: str) -> int:
    split = TRAIN if text.lower().startswith("train") else splits.split_in(text)
    return TEST if split == BESIDE else split


def _place(match: re.Match[str], field: str) -> int:
    return match.string.count("/", 0, match.end(field))


def _without(match: re.Match[str], *fields: str) -> Name:
    """Return the path with a dash in place of what these fields matched."""
    path = match.string
    spans = (match.span(name) for name in fields if name in match.re.groupindex)
    for start, end in sorted(spans, reverse=True):
        path = f"{path[:start]}-{path[end:]}"
    return Name(path)


def _clip_of(match: re.Match[str]) -> tuple[object, ...]:
    """Pictures are of one clip if they agree in their folder and in every field but {frame}."""
    return _without(match, "frame").parent, *(match.groupdict() | {"frame": ""}).values()


def _series(name: Name) -> tuple[object, ...]:
    return name.parent, names.words(name.stem), name.suffix


def _kind(folder: Folder, name: Name) -> Kind | None:
    """Ask the decoders what a file is. The answer is None if it holds no frames."""
    file, ending = folder.path / name, name.suffix.lower()
    if ending in ARRAYS:
        return "array"
    if ending in VIDEOS:
        return "video"
    pages = decoders.count_pages(file, FEWEST_FRAMES)
    if pages and folder.pattern.has("frame"):
        return "pictures"
    if pages == FEWEST_FRAMES or (pages and ending == ".gif"):
        return "pages"
    if pages and ending in PICTURES:
        return "two pages" if pages == 2 else "pictures"
    if has_video_decoder() and decoders.is_video(file):
        return "video"
    if ending in PICTURES or (pages and folder.recipe.names):
        return "pictures"
    return "pages" if ending == ".gif" else None
