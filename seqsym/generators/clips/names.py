"""Names tell which pictures are the frames of one clip, and in what order they come.

Where names can be read in two ways, the refusal offers a value of `names` for each.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, TypeVar

from seqsym.errors import SeqsymError
from seqsym.generators.clips.errors import TwoReadings, setting
from seqsym.generators.clips.recipe import FIELDS
from seqsym.sources.source import Skipped

Name = PurePosixPath
Item = TypeVar("Item")

MAX_WILDCARDS = 12
_SIGN = "(?:(?<![^/_=])[-+])?"  # Elsewhere, as in frame-1.png, a hyphen is no minus.
_WHOLE = "[0-9]+"
_DECIMAL = r"[0-9]+(?:\.[0-9]+)?"
_WORD = r"[^\W\d_]+"


class Pattern:
    """The setting `names`, which is matched against the end of each file's path."""

    def __init__(self, text: str) -> None:
        self.text = text or "*"
        pieces = re.split(f"({'|'.join(map(re.escape, ['*', *FIELDS]))})", self.text)
        if len(pieces) // 2 > MAX_WILDCARDS:
            raise SeqsymError(f"`names` has over {MAX_WILDCARDS} stars and fields, the limit.")
        # Each wildcard for text begins an atomic group, so that no match takes exponential time.
        expression = f"(?:^|/)(?>{re.escape(pieces[0])}"
        for before, wildcard, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
            if wildcard == "{frame}":
                expression += f"(?P<frame>{'[-+]?' if before else _SIGN}{_DECIMAL})"
            else:
                text = "[^/]*?" if wildcard == "*" else f"(?P<{wildcard[1:-1]}>[^/]+?)"
                expression += f")(?>{text}"
            expression += re.escape(after)
        self.search = re.compile(rf"{expression}\Z)").search

    def has(self, *fields: str) -> bool:
        return any(f"{{{field}}}" in self.text for field in fields)

    def changed(self, changes: dict[int, str]) -> str:
        """Replace some parts of the pattern, which are counted from the end: -1 is the file."""
        parts = self.text.split("/")
        parts = ["*"] * (-min(changes) - len(parts)) + parts
        return "/".join(changes.get(n - len(parts), part) for n, part in enumerate(parts))

    def offer(self, place: int, *parts: str) -> str:
        return setting("names", *(self.changed({place: part}) for part in parts))


