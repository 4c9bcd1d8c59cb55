"""A source's values become bytes on one scale of levels, and its frames are cropped and resized."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsym.generators.clips.arrays import ArrayFile
from seqsym.generators.clips.errors import TwoReadings, setting
from seqsym.generators.clips.folder import Clip
from seqsym.generators.clips.recipe import ClipsRecipe
from seqsym.sources.pictures import NEARLY_BLACK, area, as_bytes, usual_white
from seqsym.sources.source import Pixels

SLACK = 0.01
"""Resampling leaves values a little outside their range. This share of the range is let pass."""

Footage = Clip | ArrayFile


class Peak(NamedTuple):
    """The highest of some values."""

    high: float
    dtype: np.dtype[Any]
    of_array: bool


def peaks(footage: Footage) -> Iterator[Peak]:
    """Measure each part of the footage. Bytes need no more measuring once one of them is over 1."""
    for values in footage.frames():
        if footage.is_array or values.dtype != np.uint8:
            yield (peak := Peak(_highest(values[..., :3]), values.dtype, footage.is_array))
            if values.dtype == np.uint8 and peak.high > 1:
                return


def _highest(values: NDArray[Any]) -> float:
    high = float(values.max())
    return high if math.isfinite(high) else float(values[np.isfinite(values)].max(initial=0))


def choose_white(measured: Iterable[Peak]) -> float | None:
    """Choose the value that is white in a whole source. Ordinary bytes need none, and get None."""
    parts = list(measured)
    if not (deep := [part for part in parts if part.dtype != np.uint8]):
        return 1 if parts and all(part.high <= 1 for part in parts) else None
    high, dtype = max(part.high for part in deep), np.result_type(*{part.dtype for part in deep})
    if not any(part.of_array for part in deep):
        return usual_white(high, dtype)
    return 1 if high <= 1 + SLACK else 65_535 if dtype == np.uint16 and high > 255 else 255


class Seen(NamedTuple):
    """What tells whether the frames so far were scaled rightly."""

    low: float = math.inf
    high: float = 0
    white: float = 0
    clipped: bool = False
    dark: int = 0
    """How many more frames are nearly black than are not."""

    def check(self, path: object) -> None:
        found = f"{path} has values from {self.low:g} to {self.high:g}, and {self.white:g} is white"
        # Cameras count in bits, so the likeliest white is such as 255 or 4095.
        likely = 2 ** int(self.high).bit_length() - 1 if self.high > 8 else self.high or self.white
        if self.clipped:
            raise TwoReadings(
                f"{found}. Scale them to that, or give the white with "
                f"{setting('levels', f'{likely:.7g}')}, which makes NaN and all below 0 black."
            )
        if self.dark >= 0:
            raise TwoReadings(
                f"{found}, so most frames are nearly black. Say which value is white, with "
                f"{setting('levels', f'{likely:.7g}', f'{self.white:.7g}')}. If the objects are "
                "tiny, raise `size`; if they are black on a transparent ground, lighten them."
            )


class Converter:
    """Turns the frames of one source into bytes of the recipe's size."""

    def __init__(
        self, recipe: ClipsRecipe, channels: int, find_white: Callable[[], float | None]
    ) -> None:
        """`find_white` may read the whole source, so it is called only if some frame needs it."""
        self.recipe, self.channels, self._find_white = recipe, channels, find_white
        self.seen = Seen()

    @cached_property
    def white(self) -> float | None:
        return self.recipe.levels or self._find_white()

    @property
    def chosen_white(self) -> float | None:
        """The value that was taken for white, or None if no frame needed one."""
        return vars(self).get("white")

    def frames(self, footage: Footage) -> Iterator[Pixels]:
        """Yield the footage as parts of T × size × size × channels."""
        # An alpha channel that is zero from the first frame to the last is only padding.
        has_alpha = cache(lambda: any(values[..., 3:].any() for values in footage.frames()))
        is_binary = cache(lambda: all(part.high <= 1 for part in peaks(footage)))
        for values in map(self._cropped, footage.frames()):
            if values.dtype != np.uint8:
                white = self.white or 255
            elif self.recipe.levels:  # A byte cannot reach a white that is over 255.
                white = min(self.recipe.levels, 255)
            else:
                white = 1 if footage.is_array and self.white == 1 and is_binary() else 255
            frames = self._scaled(values, white, footage)
            if frames.shape[-1] == 4:
                frames, alpha = frames[..., :3], frames[..., 3:]
                if alpha.min() < 255 and (alpha.any() or has_alpha()):
                    self._check_opacity(footage)
                    frames = ((frames.astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
            yield self._resized(frames)

    def _scaled(self, values: NDArray[Any], white: float, footage: Footage) -> Pixels:
        colours, seen = values[..., :3], self.seen
        low, high = float(colours.min()), _highest(colours)
        fits = -SLACK * white <= low <= colours.max() <= (1 + SLACK) * white
        # A deep video comes as bytes, but `levels` would count in its own bits.
        unit = 2**footage.notes.dropped_bits if isinstance(footage, Clip) else 1
        self.seen = seen._replace(
            low=float(np.minimum(seen.low, low)),
            high=max(seen.high, high * unit),
            white=max(seen.white, (white + 1) * unit - 1),
            clipped=seen.clipped or not fits,
        )
        if values.dtype == np.uint8 and white == 255:
            return values
        if footage.is_array:  # Its values are rounded to the nearest level, whatever their type.
            values = np.nan_to_num(values.astype(float), copy=False, posinf=white, neginf=0)
        return as_bytes(values, white)

    def _check_opacity(self, footage: Footage) -> None:
        if footage.is_array and not self.recipe.fourth_channel:
            raise TwoReadings(
                f"The fourth channel of {footage.name} may be opacity, or something else, such as "
                f"depth. Say which, with {setting('fourth_channel', 'opacity', 'ignore')}."
            )

    def _cropped(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.recipe.crop:
            return values
        side = min(values.shape[-3:-1])
        top, left = ((length - side) // 2 for length in values.shape[-3:-1])
        return values[..., top : top + side, left : left + side, :]

    def _resized(self, frames: Pixels) -> Pixels:
        size = self.recipe.size
        frames = area(frames, size).reshape(-1, size, size, frames.shape[-1])
        if frames.shape[-1] > self.channels:  # Colour becomes grey by the weights of BT.601.
            frames = ((frames @ [[299], [587], [114]] + 500) // 1000).astype(np.uint8)
        dark = int((frames.max((1, 2, 3)) < NEARLY_BLACK).sum())
        self.seen = self.seen._replace(dark=self.seen.dark + 2 * dark - len(frames))
        return np.ascontiguousarray(np.broadcast_to(frames, (*frames.shape[:3], self.channels)))
