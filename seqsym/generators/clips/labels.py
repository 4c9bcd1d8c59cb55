"""The labels and the actions that stand beside an array's frames are checked here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.generators.clips.findings import Unreadable

LABELS = ("label", "velocity", "group")
ACTIONS = "actions"
UNKNOWN = -1
"""A clip whose class is NaN has this label."""


def checked_labels(beside: Mapping[str, NDArray[Any]], count: int) -> dict[str, NDArray[Any]]:
    """Give the labels of `count` clips, with whole numbers for their classes and groups.

    NaN means that a value is unknown. Such a clip has a group to itself, or the class UNKNOWN, and
    `unlabelled` then marks the clips that have no class.
    """
    labels: dict[str, NDArray[Any]] = {}
    for name in filter(beside.__contains__, LABELS):
        values = beside[name]
        too_wide = values.ndim > 2 or (name != "velocity" and values.size != count)
        if not values.ndim or len(values) != count or too_wide:
            wanted = f"{count} × factors" if name == "velocity" else f"{count} long"
            raise Unreadable(f"`{name}` must be {wanted}, and has the shape {values.shape}")
        if name != "velocity":
            labels |= _numbered(name, values.ravel())
        elif _is_finite(values):
            labels[name] = values.reshape(count, -1).astype(np.float64)
        else:
            raise Unreadable("`velocity` must hold finite numbers")
    return labels


def _numbered(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if values.dtype.kind in "bui":
        return {name: values.astype(np.int64)}
    unknown = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)
    if unknown.all():
        return {}
    numbers = np.full(len(values), UNKNOWN)
    numbers[~unknown] = np.unique(values[~unknown], return_inverse=True)[1]
    if name == "group":
        numbers[unknown] = numbers.max() + 1 + np.arange(unknown.sum())
    elif unknown.any():
        return {name: numbers, "unlabelled": unknown}
    return {name: numbers}


def checked_actions(values: NDArray[Any], count: int, frames: int, stride: int) -> NDArray[Any]:
    """Give the actions of `count` clips of `frames` frames, with a row for each frame that is kept.

    A row leads to the next kept frame. It is the `stride` actions between the two, side by side,
    since actions need not add up. A clip's last row leads nowhere, and is zero.
    """
    if not _is_finite(values) or np.abs(values).max(initial=0) > np.finfo(np.float32).max:
        raise Unreadable("they must be an array of finite numbers")
    shapes = [(count, frames), (count, frames - 1)]
    if values.ndim > 3 or values.shape[:2] not in shapes or not values.size:
        raise Unreadable(
            f"they must be {count} × {frames} × k or {count} × {frames - 1} × k, and have the "
            f"shape {values.shape}"
        )
    steps, width = (frames - 1) // stride, stride * values[0, 0].size
    rows = np.zeros((count, steps + 1, width), np.float32)
    rows[:, :steps] = values[:, : steps * stride].reshape(count, steps, width)
    return rows.reshape(-1, width)


def _is_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "buif" and bool(np.isfinite(values).all())
