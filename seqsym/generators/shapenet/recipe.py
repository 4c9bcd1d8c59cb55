"""The recipe of Sequential ShapeNet."""

from typing import Any, Literal

from pydantic import Field

from seqsym.generators.recipe import Recipe
from seqsym.generators.turning import Angles
from seqsym.settings import Settings


class Render(Settings):
    size: int = Field(default=128, ge=16, le=512)
    samples: int = Field(default=2, ge=1, le=1024)
    """Rays for each quarter of a pixel."""
    device: Literal["cpu", "cuda", "optix", "hip", "metal", "oneapi"] = "cpu"


class ShapenetRecipe(Recipe):
    FRAME = (128, 128, 3)
    TRAINS_ON_SHARDS = True

    velocity: Angles
    render: Render = Render()

    def standard_sources(self, sample: bool) -> dict[str, str]:
        return {"meshes": "shapenet"}

    def definition(self) -> dict[str, Any]:
        """The device changes pixels only as another machine does."""
        definition = super().definition()
        del definition["render"]["device"]
        return definition
