"""This module defines the recipe of Sequential ShapeNet."""

from typing import Any, Literal

from pydantic import Field

from seqsym.generators.recipe import Recipe
from seqsym.generators.turning import Angles
from seqsym.settings import Settings


class Render(Settings):
    size: int = Field(default=128, ge=16, le=512)
    samples: int = Field(default=2, ge=1, le=1024)
    """The renderer traces this many rays for each quarter of a pixel."""
    device: Literal["cpu", "cuda", "optix", "hip", "metal", "oneapi"] = "cpu"


class ShapenetRecipe(Recipe):
    FRAME = (128, 128, 3)
    TRAINS_ON_SHARDS = True

    velocity: Angles
    render: Render = Render()

    def standard_sources(self, sample: bool) -> dict[str, str]:
        return {"meshes": "shapenet"}

    def definition(self) -> dict[str, Any]:
        """Return the settings that decide the sequences, which the rendering device is not among.

        Another device changes the pixels no more than another machine does.
        """
        definition = super().definition()
        del definition["render"]["device"]
        return definition