def natural(name: Name) -> list[Any]:
    """A sort key that puts frame 10 after frame 9."""
    pieces = re.split(f"({_WHOLE})", name.as_posix())
    return [[int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def words(stem: str) -> tuple[str, ...]:
    """A name's words are what stands around its numbers. Names of one series have the same."""
    return tuple(re.split(_SIGN + _DECIMAL, stem))


def shared_words(stems: Iterable[str]) -> set[str]:
    """Return the words that all numbered names have, which a pattern can therefore spell out."""
    found = [set(re.findall(_WORD, stem)) for stem in stems if len(words(stem)) > 1]
    return set.intersection(*found) if found else set()


class Numbers:
    """The numbers in a series of names."""

    def __init__(self, stems: Sequence[str]) -> None:
        # Read 1.10 as a decimal, unless 1.9 is there too: then the dot separates two counters.
        tails = zip(*(re.findall(r"(?<=[0-9]\.)[0-9]+", stem) for stem in stems), strict=False)
        counters = any(
            len(set(map(len, some))) > 1 and any(tail[1:].endswith("0") for tail in some)
            for some in tails
        )
        self._number, self._first = _SIGN + (_WHOLE if counters else _DECIMAL), stems[0]
        columns = zip(*(re.findall(self._number, stem) for stem in stems), strict=False)
        self.varying = {
            place: [Decimal(n) for n in some]
            for place, some in enumerate(columns)
            if len(set(some)) > 1
        }
        """The numbers in which the names differ, by their place among a name's numbers."""

    def pattern(self, fields: dict[int, str], spelt: Collection[str]) -> str:
        """Write the names as a pattern, with `fields` for some numbers and only `spelt` words."""
        pieces = re.split(self._number, self._first)
        stars = [fields.get(place, "*") for place in range(len(pieces) - 1)]
        text = "".join(_starred(p, spelt) + s for p, s in zip(pieces, [*stars, ""], strict=True))
        return re.sub(r"\*+", "*", text)


def _starred(text: str, spelt: Collection[str]) -> str:
    """Put a star in place of each run of words that are not to be `spelt`."""
    text = re.sub(_WORD, lambda word: word[0] if word[0] in spelt else "*", text)
    return re.sub(r"\*[\W_]*\*", "*", text)


def by_number(frames: Sequence[Name], numbers: Sequence[Decimal]) -> tuple[list[Name], list[float]]:
    """Sort frames by their numbers, and give each number's distance from the first as its time."""
    ordered = sorted(zip(numbers, frames, strict=True))
    for (number, one), (following, other) in pairwise(ordered):
        if number == following:
            raise SeqsymError(
                f"{one} and {other} are the same frame of one clip. Spell out in `names` what "
                "tells them apart, or mark it with {clip}."
            )
    return [name for _, name in ordered], [float(number - ordered[0][0]) for number, _ in ordered]


def frames_in_order(
    pictures: list[Name], pattern: Pattern, spelt: set[str], skipped: Skipped
) -> tuple[list[Name], list[float]]:
    """Choose and order the frames among a folder's pictures, and give their times if they have any.

    The pictures come in natural order. `spelt` holds the words that the source's pictures share.
    """
    frames = _one_series(pictures, pattern, spelt, skipped)
    numbers = Numbers([name.stem for name in frames])
    first, *others = [*numbers.varying.values()] or [[]]
    if len(set(first)) == len(frames):
        order = sorted(range(len(frames)), key=first.__getitem__)
        agree = all(other[a] < other[b] for other in others for a, b in pairwise(order))
        if pattern.has("clip") or (agree and len({words(name.stem) for name in frames}) == 1):
            return by_number(frames, first)
    if pattern.has("clip") or len(frames) < 3:
        return frames, []
    several = pattern.offer(-1, frames_pattern(frames, spelt))
    raise TwoReadings(
        f"The names of {frames[0]} to {frames[-1].name} do not differ in just one number. "
        + (f"If the folder holds several clips, give {several}. " if others else "")
        + f"If it is one clip, in the order of its names, give {pattern.offer(-2, '{clip}')}."
    )


def _one_series(
    pictures: list[Name], pattern: Pattern, spelt: set[str], skipped: Skipped
) -> list[Name]:
    """Leave out the strays beside a series of pictures, and refuse several series."""
    # An ending sets a series apart only where it alone tells two files apart.
    by_ending = len({name.stem for name in pictures}) < len(pictures)
    alike = grouped(pictures, lambda name: (words(name.stem), by_ending and name.suffix))
    series = [names for names in alike if len(names) > 1]
    if len(series) > 1:
        shown, both = series[:4], shared_words(names[0].stem for names in series)
        own = (shared_words([names[0].stem]) - both for names in shown)
        each = [frames_pattern(n, spelt | more) for n, more in zip(shown, own, strict=True)]
        joint, choice = frames_pattern(series[0], spelt), ""
        if len({re.sub(r"\D", "", name.stem) for name in pictures}) == len(pictures):
            choice = f" If they are all one clip, give {pattern.offer(-1, joint)}."
        elif "*" in joint and "{clip}" not in joint:
            joint = joint.replace("*", "{clip}", 1)
            choice = f" If each is a clip, give {pattern.offer(-1, joint)}."
        raise TwoReadings(
            f"One folder holds {len(series):,} series of pictures, such as "
            f"{' and '.join(str(names[0]) for names in shown)}. Choose one with "
            f"{pattern.offer(-1, *each)}.{choice}"
        )
    if not series or 2 * len(series[0]) <= len(pictures):
        return pictures
    strays = sorted(set(pictures) - set(series[0]))
    skipped.add("picture(s) that are not named like the frames beside them", *strays)
    return series[0]


def frames_pattern(frames: Sequence[Name], spelt: Collection[str]) -> str:
    """Take the last number that varies for the frame, and those before it for clip and group."""
    numbers = Numbers([name.stem for name in frames])
    fields = dict(zip(reversed(numbers.varying), FIELDS[:3], strict=False))
    return numbers.pattern(fields, spelt) + ending(frames)


def ending(files: Sequence[Name]) -> str:
    return files[0].suffix if len({name.suffix for name in files}) == 1 else ".*"
