"""3DShapes and SmallNORB have a picture for each point on a grid of factors.

A sequence walks over that grid, and its frames are looked up.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator
from torch import Tensor

from seqsym.errors import SeqsymError
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.grid import shapes3d, smallnorb
from seqsym.generators.grid.cells import Grid, Grids
from seqsym.generators.grid.shapes3d import load_shapes
from seqsym.generators.grid.smallnorb import load_toys
from seqsym.generators.recipe import NoSuchSplit, Recipe, Split, class_list
from seqsym.generators.sequences import Device, Factors, Generator, Related
from seqsym.settings import Settings, Values
from seqsym.sources.source import Integers, SourceInfo

ShapeList = Annotated[tuple[int, ...], class_list("shapes", 3)]


class GridRecipe(Recipe):
    MOVABLE: ClassVar[tuple[str, ...]]
    AUTHORS_NAME: ClassVar[tuple[str, str]]
    """These are the dataset's name in the authors' code, and our name for it."""

    moves: tuple[str, ...]
    """These factors move. The others are drawn once for each sequence."""

    def standard_sources(self, sample: bool) -> dict[str, str]:
        return {"pictures": self.family}

    @classmethod
    def from_authors(cls, name: str, arguments: Values) -> tuple[str, Values] | None:
        return (cls.AUTHORS_NAME[1], {}) if name == cls.AUTHORS_NAME[0] else None

    @field_validator("moves", mode="before")
    @classmethod
    def _in_order(cls, value: Any) -> tuple[str, ...]:
        names = value if isinstance(value, list | tuple) else str(value).replace(" ", "").split(",")
        if not names or any(name not in cls.MOVABLE for name in names):
            raise ValueError(f"should be one or more of {', '.join(cls.MOVABLE)}")
        return tuple(name for name in cls.MOVABLE if name in names)


class Shapes(Settings):
    """These are the shapes that training shows, and those that testing shows."""

    train: ShapeList
    test: ShapeList


class ShapesRecipe(GridRecipe):
    FRAME = (64, 64, 3)
    MOVABLE = ("floor_hue", "wall_hue", "object_hue", "scale", "orientation")
    AUTHORS_NAME = ("ThreeDimShapesDataset", "3dshapes")
    CAVEAT = "3dshapes tests on the very frames that it trains on."
    HAS_SAMPLE = True
    NEAR_COPIES: ClassVar = {
        shapes3d.SAMPLE_NAME: "The frames are drawn by seqsym's ray caster, whose cubes are off "
        "the published ones by an error of 0.7.",
        shapes3d.NAME: "The frames are the published file's, and not the sample's.",
    }

    shapes: Shapes

    def standard_sources(self, sample: bool) -> dict[str, str]:
        return {"pictures": shapes3d.SAMPLE_NAME if sample else shapes3d.NAME}

    def has(self, split: Split) -> bool:
        return len(self.shapes.train) < 4 if split.unseen == "object" else not split.unseen


class NorbRecipe(GridRecipe):
    FRAME = (96, 96, 1)
    MOVABLE = ("elevation", "azimuth")
    AUTHORS_NAME = ("SmallNORBDataset", "smallnorb")


@dataclass(frozen=True)
class GridData(Data):
    recipe: GridRecipe
    grids: Grids

    @property
    def sources(self) -> dict[str, SourceInfo]:
        return {"pictures": self.grids.info}

    def classes(self, split: Split) -> list[int]:
        """Return the classes whose objects a split shows."""
        grid = self.grids.parts[split.part]
        return grid.cells.values[grid.label].tolist()

    def generator(self, split: Split, seed: int, length: int, count: int) -> "GridGenerator":
        grid, classes = self.grids.parts[split.part], self.classes(split)
        longest = max(len(grid.cells.values[name]) for name in self.recipe.moves)
        if length > longest:
            raise SeqsymError(
                f"No factor of {self.recipe.name} can move for {length} frames and stay on its "
                f"grid. Choose a length of {longest} or less."
            )
        if not classes:
            raise NoSuchSplit(f"The source has no objects for the {split.name} split.")
        # The pictures are unpacked now, so that a DataLoader's workers need not each do it.
        grid.prepare(classes)
        return GridGenerator(grid, classes, self.recipe.moves, split, seed, length, count)


class ShapesData(GridData):
    recipe: ShapesRecipe

    @classmethod
    def load(cls, recipe: ShapesRecipe, locations: Locations) -> "ShapesData":
        load = partial(load_shapes, shapes=recipe.shapes.train + recipe.shapes.test)
        return cls(recipe, locations.load(load, locations.source))

    def classes(self, split: Split) -> list[int]:
        if split.all_classes:
            return super().classes(split)
        if split.unseen:
            return [
                shape for shape in super().classes(split) if shape not in self.recipe.shapes.train
            ]
        return list(getattr(self.recipe.shapes, split.part))


class NorbData(GridData):
    @classmethod
    def load(cls, recipe: NorbRecipe, locations: Locations) -> "NorbData":
        return cls(recipe, load_toys(locations.source))


class GridGenerator(Generator):
    def __init__(
        self,
        grid: Grid,
        classes: list[int],
        moves: tuple[str, ...],
        split: Split,
        seed: int,
        length: int,
        count: int,
    ) -> None:
        super().__init__(split, seed, length, count)
        self.grid, self.frame_shape = grid, grid.frame_shape
        self.values = grid.cells.values | {grid.label: np.array(classes)}
        self.units = dict.fromkeys(self.values, 1)
        self.top_speed = {name: len(self.values[name]) // length for name in moves}

    def draw(self, indices: Integers) -> Factors:
        own, shared = self.draws(indices)
        start, velocity = {}, {}
        for name, values in self.values.items():
            speed = shared.between(f"{name}.speed", 0, self.top_speed.get(name, 0))
            velocity[name] = speed * (2 * shared.between(f"{name}.sign", 0, 1) - 1)
            start[name] = values[own.between(f"{name}.start", *self._starts(name, velocity[name]))]
        return self._factors(start, velocity)

    def can_render(self, factors: Factors) -> NDArray[np.bool_]:
        on_grid = [
            np.isin(factors.states(name, self.length), values).all(axis=1)
            for name, values in self.values.items()
        ]
        return np.asarray(np.all(on_grid, axis=0))

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        if not self.can_render(factors).all():
            raise SeqsymError(
                "Some of these sequences leave the grid. Check them with `can_render`."
            )
        states = {name: factors.states(name, self.length) for name in self.values}
        return self.grid.pictures(self.grid.cells.row(states), device)

    def related(self, count: int) -> Related:
        """Return up to `count` rows of sequences on which to test the group laws.

        Few starts leave room on the grid for g, h, g·h and g⁻¹ alike. So each of those motions
        begins at the nearest start that has room for it.
        """
        first, second, third = (self.draw(np.arange(n, 600 * count, 30)) for n in (0, 2, 4))
        g, h = first.velocity, second.velocity
        product = {name: g[name] + h[name] for name in g}
        elsewhere = first.start | {name: second.start[name] for name in self.top_speed}
        related = Related(
            g=first,
            h=self._near(first.start, h),
            product=self._near(first.start, product),
            inverse=self._near(first.start, {name: -steps for name, steps in g.items()}),
            later=self._near(elsewhere, g),
            stranger=self._near(third.start, g),
        )
        wanted = [
            *(np.abs(product[name]) <= top for name, top in self.top_speed.items()),
            # With no motion, or from the very same start, a group law would hold for any model, so
            # such rows are left out.
            *(np.any(list(motion.values()), axis=0) for motion in (g, h)),
            *(other.object != first.object for other in (related.later, related.stranger)),
        ]
        usable = np.flatnonzero(np.all(wanted, axis=0))
        return Related(*(factors.rows(usable[:count]) for factors in related))

    def _starts(self, name: str, velocity: Integers) -> tuple[Integers, Integers]:
        """Return the first and the last start of a factor from which every frame is on the grid."""
        way = velocity * (self.length - 1)
        return np.maximum(0, -way), len(self.values[name]) - 1 - np.maximum(0, way)

    def _near(self, start: Mapping[str, Integers], velocity: dict[str, Integers]) -> Factors:
        """Return factors with this velocity, from the start nearest to `start` that has room for
        it.
        """
        moved = {
            name: np.clip(start[name], *self._starts(name, velocity[name])).clip(0)
            for name in self.top_speed
        }
        return self._factors({**start, **moved}, velocity)

    def _factors(self, start: dict[str, Integers], velocity: dict[str, Integers]) -> Factors:
        still = {name: np.zeros_like(steps) for name, steps in velocity.items()}
        return Factors(self.grid.cells.row(start), start[self.grid.label], start, velocity, still)


SHAPES = Family(ShapesRecipe, ShapesData, shapes3d.SOURCES)
NORB = Family(NorbRecipe, NorbData, [smallnorb.SOURCE])
