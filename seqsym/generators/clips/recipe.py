"""The recipe of clips says how a user's files are read."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveFloat

from seqsym.generators.recipe import Recipe

FIELDS = ("{frame}", "{clip}", "{group}", "{split}", "{class}")
MAX_STRIDE = 100_000


def _axes(text: str) -> str:
    axes = text.upper()
    if axes and not (len(set(axes)) == len(axes) and set("THW") <= set(axes) <= set("NTHWC")):
        raise ValueError("should put T, H, W, and perhaps N and C, in order, as in TNHW or NTCHW")
    return axes


def _names(text: str) -> str:
    fields = re.findall(r"{[^{}]*}", text)
    if len(set(fields)) < len(fields) or not set(fields) <= set(FIELDS):
        raise ValueError(f"may hold *, and each of {', '.join(FIELDS)} once")
    return text


class ClipsRecipe(Recipe):
    ADDED: ClassVar = ("names", "levels", "stride", "crop", "fourth_channel")
    FRAME = (32, 32, 3)
    HAS_STANDARD = False
    RECORDS_ACTIONS = True

    size: int = Field(default=32, ge=8, le=512, multiple_of=8)
    axes: Annotated[str, AfterValidator(_axes)] = ""
    """The order of an array's axes, for a shape that leaves it open."""
    names: Annotated[str, AfterValidator(_names)] = ""
    """A pattern that says which files to read, and what the parts of their paths stand for."""
    levels: PositiveFloat | None = None
    """The value that is white. By default it is chosen from the values of the whole source."""
    stride: int = Field(default=1, ge=1, le=MAX_STRIDE)
    """Of every so many frames, the first is kept."""
    crop: Literal["", "centre"] = ""
    """With "centre", a frame's middle square is kept. By default the whole frame is squeezed."""
    fourth_channel: Literal["", "opacity", "ignore"] = ""
    """What to do with an array's fourth channel, which may as well be depth."""
