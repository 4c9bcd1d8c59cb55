"""A source's values become bytes on one scale of levels, and its frames are cropped and resized."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.generators.clips.findings import Findings
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.sources.pictures import NEARLY_BLACK, area, as_bytes, usual_white
from seqsym.sources.source import Pixels

SLACK = 0.01
"""Resampling leaves values a little outside their range. This share of the range is let pass."""

CLIPPED = (
    "Warning: some values are not numbers from 0 to {names}, the value that is white, and were "
    "clipped. `--set levels=…` gives another white."
)
FOURTH_CHANNEL = (
    "Warning: an array's fourth channel was read as opacity, so what is transparent is black. If "
    "it holds something else, such as depth, save the first three channels alone."
)
DARK = (
    "Warning: most frames are nearly black, since {names}. Give the value that is white with "
    "`--set levels=…`. If the objects are tiny, raise `size`; and if they are black on a "
    "transparent ground, give them a light colour."
)


class Footage(Protocol):
    """Footage is a clip, or an array of many clips. It can be read any number of times."""

    @property
    def is_array(self) -> bool: ...

    def frames(self) -> Iterator[NDArray[Any]]: ...


class Extent(NamedTuple):
    """An extent holds the lowest and the highest of some values."""

    low: float
    high: float
    dtype: np.dtype[Any]
    of_array: bool


def extents(footage: Footage) -> Iterator[Extent]:
    """Measure each part of the footage. Bytes need no more measuring once one of them is over 1."""
    for values in footage.frames():
        if footage.is_array or values.dtype != np.uint8:
            yield Extent(float(values.min()), float(values.max()), values.dtype, footage.is_array)
            if values.dtype == np.uint8 and values.max() > 1:
                return


def choose_white(measured: Iterable[Extent]) -> float | None:
    """Choose the value that is white in a whole source. Ordinary bytes need none, and get None."""
    parts = list(measured)
    if not (deep := [part for part in parts if part.dtype != np.uint8]):
        return 1 if parts and all(part.high <= 1 for part in parts) else None
    low, high = float(np.min([p.low for p in deep])), float(np.max([p.high for p in deep]))
    dtype = np.result_type(*{part.dtype for part in deep})
    if not any(part.of_array for part in deep):
        return usual_white(high, dtype)
    white = 1 if high <= 1 + SLACK else 65_535 if dtype == np.uint16 and high > 255 else 255
    # Floats that reach only a few units have been standardised, and are not dark levels.
    standardised = dtype.kind == "f" and 1 + SLACK < high < 8
    if standardised or not -SLACK <= low <= high <= (1 + SLACK) * white:
        raise SeqsymError(
            f"The source has values from {low:g} to {high:g}. Scale them to 0…1 or to 0…255; or, "
            "if 0 is black, give the value that is white with `--set levels=…`."
        )
    return white


class Converter:
    """A converter turns the frames of one source into bytes of the recipe's size."""

    def __init__(
        self,
        recipe: ClipsRecipe,
        channels: int,
        findings: Findings,
        find_white: Callable[[], float | None],
    ) -> None:
        """`find_white` may read the whole source, so it is called only if some frame needs it."""
        self.recipe, self.channels, self.findings = recipe, channels, findings
        self._find_white = find_white
        self.whites: set[float] = set()
        """These values have been taken for white: one for bytes, and one for all deeper values."""
        self._brightest = np.zeros(256, np.int64)

    @cached_property
    def white(self) -> float | None:
        return self.recipe.levels or self._find_white()

    @property
    def chosen_white(self) -> float | None:
        """This is the value that was taken for white, or None if no frame needed one."""
        return vars(self).get("white")

    def frames(self, footage: Footage) -> Iterator[Pixels]:
        """Yield the footage as parts of T × size × size × channels."""
        # An alpha channel that is zero from the first frame to the last is only padding.
        has_alpha = cache(lambda: any(values[..., 3:].any() for values in footage.frames()))
        is_binary = cache(lambda: all(part.high <= 1 for part in extents(footage)))
        for values in footage.frames():
            if values.dtype != np.uint8:
                white = self.white or 255
            elif self.recipe.levels:  # A byte cannot reach a white that is over 255.
                white = min(self.recipe.levels, 255)
            else:
                white = 1 if footage.is_array and self.white == 1 and is_binary() else 255
            frames = self._scaled(self._cropped(values), white, footage.is_array)
            if frames.shape[-1] == 4:
                frames, alpha = frames[..., :3], frames[..., 3:]
                if alpha.min() < 255 and (alpha.any() or has_alpha()):
                    frames = ((frames.astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
                    if footage.is_array:
                        self.findings.add(FOURTH_CHANNEL, "")
            yield self._resized(frames)

    def _cropped(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.recipe.crop:
            return values
        side = min(values.shape[-3:-1])
        top, left = ((length - side) // 2 for length in values.shape[-3:-1])
        return values[..., top : top + side, left : left + side, :]

    def _scaled(self, values: NDArray[Any], white: float, of_array: bool) -> Pixels:
        self.whites.add(white)
        if values.dtype == np.uint8 and white == 255:
            return values
        colours = values[..., :3]
        if not -SLACK * white <= colours.min() <= colours.max() <= (1 + SLACK) * white:
            self.findings.add(CLIPPED, f"{white:g}")
        # An array's values are rounded to the nearest level, whatever their type.
        return as_bytes(
            np.nan_to_num(values.astype(float), copy=False) if of_array else values, white
        )

    def _resized(self, frames: Pixels) -> Pixels:
        size = self.recipe.size
        frames = area(frames, size).reshape(-1, size, size, frames.shape[-1])
        if frames.shape[-1] > self.channels:  # Colour becomes grey by the weights of BT.601.
            frames = ((frames @ [[299], [587], [114]] + 500) // 1000).astype(np.uint8)
        self._brightest += np.bincount(frames.max((1, 2, 3)), minlength=256)
        return np.ascontiguousarray(np.broadcast_to(frames, (*frames.shape[:3], self.channels)))

    def warn_if_dark(self) -> None:
        """Warn if most of the frames so far have no pixel that can be seen."""
        level = int(np.searchsorted(self._brightest.cumsum(), self._brightest.sum() / 2))
        if level < NEARLY_BLACK and self.whites:
            white = max(self.whites)
            cause = f"{white:g} was taken for white, and they reach about {level * white / 255:.4g}"
            self.findings.add(DARK, cause)
