"""The scene: one model at the origin, before a fixed camera and lights, on black."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bridge import Renderer, kb, use_device

CAMERA = (0.0, -3.2, 0.0)
"""With Kubric's 50 mm lens, the unit sphere spans 91 % of the frame from here."""
SUN, SUN_INTENSITY = (-1.0, -2.0, 2.0), 3.0
AMBIENT = 0.3


class Studio:
    """Made anew for each model, so that nothing of one stays in memory or touches the next."""

    def __init__(
        self,
        renderer: Callable[[Any, Path], Renderer],
        scratch: Path,
        size: int,
        threads: int,
        device: str,
    ) -> None:
        os.environ["TMPDIR"] = str(scratch)  # for Blender's own files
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
