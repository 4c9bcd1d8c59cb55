"""A file that gives no clip is skipped. A source that has two readings is refused."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.sources.local import raise_if_system_error
from seqsym.sources.pictures import MAX_PIXELS

MAX_SIDE = 16_384
MAX_FRAMES = 5_000_000


class TwoReadings(SeqsymError):
    """The message offers the settings that decide."""


class Unreadable(Exception):
    """A file gives no clip. The message is a clause that follows "Cannot read FILE: "."""

    reason = "file(s) that hold no clip"


class Broken(Unreadable):
    reason = "clip(s) that are damaged or cut short"


class TooShort(Unreadable):
    reason = "clip(s) that have too few frames in a row for a training sequence"


@contextmanager
def decoding(file: Path) -> Iterator[None]:
    """Take a decoder's error for damage, unless it is an error of the system."""
    try:
        yield
    except (SeqsymError, Unreadable):
        raise
    except Exception as error:  # A decoder can raise anything at a bad file.
        raise_if_system_error(error, file)
        raise Broken(f"{file.name} is damaged or cut short: {error}") from None


def check_size(file: Path, height: int, width: int, frames: int = 1) -> None:
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE or frames > MAX_FRAMES:
        raise SeqsymError(
            f"{file} has {frames:,} frame(s) of {width:,} × {height:,} pixels. The limits for a "
            f"file are {MAX_FRAMES:,} frames, each of {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a "
            "side. Save it in smaller parts or frames."
        )


def setting(key: str, *values: object) -> str:
    """Spell a setting's choices, ready to paste into a shell. A bare comma would make a sweep."""
    texts = (json.dumps(v, ensure_ascii=False) if "," in str(v) else v for v in values)
    return " or ".join(f"`--set {shlex.quote(f'{key}={text}')}`" for text in dict.fromkeys(texts))
