"""A solid is a chain of coloured cubes that turns in 3D. It is drawn, and so needs no source."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsym.generators.data import Drawn, Family
from seqsym.generators.draws import Draws
from seqsym.generators.fixed_point import ONE
from seqsym.generators.recipe import Recipe, Split
from seqsym.generators.sequences import Device, Factors
from seqsym.generators.solids.render import SIZE, poses, render
from seqsym.generators.turning import AXES, Angles, TurningGenerator, uniform_rotations
from seqsym.sources.source import Integers

CUBES, UNSEEN_CUBES = (4, 6), (7, 8)
IDS = 1 << 30
"""Each kind of object has this many ids. Training's come first, then testing's, then the unseen."""
NEIGHBOURS = np.concatenate([np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)])


class SolidsRecipe(Recipe):
    FRAME = (SIZE, SIZE, 3)

    velocity: Angles

    def has(self, split: Split) -> bool:
        moves = any(any(bounds) for _, bounds in self.velocity)
        return split.unseen != "speed" or moves


class Solids(NamedTuple):
    """The arrays have room for eight cubes in each solid, which uses the first `count` of them."""

    count: Integers  # type: ignore[assignment]  # The field hides tuple.count.
    cells: Integers
    """These are the cubes' whole-number coordinates, as N × 8 × 3."""
    hues: Integers


def cube_counts(ids: Integers) -> Integers:
    low, high = np.where((ids >= 2 * IDS)[:, None], UNSEEN_CUBES, CUBES).T
    return Draws(0, "solids", ids).between("cubes", low, high)


def solids(ids: Integers) -> Solids:
    """Build the solids with these ids.

    Each cube is joined by a face to the one before it, in a cell that is still free.
    """
    draws, most = Draws(0, "solids", ids), UNSEEN_CUBES[1]
    cells = np.zeros((len(ids), most, 3), np.int64)
    for cube in range(1, most):
        around = cells[:, cube - 1, None] + NEIGHBOURS
        free: NDArray[np.bool_] = (around[:, :, None] != cells[:, None, :cube]).any(3).all(2)
        chosen = draws.between(f"cell.{cube}", 0, free.sum(1) - 1)
        cells[:, cube] = around[np.arange(len(ids)), (free.cumsum(1) > chosen[:, None]).argmax(1)]
    hues = [draws.between(f"hue.{cube}", 0, ONE - 1) for cube in range(most)]
    return Solids(cube_counts(ids), cells, np.stack(hues, axis=1))


class SolidsGenerator(TurningGenerator):
    recipe: SolidsRecipe
    # A grid step is twice the sine table's, because a quaternion needs the sine of half its angle.
    units = dict.fromkeys(AXES, 4 * math.pi / ONE)

    def draw(self, indices: Integers) -> Factors:
        own, shared = self.draws(indices)
        velocity = {}
        for axis, bounds in self.recipe.velocity:
            low, high = (round(bound / self.units[axis]) for bound in bounds)
            velocity[axis] = self.velocities(shared, f"{axis}.velocity", low, high)
        first = 2 if self.split.unseen == "object" else int(self.split.part == "test")
        ids = first * IDS + own.between("object", 0, IDS - 1)
        still = {axis: np.zeros_like(indices) for axis in AXES}
        start = {"quaternion": uniform_rotations(own)}
        return Factors(ids, cube_counts(ids), start, velocity, still)

    def from_frame(self, factors: Factors, frame: int) -> Factors:
        return replace(factors, start={"quaternion": self._poses(factors, frame + 1)[:, -1]})

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        frames = render(*solids(factors.object), self._poses(factors, self.length))
        return torch.from_numpy(frames).to(device)

    def _poses(self, factors: Factors, length: int) -> Integers:
        return poses(factors.start["quaternion"], [factors.velocity[axis] for axis in AXES], length)


class SolidsData(Drawn):
    GENERATOR = SolidsGenerator


FAMILY = Family(SolidsRecipe, SolidsData)
