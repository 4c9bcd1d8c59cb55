"""From an OBJ, GLB or glTF file to one Blender object, and what the file lacks."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import bpy

from .geometry import fit_and_separate

GREY = (0.5, 0.5, 0.5, 1.0)


def import_model(file: Path) -> tuple[Any, list[str]]:
    """The object fills the unit sphere, with the file's +Y along the world's +Z."""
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
    """One still mesh of all that shows. The file's own nodes, lights and cameras go."""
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
    """Blender says nothing of a missing MTL file, and renders the model grey."""
    text = b"\n" + file.read_bytes()
    named = [name.decode(errors="replace") for name in re.findall(rb"\nmtllib[ \t]+(.*\S)", text)]
    if file.with_suffix(".mtl").is_file() or not (named or b"\nusemtl" in text):
        return []
    libraries = [file.parent / name.strip('"').replace("\\", "/") for name in named]
    wanted = libraries or [file.with_suffix(".mtl")]
    return [f"{library.name} is missing" for library in wanted if not library.is_file()]


def _drop_missing_textures() -> list[str]:
    """Cycles would paint them purple. Without them, a material has its plain colour."""
    missing = {image for image in bpy.data.images if image.source == "FILE" and not image.size[0]}
    for material in bpy.data.materials:
        nodes = material.node_tree.nodes if material.node_tree else []
        lost = [node for node in nodes if getattr(node, "image", None) in missing]
        for node in lost:
            nodes.remove(node)
        for node in nodes if lost else []:
            colour = node.inputs.get("Base Color")
            if colour and not colour.is_linked and not any(colour.default_value[:3]):
                colour.default_value = GREY  # black only because the texture was to cover it
    names = sorted({PureWindowsPath(image.filepath).name or image.name for image in missing})
    bpy.data.batch_remove(missing)
    return [f"the texture {name} is missing or unreadable" for name in names]
