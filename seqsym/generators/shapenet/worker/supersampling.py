"""This renderer makes Kubric's picture from a sixteenth of the rays, and skips the other layers.

Cycles gives each ray to one pixel, though its pixel filter is three pixels wide. We render at a
finer resolution and filter afterwards, so that a ray counts for every pixel that it touches. That
leaves far less noise at edges.
"""

from pathlib import Path
from typing import Any

import bpy
import numpy as np
import OpenEXR
from numpy.typing import NDArray

from .studio import Renderer

FINER = 2
FILTER_PIXELS = 3.0
BLACKMAN_HARRIS = (0.35875, 0.48829, 0.14128, 0.01168)


class SupersamplingRenderer(Renderer):
    def __init__(self, scene: Any, scratch: Path, samples: int) -> None:
        super().__init__(scene, scratch)
        self.samples_per_pixel, self.use_denoising = samples, False
        ours = self.blender_scene
        ours.view_layers["AuxOutputs"].use = False
        ours.view_layers[0].use_pass_z = False
        ours.cycles.pixel_filter_type = "BOX"
        ours.render.resolution_percentage = 100 * FINER
        ours.render.use_compositing = False
        ours.render.use_file_extension = False
        # Textures and the BVH are then built once for all frames.
        ours.render.use_persistent_data = True
        self._weights = _filter(scene.resolution[0])
        self._picture = bpy.data.images.new("picture", *scene.resolution, float_buffer=True)

    def render(self, *arguments: Any, **options: Any) -> Any:
        output = self.blender_scene.render.image_settings
        output.file_format, output.exr_codec = "OPEN_EXR", "NONE"
        return super().render(*arguments, **options)

    def postprocess(self, from_dir: Any, return_layers: Any) -> dict[str, Any]:
        """Filter the linear light, and only then have Blender turn it into colours."""
        settings = self.blender_scene.render
        with OpenEXR.File(settings.filepath) as exr:
            planes = exr.channels()["RGBA"].pixels.transpose(2, 0, 1)
            # NumPy uses BLAS only on a contiguous array.
            light = np.ascontiguousarray(planes, np.float64)
        pixels = (self._weights @ light @ self._weights.T).transpose(1, 2, 0)
        # Blender keeps a picture's bottom row first.
        self._picture.pixels.foreach_set(pixels[::-1].astype(np.float32).ravel())
        settings.image_settings.file_format, settings.image_settings.color_depth = "PNG", "8"
        self._picture.save_render(settings.filepath, scene=self.blender_scene)
        return super().postprocess(from_dir, return_layers)


def _filter(size: int) -> NDArray[np.float64]:
    """Return each fine pixel's weight in each final one, along one axis, by Cycles' filter."""
    distance = (np.arange(size * FINER) + 0.5) / FINER - (np.arange(size)[:, None] + 0.5)
    phase = 2 * np.pi * distance / FILTER_PIXELS
    window = np.sum([a * np.cos(n * phase) for n, a in enumerate(BLACKMAN_HARRIS)], axis=0)
    weights = np.where(np.abs(phase) < np.pi, window, 0)
    return weights / weights.sum(axis=1, keepdims=True)
