"""The labels and the actions that stand beside the frames in array files are checked and joined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsym.generators.clips.errors import Unreadable

LABELS = ("label", "velocity", "group")
ACTIONS = "actions"
UNKNOWN = -1


class Beside(NamedTuple):
    """A file's unchecked labels and actions, each with a first axis for its clips."""

    file: object
    clips: int
    frames: int
    arrays: dict[str, NDArray[Any]]


def joined_labels(files: Sequence[Beside]) -> dict[str, NDArray[Any]]:
    """Give the clips' labels, with whole numbers for their classes and groups.

    A value is unknown if it is NaN, or if the clip's file lacks it. Such a clip has a group to
    itself, or the class UNKNOWN, and `unlabelled` then marks the clips that have no class.
    """
    labels: dict[str, NDArray[Any]] = {}
    for name in LABELS:
        if not (having := [file for file in files if name in file.arrays]):
            continue
        try:
            values = np.concatenate([_checked(name, file) for file in having])
        except (ValueError, TypeError):
            raise Unreadable(f"`{name}` must have the same shape and type in all files") from None
        has = np.repeat([name in file.arrays for file in files], [file.clips for file in files])
        if name != "velocity":
            labels |= _numbered(name, values.ravel(), has)
        elif has.all() and _is_finite(values):
            labels[name] = values.astype(np.float64)
        else:
            raise Unreadable("`velocity` must hold finite numbers for every clip, or be left out")
    return labels


def _checked(name: str, file: Beside) -> NDArray[Any]:
    values, count = file.arrays[name], file.clips
    too_wide = values.ndim > 2 or (name != "velocity" and values.size != count)
    if not values.ndim or len(values) != count or too_wide:
        wanted = f"{count} × factors" if name == "velocity" else f"{count} long"
        raise Unreadable(
            f"`{name}` must be {wanted}, and has the shape {values.shape} in {file.file}"
        )
    return values.reshape(count, -1)


def _numbered(name: str, values: NDArray[Any], has: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
    if values.dtype.kind in "bui" and has.all():
        return {name: values.astype(np.int64)}
    known = has.copy()
    if values.dtype.kind == "f":
        known[has], values = ~np.isnan(values), values[~np.isnan(values)]
    if not known.any():
        return {}
    numbers = np.full(len(known), UNKNOWN)
    numbers[known] = np.unique(values, return_inverse=True)[1]
    if name == "group":
        numbers[~known] = numbers.max() + 1 + np.arange((~known).sum())
    return {name: numbers} | ({} if name == "group" or known.all() else {"unlabelled": ~known})


def joined_actions(files: Sequence[Beside], stride: int) -> NDArray[np.float32] | None:
    """Give a row of actions for each frame that is kept, or None if no file has actions.

    A row leads to the next kept frame. It is the `stride` actions between the two, side by side,
    since actions need not add up. A clip's last row leads nowhere, and is zero.
    """
    if not any(ACTIONS in file.arrays for file in files):
        return None
    parts: list[NDArray[np.float32]] = []
    for file, count, frames, arrays in files:
        if (values := arrays.get(ACTIONS)) is None:
            raise Unreadable(f"other clips have actions, and {file} has none")
        fits = values.shape[:2] in [(count, frames), (count, frames - 1)] and values.ndim <= 3
        if not (fits and values.size):
            raise Unreadable(
                f"those of {file} must be {count} × {frames} × k or {count} × {frames - 1} × k "
                f"numbers, and have the shape {values.shape}"
            )
        steps, width = (frames - 1) // stride, stride * values[0, 0].size
        used = values[:, : steps * stride]
        if not _is_finite(used) or np.abs(used).max(initial=0) > np.finfo(np.float32).max:
            raise Unreadable(f"those of {file} are not all finite numbers")
        if parts and width != parts[0].shape[1]:
            raise Unreadable(f"those of {file} and of {files[0].file} differ in size")
        rows = np.zeros((count, steps + 1, width), np.float32)
        rows[:, :steps] = used.reshape(count, steps, width)
        parts.append(rows.reshape(-1, width))
    return np.concatenate(parts)


def _is_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "buif" and bool(np.isfinite(values).all())
