"""Clips of one recording stay in one split. Names that leave the recordings open are refused."""

import re
from collections.abc import Sequence

import numpy as np

from seqsym.generators.clips import names
from seqsym.generators.clips.errors import TwoReadings, setting
from seqsym.generators.clips.folder import Clip
from seqsym.generators.clips.names import Name, Numbers, Pattern, ending, grouped, words
from seqsym.sources.source import Integers

_VIEW = re.compile(
    r"(?<![a-z])(?:rgb|colou?r|depth|ir|thermal|flow|normal|mask|seg|segmentation|label|annotation"
    r"|left|right|front|wrist|(?:cam|camera|view)[-_ ]?[0-9]*|(?:jpeg)?image|frame|video|preview"
    r"|gif|mp4)s?(?![a-z])",
    re.IGNORECASE,
)
"""A word that often tells apart the streams, the cameras or the copies of one recording."""
_PART = "[-_ .](?i:part|segment|chunk)[-_ ]?"


def recordings(clips: Sequence[Clip]) -> Integers:
    """Number the clips' recordings: ep1.gif, ep1.mp4, ep1/ and ep1/preview.mp4 are one."""
    paths = [Name(str(clip.stem).lower()) for clip in clips]
    known = set(paths) - {Name()}
    outermost = [next((p for p in reversed(path.parents) if p in known), path) for path in paths]
    return np.unique(list(map(str, outermost)), return_inverse=True)[1]


def check_recordings(clips: Sequence[Clip], pattern: Pattern) -> None:
    """Refuse clips that may be views or parts of one recording, unless `names` has settled that."""
    if pattern.has("clip", "group"):
        return
    clips = [clip for clip in clips if clip.may_be_long_enough]
    distinct = list({str(clip.stem).lower(): clip for clip in clips}.values())
    if doubt := _views(distinct, pattern) or _parts(distinct, pattern):
        place = clips[0].place
        alone = "{clip}" + (ending([clip.files[0] for clip in clips]) if place == -1 else "")
        raise TwoReadings(
            f"{doubt} If every clip is a recording of its own, give {pattern.offer(place, alone)}."
        )


def _views(clips: Sequence[Clip], pattern: Pattern) -> str | None:
    def viewless(clip: Clip) -> tuple[str, ...]:
        return tuple(re.findall(r"[^\W_]+", _VIEW.sub("", str(clip.stem))))

    def layout(siblings: list[Clip]) -> tuple[object, ...]:
        folder = siblings[0].stem.parent
        return folder.parent, words(folder.name), *(clip.stem.name for clip in siblings)

    alike = grouped(clips, viewless)
    found = [some for some in alike if len({tuple(_VIEW.findall(str(c.stem))) for c in some}) > 1]
    # Whatever their words, names that come back in ep1/, ep2/ and so on are views too.
    folders = grouped(clips, lambda clip: clip.stem.parent)
    unnumbered = [f for f in folders if len({words(clip.stem.name) for clip in f}) == len(f) > 1]
    found += [same[0] for same in grouped(unnumbered, layout) if len(same) > 1]
    if not found:
        return None
    views = found[0]
    choices = [_choosing(view, views, pattern) for view in views[:4]]
    cure = f"Choose which to read, with {setting('names', *choices)}"
    if any(sum(bool(Pattern(c).search(str(v.files[0]))) for v in views) != 1 for c in choices):
        cure = "No pattern parts them, so move all views but one out of the source"
    return f"{views[0].name} and {views[1].name} may be two views of one recording. {cure}."


def _choosing(clip: Clip, views: Sequence[Clip], pattern: Pattern) -> str:
    """Return the pattern that spells out what tells a clip from the other views."""
    shared = set.intersection(*(set(view.stem.parts) for view in views))
    changes = {}
    for back, part in enumerate(reversed(clip.stem.parts)):
        if part in shared:
            continue
        if view := _VIEW.search(part):
            before, after = "*" * (view.start() > 0), "*" * (view.end() < len(part))
            changes[clip.place - back] = before + view[0] + after
        else:
            changes[clip.place - back] = re.sub("[0-9]+", "*", part)
    if clip.kind != "pictures":
        changes[-1] = changes.get(-1, "*") + clip.name.suffix
    elif clip.stem.parent.name in shared and clip.place in changes:
        changes[clip.place - 1] = "{clip}"  # Or each recording would be a class.
    return pattern.changed(changes or {-1: "*" + ending(clip.files)})


def _parts(clips: Sequence[Clip], pattern: Pattern) -> str | None:
    """Parts are named with two numbers that vary, or with a word such as "part" before one."""
    series = []
    for some in grouped(clips, lambda clip: (clip.stem.parent, words(clip.stem.name))):
        numbers = Numbers([clip.stem.name for clip in some])
        if len(numbers.varying) + bool(re.search(f"{_PART}[0-9]+$", some[0].stem.name)) > 1:
            series.append((some, numbers))
    if not series:
        return None
    (some, numbers), every = series[0], [clip for some, _ in series for clip in some]
    repeated = [n for n, values in numbers.varying.items() if len(set(values)) < len(values)]
    spelt = names.shared_words(clip.stem.name for clip in every)
    text = numbers.pattern({min(repeated or numbers.varying): "{group}"}, spelt)
    if not repeated:  # No number names the recording, so what stands before the numbers does.
        text = re.sub(rf"^.+?({_PART}|[-_ .]){{group}}", r"{group}\1*", text)
    text += ending([clip.name for clip in every]) if some[0].place == -1 else ""
    return (
        f"{some[0].name} and {some[1].name.name} may be parts of one recording, which must stay in "
        f"one split. Mark the recording, as in {pattern.offer(some[0].place, text)}."
    )
