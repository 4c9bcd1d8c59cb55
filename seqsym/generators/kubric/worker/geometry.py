"""Fitting a mesh into the frame, and parting the faces that ShapeNet has doubled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

GAP = 1e-4
"""In radii of the model: far below a pixel, and far above float32's rounding."""
LEAST_AGREEMENT = 0.1
"""The cosine between a corner's normal and its face's, below which the corner's is wrong."""


def fit_and_separate(mesh: Any) -> None:
    """Centre the mesh in the unit sphere, and lift each face a little along its normal.

    Of two faces back to back, each side then shows the one that faces it.
    """
    vertex_of = _read(mesh.loops, "vertex_index", np.int32)[:, 0]
    corners = _read(mesh.vertices, "co", np.float32, 3)[vertex_of].astype(np.float64)
    if not np.isfinite(corners).all():
        raise ValueError("some of its vertices are not numbers")
    if not _read(mesh.polygons, "area", np.float32).any():
        raise ValueError("its faces have no area")
    corners -= (corners.min(axis=0) + corners.max(axis=0)) / 2
    corners /= np.linalg.norm(corners, axis=1).max()

    sizes = _read(mesh.polygons, "loop_total", np.int32)[:, 0]
    facing = _read(mesh.polygon_normals, "vector", np.float32, 3).repeat(sizes, axis=0)
    normals = _read(mesh.corner_normals, "vector", np.float32, 3)
    agree = (normals * facing).sum(axis=1, keepdims=True) >= LEAST_AGREEMENT
    # Copies that face the same way would shade each other black, so each goes further out.
    layers = 1 + _copy_numbers(np.add.reduceat(corners, sizes.cumsum() - sizes))
    _unshare(mesh, vertex_of, corners + GAP * layers.repeat(sizes)[:, None] * facing)

    if "custom_normal" in mesh.attributes:
        mesh.attributes.remove(mesh.attributes["custom_normal"])
    kept = mesh.attributes.new("custom_normal", "FLOAT_VECTOR", "CORNER")
    kept.data.foreach_set("vector", np.where(agree, normals, facing).ravel())
    mesh.shade_smooth()


def _copy_numbers(places: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each place, how many before it are the same."""
    rounded = np.round(places, 6)
    order = np.lexsort(rounded.T)
    is_first = np.append(True, np.diff(rounded[order], axis=0).any(axis=1))
    steps = np.arange(len(places))
    return (steps - np.maximum.accumulate(steps * is_first))[order.argsort()].clip(max=9)


def _unshare(mesh: Any, vertex_of: NDArray[Any], corners: NDArray[np.float64]) -> None:
    """Give each corner a vertex of its own. The old ones stay, unused, at the origin."""
    unused = len(mesh.vertices)
    mesh.vertices.add(len(corners))
    positions = np.concatenate([np.zeros((unused, 3)), corners], dtype=np.float32)
    mesh.vertices.foreach_set("co", positions.ravel())
    for colours in mesh.color_attributes:
        if colours.domain == "POINT":
            values = _read(colours.data, "color", np.float32, 4)
            values[unused:] = values[vertex_of]
            colours.data.foreach_set("color", values.ravel())
    mesh.loops.foreach_set("vertex_index", np.arange(unused, len(positions), dtype=np.int32))
    mesh.update(calc_edges=True)


def _read(items: Any, field: str, dtype: type, width: int = 1) -> NDArray[Any]:
    values: NDArray[Any] = np.empty(len(items) * width, dtype)
    items.foreach_get(field, values)
    return values.reshape(-1, width)
