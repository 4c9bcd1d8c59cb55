"""Kubric was written for Blender 2.93 beside TensorFlow. This makes it run on Blender 4 alone."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import bpy
import numpy as np
from PIL import Image

from .importing import import_model

# Kubric imports TensorFlow for file access that we never call on.
sys.modules["tensorflow"] = ModuleType("tensorflow")
import kubric as kb  # noqa: E402
from kubric.renderer import blender, blender_utils  # noqa: E402

del sys.modules["tensorflow"]

__all__ = ["Renderer", "describe", "kb", "use_device"]


class Renderer(blender.Blender):  # type: ignore[misc]
    """Kubric's renderer, with its own settings and the look that it had in Blender 2.93."""

    def __init__(self, scene: Any, scratch: Path) -> None:
        super().__init__(scene, scratch, verbose=True)  # else it redirects standard output
        self.blender_scene.view_settings.view_transform = "Filmic"
        self.blender_scene.render.dither_intensity = 0
        self.flaws: list[str] = []

    def add_asset(self, asset: Any) -> Any:
        if isinstance(asset, kb.FileBasedObject):
            return blender_utils.prepare_blender_object(Renderer._add_file)(self, asset)
        return super().add_asset(asset)

    def _add_file(self, asset: Any) -> Any:
        model, self.flaws = import_model(Path(asset.render_filename))
        blender.register_object3d_setters(asset, model)
        return model

    def postprocess(self, from_dir: Any, return_layers: Any) -> dict[str, Any]:
        """Only the picture, of the frame just rendered: the other layers' names have changed."""
        with Image.open(self.blender_scene.render.filepath) as picture:
            return {"rgb": np.asarray(picture.convert("RGB"))[None]}


def use_device(device: str) -> list[str]:
    """Make Cycles use the GPUs of one kind, and return their names."""
    if device == "cpu":
        return []
    cycles = bpy.context.preferences.addons["cycles"].preferences
    try:
        cycles.compute_device_type = device.upper()
    except TypeError:  # this build of Blender has no such kind
        return []
    cycles.refresh_devices()
    for found in cycles.devices:
        found.use = found.type == device.upper()
    return [found.name for found in cycles.devices if found.use]


def describe(device: str) -> dict[str, Any]:
    return {"kubric": kb.__version__, "blender": bpy.app.version_string, "gpus": use_device(device)}
