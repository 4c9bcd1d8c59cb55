"""In the MNIST family, a digit turns, changes colour and moves, perhaps over a photo."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqsym.errors import SeqsymError
from seqsym.generators.data import Data, Family, Location, Locations
from seqsym.generators.draws import Draws
from seqsym.generators.fixed_point import ONE
from seqsym.generators.mnist import backgrounds, digits, kernel, render
from seqsym.generators.mnist.backgrounds import Backgrounds, load_backgrounds
from seqsym.generators.mnist.digits import Digits, load_digits
from seqsym.generators.mnist.leaves import dead_leaves
from seqsym.generators.mnist.recipe import ALL_DIGITS, Change, MnistRecipe
from seqsym.generators.mnist.render import SIZE, shrink
from seqsym.generators.recipe import NoSuchSplit, Split
from seqsym.generators.sequences import Device, Factors, Generator
from seqsym.sources.download import fetch
from seqsym.sources.source import SAMPLE, Integers, SourceInfo, Unavailable

UNITS = {"angle": 2 * math.pi / ONE, "hue": 1 / ONE, "x": 1 / ONE, "y": 1 / ONE, "scale": 1 / ONE}
FRAMES_AT_ONCE = 16_384


@dataclass(frozen=True)
class MnistData(Data):
    recipe: MnistRecipe
    digits: Digits
    backgrounds: Backgrounds | None

    @classmethod
    def load(cls, recipe: MnistRecipe, locations: Locations) -> "MnistData":
        if recipe.backgrounds is not True:
            return cls(recipe, locations.load(load_digits, locations.source), None)

        def with_photos(location: Location) -> Digits:
            try:
                return load_digits(location)
            except Unavailable as error:
                # If the photos cannot be had either, one message names both missing sources.
                if locations.backgrounds is None:
                    try:
                        fetch([backgrounds.IMAGENETTE])
                    except Unavailable as other:
                        raise Unavailable(f"{error}\n{other}") from None
                raise

        objects = locations.load(with_photos, locations.source)
        photos = locations.backgrounds or (SAMPLE if objects.info.is_sample else None)
        loader = partial(load_backgrounds, wanted=locations.wanted)
        return cls(recipe, objects, locations.load(loader, photos))

    @property
    def sources(self) -> dict[str, SourceInfo]:
        photos = {"backgrounds": self.backgrounds.info} if self.backgrounds else {}
        return {"digits": self.digits.info, **photos}

    def generator(self, split: Split, seed: int, length: int, count: int) -> "MnistGenerator":
        return MnistGenerator(self, split, seed, length, count)

    def for_blocks(self) -> Generator:
        """Return the sequences whose transitions are block-diagonalised.

        As in the paper, their angle and hue change no faster than those of mnist-accel.
        """
        slowed = {}
        for name, limit in (("angle", 0.2 * math.pi), ("hue", 0.1)):
            rotation = getattr(self.recipe, name)
            scale = limit / max(limit, *map(abs, rotation.velocity))
            velocity = tuple(bound * scale for bound in rotation.velocity)
            slowed[name] = rotation.model_copy(update={"velocity": velocity})
        return Data.for_blocks(replace(self, recipe=self.recipe.model_copy(update=slowed)))


class MnistGenerator(Generator):
    recipe: MnistRecipe
    frame_shape = (SIZE, SIZE, 3)
    units = UNITS

    def __init__(self, data: MnistData, split: Split, seed: int, length: int, count: int) -> None:
        super().__init__(split, seed, length, count)
        self.recipe = recipe = data.recipe
        self._labels = data.digits.labels[split.part].astype(np.int64)
        tested = split.part == "test" and split.unseen != "object"
        wanted = recipe.test_digits if tested and recipe.test_digits else recipe.digits
        kept = np.isin(self._labels, wanted, invert=split.unseen == "object")
        self._rows = np.flatnonzero(kept | split.all_classes | (wanted == ALL_DIGITS))
        if not len(self._rows):
            held = ", ".join(map(str, np.unique(self._labels)))
            raise (NoSuchSplit if split.unseen else SeqsymError)(
                f"The source's {split.part} part has none of the digits that {split.name} needs, "
                f"only {held}. Choose others with --digits, such as `--digits all`."
            )
        self._digits = shrink(data.digits.images[split.part][self._rows])
        photos = data.backgrounds
        self._photos = torch.from_numpy(photos.images[split.part]).contiguous() if photos else None

    def draw(self, indices: Integers) -> Factors:
        own, shared = self.draws(indices)
        recipe = self.recipe
        start, velocity, acceleration = {}, {}, {}
        for name in ("angle", "hue"):
            rotation, accelerates = getattr(recipe, name), getattr(recipe.acceleration, name)
            start[name] = _uniform(own, name, "start", rotation.start)
            velocity[name] = self.velocities(
                shared, f"{name}.velocity", *_on_grid(name, rotation.velocity)
            )
            acceleration[name] = _uniform(shared, name, "acceleration", accelerates, stride=2)
        span = self.length if self.split.length_like else recipe.translation.span
        for name in ("x", "y"):
            places = recipe.translation.range
            start[name] = _uniform(own, name, "start", places)
            origin = _uniform(shared, name, "origin", places) if self.split.paired else start[name]
            way = _uniform(shared, name, "end", places) - origin
            velocity[name] = np.sign(way) * (np.abs(way) // (span - 1))
            acceleration[name] = np.zeros_like(way)
        if recipe.scale != Change():
            start["scale"] = _uniform(own, "scale", "start", recipe.scale.start)
            velocity["scale"] = _uniform(shared, "scale", "velocity", recipe.scale.velocity)
            acceleration["scale"] = np.zeros_like(indices)
        rows = self._rows[own.between("object", 0, len(self._rows) - 1)]
        leaves = None
        if recipe.backgrounds == "leaves":
            leaves = (own.bits("leaves") >> 1).astype(np.int64)
        return Factors(rows, self._labels[rows], start, velocity, acceleration, leaves)

    def render(self, factors: Factors, device: Device = "cpu") -> Tensor:
        if (kind := torch.device(device).type) not in ("cpu", "cuda"):
            return self.render(factors).to(device)
        in_colour = self._digits.ndim == 4
        paint = kernel.render if kind == "cpu" and not in_colour else render.render
        at_once = max(1, FRAMES_AT_ONCE // self.length // (16 if in_colour else 1))
        if (count := len(factors.object)) > at_once:
            parts = (factors.rows(slice(row, row + at_once)) for row in range(0, count, at_once))
            return torch.cat([self.render(part, device) for part in parts])
        kept = torch.from_numpy(np.searchsorted(self._rows, factors.object))
        digits, photos = self._digits.index_select(0, kept).to(device), None
        if self._photos is not None:
            photos = self._photos.index_select(0, kept % len(self._photos)).to(device)
        elif factors.scenery is not None:
            photos = torch.from_numpy(dead_leaves(factors.scenery)).to(device)
        states = np.stack(
            [factors.states(name, self.length) for name in UNITS if name in factors.start]
        )
        return paint(digits, photos, *torch.from_numpy(states).to(device))


def _on_grid(factor: str, bounds: tuple[float, float], stride: int = 1) -> tuple[int, int]:
    """Return the first and the last multiple of `stride` grid steps within `bounds`, in strides.

    If the bounds are so close that no multiple lies between them, both are the one nearest to the
    lower bound.
    """
    low, high = (bound / UNITS[factor] / stride for bound in bounds)
    # The slack keeps a bound that is on the grid, such as π/2, from being lost to rounding.
    first, last = math.ceil(low - 1e-6), math.floor(high + 1e-6)
    return (first, last) if first <= last else (round(low), round(low))


def _uniform(
    draws: Draws, factor: str, role: str, bounds: tuple[float, float], stride: int = 1
) -> Integers:
    """Draw a factor's start, velocity or other `role` uniformly within `bounds`, in grid steps."""
    first, last = _on_grid(factor, bounds, stride)
    if role == "start" and factor in ("angle", "hue") and last - first == ONE:
        last -= 1  # A full turn ends where it starts, and that point must not count twice.
    return stride * draws.between(f"{factor}.{role}", first, last)


FAMILY = Family(MnistRecipe, MnistData, digits.SOURCES + backgrounds.SOURCES)
