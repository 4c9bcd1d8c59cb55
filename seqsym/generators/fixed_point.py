"""Whole-number arithmetic for renderers, which is the same on every CPU and GPU."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

BITS = 16
ONE = 1 << BITS
"""A full turn, or one pixel, in grid steps."""
COLOUR_BITS = 14


def rounded(value: Any, bits: int) -> Any:
    """value / 2^bits to the nearest whole number, halves up."""
    return (value + (1 << (bits - 1))) >> bits


@cache
def sine_table(device: torch.device) -> Tensor:
    """No entry is near a rounding tie, so every maths library gives this same table."""
    sines = np.sin(np.arange(ONE) * (2 * np.pi / ONE))
    return torch.from_numpy(np.rint(sines * ONE).astype(np.int64)).to(device)


def sin_cos(angle: Tensor) -> tuple[Tensor, Tensor]:
    sines = sine_table(angle.device)
    return sines[angle % ONE], sines[(angle + ONE // 4) % ONE]


def colours(hue: Tensor) -> Tensor:
    """The RGB of HSV(hue, 1, 1): int32, … × 3."""
    peaks = torch.arange(0, 6 * ONE, 2 * ONE, device=hue.device)  # of R, G, B, in sixths of a turn
    distance = ((6 * hue[..., None] - peaks + 3 * ONE) % (6 * ONE) - 3 * ONE).abs()
    return rounded((2 * ONE - distance).clamp(0, ONE), BITS - COLOUR_BITS).int()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A loop for the CPU, which Numba compiles on first use and keeps on disk."""

    @cache
    def loop() -> Callable[..., Any]:
        import numba  # which takes most of a second

        # Numba builds constants into the code, but watches only the function's own file. It keeps
        # the code under the function's name, so their values go into that.
        used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        constants = repr({name: v for name, v in used.items() if isinstance(v, int | tuple)})
        function.__qualname__ += f"_{hashlib.sha256(constants.encode()).hexdigest()[:12]}"
        try:
            return numba.njit(cache=True, nogil=True)(function)
        except RuntimeError:  # there is no folder where the compiled code may be kept
            return numba.njit(nogil=True)(function)

    return lambda *arguments: loop()(*arguments)
