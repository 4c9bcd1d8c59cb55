"""The renderers use this whole-number arithmetic, which gives the same result on every device."""

import hashlib
from collections.abc import Callable
from functools import cache
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor

BITS = 16
ONE = 1 << BITS
"""A full turn, or one pixel, is divided into this many grid steps."""
COLOUR_BITS = 14


def rounded(value: Any, bits: int) -> Any:
    """Return value / 2^bits, rounded to the nearest whole number. A half is rounded up."""
    return (value + (1 << (bits - 1))) >> bits


@cache
def sine_table(device: torch.device) -> Tensor:
    """Return the sine of every angle on the grid, multiplied by `ONE` and rounded.

    No entry is near a rounding tie, so every maths library gives this same table.
    """
    sines = np.sin(np.arange(ONE) * (2 * np.pi / ONE))
    return torch.from_numpy(np.rint(sines * ONE).astype(np.int64)).to(device)


def sin_cos(angle: Tensor) -> tuple[Tensor, Tensor]:
    sines = sine_table(angle.device)
    return sines[angle % ONE], sines[(angle + ONE // 4) % ONE]


def colours(hue: Tensor) -> Tensor:
    """Return the RGB of HSV(hue, 1, 1) as int32 … × 3, where full brightness is 2^COLOUR_BITS."""
    # Red, green and blue peak at these hues, which are counted in sixths of a turn.
    peaks = torch.arange(0, 6 * ONE, 2 * ONE, device=hue.device)
    distance = ((6 * hue[..., None] - peaks + 3 * ONE) % (6 * ONE) - 3 * ONE).abs()
    return rounded((2 * ONE - distance).clamp(0, ONE), BITS - COLOUR_BITS).int()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have Numba compile a function for the CPU on its first call, and keep the result on disk."""

    @cache
    def loop(on_disk: bool) -> Callable[..., Any]:
        import numba  # This import takes most of a second, so it waits until it is needed.

        # Numba builds constants into the compiled code, but notices edits only in the function's
        # own file. It caches the code under the function's name, so we add a hash of the constants
        # to that name. A changed constant then leads to a new compilation.
        used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        constants = repr({name: v for name, v in used.items() if isinstance(v, int | tuple)})
        function.__qualname__ += f"_{hashlib.sha256(constants.encode()).hexdigest()[:12]}"
        return numba.njit(cache=on_disk, nogil=True)(function)

    on_disk = True

    def run(*arguments: Any) -> Any:
        nonlocal on_disk
        try:
            return loop(on_disk)(*arguments)
        except (RuntimeError, OSError, EOFError, UnpicklingError):
            # Numba has no folder for the code, or the folder is full or damaged. The loop has not
            # begun by then, so it is compiled again in memory alone.
            on_disk = False
            return loop(on_disk)(*arguments)

    return run
