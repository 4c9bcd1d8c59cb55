"""This module turns an OBJ, GLB or glTF file into one Blender object that fits the frame."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

GREY = (0.5, 0.5, 0.5, 1.0)


GAP = 1e-4
"""Each face is lifted by this share of the model's radius.

That is far less than a pixel, and far more than float32's rounding.
"""
LEAST_AGREEMENT = 0.1
"""A corner's normal is taken to be wrong if its cosine with its face's normal is below this."""


def import_model(file: Path) -> tuple[Any, list[str]]:
    """Import a file as one object, and return that with a list of the files that it lacks.

    The object fills the unit sphere, with the file's +Y along the world's +Z.
    """
    before = set(bpy.data.objects)
    flaws = []
    if file.suffix.lower() == ".obj":
        # Validation would drop one of each two faces that lie back to back.
        bpy.ops.wm.obj_import(filepath=str(file), use_split_objects=False, validate_meshes=False)
        flaws += _missing_materials(file)
    else:
        bpy.ops.import_scene.gltf(filepath=str(file), disable_bone_shape=True)
    model = _joined([part for part in bpy.data.objects if part not in before])
    fit_and_separate(model.data)
    return model, flaws + _drop_missing_textures()


def _joined(imported: list[Any]) -> Any:
    """Join all visible meshes into a still one, and drop the file's nodes, lights and cameras."""
    for part in imported:
        part.animation_data_clear()
    graph = bpy.context.evaluated_depsgraph_get()
    parts = []
    for part in imported:
        if part.type == "MESH" and part.data.polygons and part.visible_get():
            mesh = bpy.data.meshes.new_from_object(part.evaluated_get(graph))
            mesh.transform(part.matrix_world)
            if part.matrix_world.is_negative:
                mesh.flip_normals()
            parts.append(bpy.data.objects.new("part", mesh))
    if not parts:
        raise ValueError("it has no faces")
    bpy.data.batch_remove(imported)
    for part in parts:
        bpy.context.scene.collection.objects.link(part)
    if len(parts) > 1:
        with bpy.context.temp_override(active_object=parts[0], selected_editable_objects=parts):
            bpy.ops.object.join()
    return parts[0]


def _missing_materials(file: Path) -> list[str]:
    """Report the MTL files that an OBJ lacks. Blender would silently render the model grey."""
    text = b"\n" + file.read_bytes()
    named = [name.decode(errors="replace") for name in re.findall(rb"\nmtllib[ \t]+(.*\S)", text)]
    if file.with_suffix(".mtl").is_file() or not (named or b"\nusemtl" in text):
        return []
    libraries = [file.parent / name.strip('"').replace("\\", "/") for name in named]
    wanted = libraries or [file.with_suffix(".mtl")]
    return [f"{library.name} is missing" for library in wanted if not library.is_file()]


def _drop_missing_textures() -> list[str]:
    """Remove the textures that cannot be loaded, and report them.

    Cycles would paint them purple. Without them, a material shows its plain colour.
    """
    missing = {image for image in bpy.data.images if image.source == "FILE" and not image.size[0]}
    for material in bpy.data.materials:
        nodes = material.node_tree.nodes if material.node_tree else []
        lost = [node for node in nodes if getattr(node, "image", None) in missing]
        for node in lost:
            nodes.remove(node)
        for node in nodes if lost else []:
            colour = node.inputs.get("Base Color")
            if colour and not colour.is_linked and not any(colour.default_value[:3]):
                # The colour was black only because the texture was meant to cover it.
                colour.default_value = GREY
    names = sorted({PureWindowsPath(image.filepath).name or image.name for image in missing})
    bpy.data.batch_remove(missing)
    return [f"the texture {name} is missing or unreadable" for name in names]


def fit_and_separate(mesh: Any) -> None:
    """Centre the mesh in the unit sphere, and lift each face a little along its normal.

    ShapeNet often has two faces back to back. Once they are apart, each is seen from its own side.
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
    """Return, for each place, how many of the places before it are the same, up to 9."""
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
