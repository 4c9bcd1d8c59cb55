"""In Sequential ShapeNet, a 3D model turns by the same rotation at every frame."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.draws import Draws as Draws
from seqsym.generators.recipe import Split
from seqsym.generators.sequences import (
    Batch,
    Device,
    Factors,
    Flaw,
    Indices,
    index_array,
)
from seqsym.generators.sequences import Generator as Generator
from seqsym.generators.sequences import Related as Related
from seqsym.generators.shapenet.environment import at_hand, kubric_python
from seqsym.generators.shapenet.filming import Blank, renderer
from seqsym.generators.shapenet.mesh_layouts import BrokenModel
from seqsym.generators.shapenet.meshes import SOURCES, TEST_EVERY, Meshes, load_meshes
from seqsym.generators.shapenet.recipe import ShapenetRecipe
from seqsym.generators.turning import AXES, TurningGenerator, uniform_rotations, unit
from seqsym.sources.source import Integers, Pixels, SourceInfo, StandardSource

STEP = 2 * math.pi / 2**32
MAX_BROKEN = 50
"""If this many models in a row fail to render, the fault must lie elsewhere, and we stop."""


@dataclass(frozen=True)
class ShapenetData(Data):
    recipe: ShapenetRecipe
    meshes: Meshes

    @classmethod
    def load(cls, recipe: ShapenetRecipe, locations: Locations) -> "ShapenetData":
        return cls(recipe, locations.load(load_meshes, locations.source))

    @property
    def sources(self) -> dict[str, SourceInfo]:
        return {"meshes": self.meshes.info}

    def renderer(self) -> dict[str, str]:
        return renderer(self.recipe.render.device).describe()

    def generator(self, split: Split, seed: int, length: int, count: int) -> "ShapenetGenerator":
        return ShapenetGenerator(self, split, seed, length, count)


class ShapenetGenerator(TurningGenerator):
    """This generator renders with Kubric. Its `Factors.object` is an index into `self.models`."""

    recipe: ShapenetRecipe
    units = dict.fromkeys(AXES, STEP)
    chunk_bytes = 0  # Each chunk is one sequence, since even that takes seconds.

    def __init__(
        self, data: ShapenetData, split: Split, seed: int, length: int, count: int
    ) -> None:
        super().__init__(split, seed, length, count)
        self.recipe, self.models = data.recipe, data.meshes.parts[split.part]
        self.frame_shape = (self.recipe.render.size, self.recipe.render.size, 3)
        if not self.models:
            total = sum(map(len, data.meshes.parts.values()))
            raise SeqsymError(
                f"The source is too small for the {split.name} split: none of its {total} model(s) "
                f"is in the {split.part} part, where a hash of the id puts one in {TEST_EVERY} "
                "for testing. Add models, or choose other splits with --split."
            )
        self._labels = np.searchsorted(data.meshes.categories, [m.category for m in self.models])
        self.one_object = len(self.models) == 1
        self._hopeless: dict[int, str] = {}
        self._flaws: set[Flaw] = set()
        self._told: set[Flaw] = set()

    def draw(self, indices: Integers) -> Factors:
        own, shared = self.draws(indices)
        velocity = {}
        for axis in AXES:
            low, high = (round(bound / STEP) for bound in getattr(self.recipe.velocity, axis))
            velocity[axis] = shared.between(f"{axis}.velocity", low, max(low, high - 1))
        still = {axis: np.zeros_like(indices) for axis in AXES}
        places = own.between("object", 0, len(self.models) - 1)
        return Factors(
            places, self._labels[places], {"quaternion": uniform_rotations(own)}, velocity, still
        )

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        return self._render(factors)[0].to(device)

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        index = index_array(indices)
        frames, factors = self._render(self.draw(index))
        return self.labelled(frames.to(device), index, factors)

    def labelled(self, frames: Tensor, index: Integers, factors: Factors) -> Batch:
        ids = [self.models[place].id for place in factors.object]
        return super().labelled(frames, index, factors)._replace(object=ids)

    def take_flaws(self) -> set[Flaw]:
        flaws, self._flaws = self._flaws, set()
        return flaws

    def poses(self, factors: Factors) -> NDArray[np.float64]:
        """Return each frame's pose as a quaternion (w, x, y, z), in B × T × 4."""
        if not len(factors.object):
            return np.empty((0, self.length, 4))
        start = Rotation.from_quat(np.roll(unit(factors.start["quaternion"]), -1, axis=1))
        steps = [self.step(factors.velocity)] * (self.length - 1)
        turned = accumulate(steps, lambda pose, step: step * pose, initial=start)
        return np.roll(np.stack([pose.as_quat() for pose in turned], axis=1), 1, axis=2)

    def _render(self, factors: Factors) -> tuple[Tensor, Factors]:
        """Return the frames, and the factors with any broken model replaced by the one rendered."""
        frames = np.empty((len(factors.object), self.length, *self.frame_shape), np.uint8)
        places = factors.object.copy()
        for row, poses in enumerate(self.poses(factors)):
            frames[row], places[row] = self._film(places[row], poses)
        return torch.from_numpy(frames), replace(factors, object=places, label=self._labels[places])

    def _film(self, first: int, poses: NDArray[np.float64]) -> tuple[Pixels, int]:
        """Render the model at index `first` or, if it is broken, the next one that is not.

        Return the frames, and the index of the model that they show.
        """
        broken = {}
        for attempt in range(min(MAX_BROKEN, len(self.models))):
            place = (int(first) + attempt) % len(self.models)
            model, render = self.models[place], self.recipe.render
            try:
                if place in self._hopeless:
                    raise BrokenModel(self._hopeless[place])
                frames, lacks = renderer(render.device).film(model, poses, render)
            except BrokenModel as error:
                broken[model.id] = str(error)
                # A model that is blank in these poses may show in others, so it is tried again.
                if not isinstance(error, Blank):
                    self._hopeless[place] = str(error)
                continue
            flaws = {
                Flaw(model=name, reason=why, replacement=model.id) for name, why in broken.items()
            }
            self._report(flaws | {Flaw(model=model.id, reason=lack) for lack in lacks})
            return frames, place
        name, why = next(iter(broken.items()))
        raise SeqsymError(
            f"None of {len(broken)} {self.split.part} model(s) in a row can be rendered, such as "
            f"{name}: {why}. Check the source, and the room in the folder for temporary files."
        )

    def _report(self, flaws: set[Flaw]) -> None:
        for flaw in sorted(flaws - self._told, key=str):
            notice(str(flaw))
        self._told |= flaws
        self._flaws |= flaws


def _fetch_kubric() -> Path:
    # Starting the renderer installs Kubric, and reports any system library that is missing.
    renderer("cpu").describe()
    return kubric_python()


KUBRIC = StandardSource("kubric", "Kubric; Apache-2.0.", fetch=_fetch_kubric, at_hand=at_hand)
FAMILY = Family(ShapenetRecipe, ShapenetData, [*SOURCES, KUBRIC])
