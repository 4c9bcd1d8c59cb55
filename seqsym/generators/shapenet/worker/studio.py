"""This module adapts Kubric's renderer, and sets up our scene in it.

Kubric was written for Blender 2.93, with TensorFlow beside it. Here it runs on Blender 4, and
without TensorFlow.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .importing import import_model

# Kubric imports TensorFlow for file access that we never call on.
sys.modules["tensorflow"] = ModuleType("tensorflow")
import kubric as kb  # noqa: E402
from kubric.renderer import blender, blender_utils  # noqa: E402

del sys.modules["tensorflow"]


CAMERA = (0.0, -3.2, 0.0)
"""With Kubric's 50 mm lens, the unit sphere spans 91 % of the frame from here."""
SUN, SUN_INTENSITY = (-1.0, -2.0, 2.0), 3.0
AMBIENT = 0.3


class Renderer(blender.Blender):  # type: ignore[misc]
    """This is Kubric's renderer with its own settings, and the look that it had in Blender 2.93."""

    def __init__(self, scene: Any, scratch: Path) -> None:
        # Unless it is verbose, Kubric redirects standard output.
        super().__init__(scene, scratch, verbose=True)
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
        """Return only the picture of the frame that was just rendered.

        Kubric cannot read its other layers, because Blender has since renamed them.
        """
        with Image.open(self.blender_scene.render.filepath) as picture:
            return {"rgb": np.asarray(picture.convert("RGB"))[None]}


def use_device(device: str) -> list[str]:
    """Make Cycles use the GPUs of one kind, and return their names."""
    if device == "cpu":
        return []
    cycles = bpy.context.preferences.addons["cycles"].preferences
    try:
        cycles.compute_device_type = device.upper()
    except TypeError:  # This build of Blender does not support that kind of GPU.
        return []
    cycles.refresh_devices()
    for found in cycles.devices:
        found.use = found.type == device.upper()
    return [found.name for found in cycles.devices if found.use]


def describe(device: str) -> dict[str, Any]:
    return {"kubric": kb.__version__, "blender": bpy.app.version_string, "gpus": use_device(device)}


class Studio:
    """A studio is the scene, camera and lights for one model.

    Each model gets a new one, so that nothing of it stays in memory or affects the next.
    """

    def __init__(
        self,
        renderer: Callable[[Any, Path], Renderer],
        scratch: Path,
        size: int,
        threads: int,
        device: str,
    ) -> None:
        os.environ["TMPDIR"] = str(scratch)  # Blender puts its temporary files here.
        self.scene = kb.Scene(
            resolution=(size, size), ambient_illumination=kb.Color(AMBIENT, AMBIENT, AMBIENT)
        )
        self.renderer = renderer(self.scene, scratch)
        self.scene.camera = kb.PerspectiveCamera(position=CAMERA, look_at=(0, 0, 0))
        self.scene += kb.DirectionalLight(position=SUN, look_at=(0, 0, 0), intensity=SUN_INTENSITY)
        self.renderer.use_gpu = bool(use_device(device))
        settings = self.renderer.blender_scene.render
        settings.threads_mode, settings.threads = "FIXED", threads

    def load(self, file: str) -> list[str]:
        """Put a model in the scene, and say what it lacks."""
        self.model = kb.FileBasedObject(render_filename=file, simulation_filename=None)
        self.scene += self.model
        return self.renderer.flaws

    def shoot(self, quaternion: Sequence[float]) -> NDArray[np.uint8]:
        self.model.quaternion = quaternion
        return self.renderer.render_still()["rgb"]
