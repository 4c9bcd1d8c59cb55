"""A dataset family in one file: `seqsym preview generators/example.py:Dots --out dots.png`."""

from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from seqsym.generators.data import Drawn, Family
from seqsym.generators.recipe import Recipe
from seqsym.generators.sequences import Device, Factors, Generator

SIZE = 32
FINE = 16  # grid steps in a pixel: factors are whole numbers, so frames are the same everywhere
AROUND = SIZE * FINE


class DotsRecipe(Recipe):
    """Its fields are keys for --set."""

    FRAME = (SIZE, SIZE, 1)
    PERIODS: ClassVar = {"x": SIZE, "y": SIZE}  # both factors go round a circle

    description: str = "A dot that slides over a frame whose edges wrap round"
    speed: int = Field(default=4, ge=1, le=SIZE // 2)  # the most pixels a frame


class DotsGenerator(Generator):
    recipe: DotsRecipe
    units: ClassVar = {"x": 1 / FINE, "y": 1 / FINE}  # labels are in pixels

    def draw(self, indices: NDArray[np.int64]) -> Factors:
        """`own` draws are a sequence's own, and the two of a test pair share `shared` ones."""
        own, shared = self.draws(indices)
        top = self.recipe.speed * FINE
        start = {name: own.between(f"{name}.start", 0, AROUND - 1) for name in "xy"}
        velocity = {name: shared.between(f"{name}.velocity", -top, top) for name in "xy"}
        still = {name: np.zeros_like(indices) for name in "xy"}
        # Training and testing have different objects: dots of an even and of an odd radius.
        radius = 2 * own.between("radius", 24, 63) + int(self.split.part == "test")
        return Factors(radius, radius // FINE, start, velocity, still)

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        """uint8, B × T × H × W × C."""
        x, y = (factors.states(name, self.length)[..., None] for name in "xy")
        dx, dy = (
            (np.arange(SIZE) * FINE - at + AROUND // 2) % AROUND - AROUND // 2 for at in (x, y)
        )
        squares = factors.object[:, None, None, None] ** 2
        inside = (squares - dx[..., None, :] ** 2 - dy[..., None] ** 2).clip(0)
        return torch.from_numpy((255 * inside // squares).astype(np.uint8))[..., None].to(device)


class DotsData(Drawn):
    GENERATOR = DotsGenerator


Dots = Family(DotsRecipe, DotsData)
