"""What the families have in common whose object turns in 3D, by one rotation at every frame."""

from abc import ABC
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from seqsym.generators.draws import Draws
from seqsym.generators.recipe import STILL, Range
from seqsym.generators.sequences import Batch, Factors, Generator, Related
from seqsym.settings import Settings
from seqsym.sources.source import Integers

AXES = "xyz"
"""In lower case, which to scipy means about the world's axes: Rz·Ry·Rx."""
RADIUS = 2**24


class Angles(Settings):
    """In radians, about the world's axes."""

    x: Range = STILL
    y: Range = STILL
    z: Range = STILL


class TurningGenerator(Generator, ABC):
    """Its `start` is one unnormalised quaternion (w, x, y, z), and its `velocity` three angles."""

    one_object = False

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        batch = super().labelled(frames, index, replace(factors, start={}))
        start = torch.from_numpy(unit(factors.start["quaternion"]))
        return batch._replace(start={"quaternion": start})

    def step(self, velocity: Mapping[str, Integers]) -> Rotation:
        angles = [velocity[axis] * self.units[axis] for axis in AXES]
        return Rotation.from_euler(AXES, np.stack(angles, axis=1))

    def _angles(self, step: Rotation) -> dict[str, Integers]:
        angles = zip(AXES, step.as_euler(AXES).T, strict=True)
        return {axis: np.rint(turn / self.units[axis]).astype(np.int64) for axis, turn in angles}

    def related(self, count: int) -> Related:
        """Rotations compose, and no angle of a product is larger than a drawn one."""
        first, second, third = (self.draw(np.arange(n, 600 * count, 6)) for n in (0, 2, 4))
        g, h = first.velocity, second.velocity
        product = self._angles(self.step(g) * self.step(h))
        related = Related(
            g=first,
            h=first.moving(h),
            product=first.moving(product),
            inverse=first.moving(self._angles(self.step(g).inv())),
            later=replace(first, start=second.start),
            stranger=third.moving(g),
        )
        fastest = np.abs(list(g.values())).max()
        usable = (np.abs(list(product.values())) <= fastest).all(axis=0)
        usable &= (third.object != first.object) | self.one_object
        return Related(*(factors.rows(np.flatnonzero(usable)[:count]) for factors in related))


def uniform_rotations(draws: Draws) -> Integers:
    """Uniform points in a 4D ball, whose directions are uniform rotations. It needs no sine."""
    points = np.zeros((len(draws.indices), 4), np.int64)
    for attempt in count():
        squares = (points**2).sum(axis=1)
        wanting = (squares > RADIUS**2) | (squares < (RADIUS // 16) ** 2)
        if not wanting.any():
            break
        again = replace(draws, indices=draws.indices[wanting])
        parts = [again.between(f"quaternion.{part}.{attempt}", -RADIUS, RADIUS) for part in "wxyz"]
        points[wanting] = np.stack(parts, axis=1)
    return points


def unit(points: Integers) -> NDArray[np.float64]:
    """The same on every machine: the sum is exact, and IEEE 754 fixes the root and the quotient."""
    return points / np.sqrt((points**2).sum(axis=1, keepdims=True))
