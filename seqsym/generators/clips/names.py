"""File names tell which pictures are the frames of one clip, and in what order they come."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, TypeVar

from seqsym.errors import SeqsymError
from seqsym.generators.clips.findings import Findings

Name = PurePosixPath
Key = TypeVar("Key", bound=Hashable)

_WHOLE = r"[0-9]+"
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_WILDCARDS = {
    "*": "[^/]*?",
    "{clip}": "(?P<clip>[^/]+?)",
    "{group}": "(?P<group>[^/]+?)",
    "{frame}": f"(?P<frame>{_NUMBER})",
}

NOT_IN_SERIES = (
    "Skipped {count} picture(s) that are not named like the frames beside them: {names}."
)
NO_PLAIN_ORDER = (
    "Warning: in {count} folder(s), the pictures' names differ in more than one number, as in "
    "{names}. Each folder was read as one clip. If it holds several, say how to read the names, "
    "as in `--set 'names=obj{clip}__{frame}.png'`."
)
MIXED_WORDS = (
    "Warning: in {count} folder(s), the pictures are numbered through but have different words, as "
    "in {names}. Each folder was read as one clip. If it holds several series, such as colour and "
    "depth, say which to read, as in `--set 'names={frame}_rgb.png'`."
)
MAY_BE_PARTS = (
    "Warning: the clips' names differ in more than one number, as in {names}. If some clips are "
    "parts of one recording, the test shares it with training. Keep them together by marking the "
    "recording with {group}, as in `--set 'names=v_*_g{group}_c*.avi'`."
)


def natural(name: Name) -> list[Any]:
    """This sort key puts frame 10 after frame 9."""
    pieces = re.split(f"({_WHOLE})", name.as_posix())
    return [[int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name]


def grouped(names: Iterable[Name], key: Callable[[Name], Key]) -> dict[Key, list[Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def compile_pattern(names: str) -> re.Pattern[str]:
    """Turn the setting `names` into an expression that finds the last parts of a file's path."""
    pieces = re.split(f"({'|'.join(map(re.escape, _WILDCARDS))})", names)
    return re.compile(rf"(?:^|/){''.join(_WILDCARDS.get(p, re.escape(p)) for p in pieces)}\Z")


def words(name: Name) -> tuple[str, ...]:
    """A name's words are what stands around its numbers. Files of one series have the same."""
    return tuple(re.split(_NUMBER, name.stem))


def frames_in_order(pictures: list[Name], findings: Findings) -> tuple[list[Name], list[float]]:
    """Choose and order the frames among a folder's pictures, which come in natural order.

    The second result has the frames' numbers, if just one number tells the frames apart.
    """
    frames = _one_series(pictures, findings)
    varying = _varying_numbers([name.stem for name in frames])
    firsts = [names[0] for names in grouped(frames, words).values()]
    if len(varying) == 1 and len(firsts) == 1:
        return by_number(frames, varying[0])
    if len(varying) == 1 and len(frames) > 2 and _counts_through(frames):
        findings.add(MIXED_WORDS, f"{firsts[0]} and {firsts[1].name}")
        return by_number(frames, varying[0])[0], []
    if len(frames) > 2:  # Two pictures are too few for a clip, whatever their order.
        findings.add(NO_PLAIN_ORDER, f"{frames[0]} and {frames[-1].name}")
    return frames, []


def _one_series(pictures: list[Name], findings: Findings) -> list[Name]:
    """Leave out the strays beside a series of pictures, and refuse several series."""
    if _counts_through(pictures):
        return pictures
    # An ending sets a series apart only where it alone tells two files apart.
    by_ending = len({name.stem for name in pictures}) < len(pictures)
    alike = grouped(pictures, lambda name: (words(name), by_ending and name.suffix))
    series = [names for names in alike.values() if len(names) > 1]
    if len(series) > 1:
        first = series[0][0]
        raise SeqsymError(
            f"One folder holds {len(series):,} series of pictures, such as "
            f"{', '.join(str(names[0]) for names in series[:20])}, and they are not one clip. Give "
            "each its own folder, or say which to read, as in "
            f"`--set 'names={_pattern_of(first)}'`. If each series is a clip, put {{clip}} in "
            "place of the words that tell them apart."
        )
    if not series or 2 * len(series[0]) <= len(pictures):
        return pictures
    findings.add(NOT_IN_SERIES, *sorted(set(pictures) - set(series[0])))
    return series[0]


def _counts_through(pictures: list[Name]) -> bool:
    """Tell whether the names begin alike and go on with a number that no two of them share.

    That number then orders them, whatever follows it, as in 001_left.png and 002_right.png.
    """
    for pieces in zip(*(re.split(f"({_NUMBER})", name.stem) for name in pictures), strict=False):
        if len(distinct := set(pieces)) > 1:
            return len(distinct) == len(pictures) and all(re.match(_NUMBER, p) for p in distinct)
    return False


def _pattern_of(name: Name) -> str:
    """Suggest a value of `names` for a picture's series, with its last number as the frame."""
    *before, last = words(name)
    return "*".join(before) + ("{frame}" if before else "") + last + name.suffix


def _varying_numbers(stems: Sequence[str]) -> list[Sequence[str]]:
    """List the numbers in which some names differ, each with its value in every name."""
    columns: list[Sequence[str]] = []
    for column in zip(*(re.findall(_NUMBER, stem) for stem in stems), strict=False):
        if _are_fractions(column):
            columns.append(column)
        else:
            columns += list(zip(*(number.partition(".")[::2] for number in column), strict=True))
    return [column for column in columns if len(set(column)) > 1]


def _are_fractions(numbers: Sequence[str]) -> bool:
    """A dot begins a fraction, except where 1.9 stands beside 1.10, as no program writes those."""
    tails = [number.partition(".")[2] for number in numbers if "." in number]
    return len(set(map(len, tails))) < 2 or not any(t[1:].endswith("0") for t in tails)


def by_number(frames: list[Name], numbers: Sequence[str]) -> tuple[list[Name], list[float]]:
    """Sort frames by their numbers, and give each number's distance from the first as its time."""
    ordered = sorted(zip((Decimal(number or 0) for number in numbers), frames, strict=True))
    return [name for _, name in ordered], [float(number - ordered[0][0]) for number, _ in ordered]


def warn_of_parts(clips: Iterable[Name], findings: Findings) -> None:
    """Warn if clips are named as the parts of recordings are, with two numbers that vary."""
    for alike in grouped(clips, lambda name: (name.parent, words(name))).values():
        if len(_varying_numbers([name.stem for name in alike])) > 1:
            findings.add(MAY_BE_PARTS, alike[0], alike[-1])
            return
