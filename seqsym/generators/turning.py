"""This module serves the families whose object turns in 3D, by the same rotation at every frame."""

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
"""Scipy reads lower-case letters as turns about the world's axes, so a step is Rz·Ry·Rx."""
RADIUS = 2**24


class Angles(Settings):
    """These are the ranges of a step's angles about the world's axes, in radians."""

    x: Range = STILL
    y: Range = STILL
    z: Range = STILL


class TurningGenerator(Generator, ABC):
    """This is the base of the generators whose object turns in 3D.

    In its factors, `start` is one unnormalised quaternion (w, x, y, z), and `velocity` is three
    angles.
    """

    one_object = False

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        batch = super().labelled(frames, index, replace(factors, start={}))
        start = torch.from_numpy(unit(factors.start["quaternion"]))
        return batch._replace(start={"quaternion": start})

    def step(self, velocity: Mapping[str, Integers]) -> Rotation:
        """Return the rotation that takes each sequence from one frame to the next."""
        angles = [velocity[axis] * self.units[axis] for axis in AXES]
        return Rotation.from_euler(AXES, np.stack(angles, axis=1))

    def _angles(self, step: Rotation) -> dict[str, Integers]:
        angles = zip(AXES, step.as_euler(AXES).T, strict=True)
        return {axis: np.rint(turn / self.units[axis]).astype(np.int64) for axis, turn in angles}

    def related(self, count: int) -> Related:
        """Return up to `count` rows of sequences on which to test the group laws.

        Rotations compose by multiplication, and not by adding their angles. A row is kept only if
        no angle of its product g·h is larger than the largest drawn angle.
        """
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
    """Draw uniformly random rotations, as unnormalised quaternions.

    They are uniform points in a 4D ball, found by rejection sampling. That needs no sine or
    logarithm, whose last bits could differ between machines.
    """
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
    """Scale quaternions to length 1.

    The result is the same on every machine, because the sum is exact, and IEEE 754 fixes how the
    root and the quotient are rounded.
    """
    return points / np.sqrt((points**2).sum(axis=1, keepdims=True))
