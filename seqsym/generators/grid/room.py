"""The sample of 3DShapes: a ray caster that redraws its room and the object in it.

The constants were fitted to frames of the published file. Lengths are in the scene's own units,
with z up and the object standing on the origin.

Every machine draws the same bytes. Rays meet only + − × ÷ and square roots, one at a time, which
IEEE 754 rounds in one way; sines come from a table; and the shrinking sums whole numbers. Changing
any step changes the sample's hash.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqsym.generators.fixed_point import ONE, rounded, sine_table
from seqsym.sources.source import Pixels

Floats = NDArray[np.float64]
"""A number for each ray, or a vector for each ray, as 3 × rays."""

SIZE = 64
RAYS = 3 * SIZE
"""This many rays are cast along each side of a frame."""
CUBE, CYLINDER, SPHERE, CAPSULE = range(4)
FLOOR, WALL, OBJECT, SKY = range(4)

CAMERA_DISTANCE, CAMERA_HEIGHT = 2.5, 0.7507
HALF_VIEW = 0.46657
"""The tangent of half the field of view, which is about 50°."""
WALL_DISTANCE, WALL_HEIGHT = 3.5, 2.0
RADII = {CUBE: 0.35, CYLINDER: 0.375, SPHERE: 0.424, CAPSULE: 0.3245}

LAMP = (-1.43, 0.476, 7.21)
"""A spotlight points straight down from here. A second light looks along with the camera."""
AMBIENT, HEADLIGHT, LAMP_ON_ROOM, GLOSS = 0.349, 0.6, 0.95, 0.147
SKY_COLOUR = (153, 226, 249)
SHADES = 6
"""In the ten hues, a channel is always a whole number of fifths of its full brightness."""
FRACTION_BITS = 5
"""A layer counts in 32nds of a grey level, so that a sum of layers is rounded only once."""
FILTER_BITS = 12


def draw(
    floor_hue: int, wall_hue: int, object_hue: int, scale: int, shape: int, orientation: int
) -> Pixels:
    """Draw the 64 × 64 × 3 frame whose factors have these ranks."""
    shades = _hues()[[floor_hue, wall_hue, object_hue]]
    chosen = np.vstack([shades, range(3)]) + SHADES * np.arange(4)[:, None]
    levels = layers(scale, shape, orientation)[chosen].sum(0, dtype=np.int16)
    return rounded(levels, FRACTION_BITS).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


@cache
def _hues() -> NDArray[np.int64]:
    """Return the red, green and blue of HSV(n / 10, 1, 1) for each n, in fifths."""
    from_peak = np.abs((3 * np.arange(10)[:, None] - [0, 10, 20] + 15) % 30 - 15)
    return (10 - from_peak).clip(0, 5)


@cache
def layers(scale: int, shape: int, orientation: int) -> NDArray[np.int16]:
    """Return what each surface adds to one channel of a frame, as 21 × 64 × 64.

    The floor, the wall and the object have a layer for each shade, and the sky one for each
    channel. Shrinking is linear, so these make the frames of all 1,000 choices of hue.
    """
    surface, light, gloss = _cast(_solid(shape, scale), orientation)
    shaded = [np.minimum(shade / (SHADES - 1) * light + gloss, 1) * 255 for shade in range(SHADES)]
    fine = [levels * (surface == kind) for kind in (FLOOR, WALL, OBJECT) for levels in shaded]
    fine += [level * (surface == SKY) for level in SKY_COLOUR]
    whole = np.rint(np.array(fine) * (1 << FRACTION_BITS)).reshape(-1, RAYS, RAYS)
    # These sums of whole numbers stay far under 2⁵³, so they are exact in any order.
    shrunk = lanczos() @ whole @ lanczos().T
    return rounded(shrunk.astype(np.int64), 2 * FILTER_BITS).astype(np.int16)


@cache
def lanczos() -> Floats:
    """Return the SIZE × RAYS weights of a Lanczos-3 filter, as whole multiples of 2^-FILTER_BITS.

    No weight is near a rounding tie, so every maths library gives this same table.
    """
    away = (np.arange(RAYS) + 0.5) * SIZE / RAYS - (np.arange(SIZE)[:, None] + 0.5)
    weights = np.sinc(away) * np.sinc(away / 3) * (np.abs(away) < 3)
    return np.rint(weights / weights.sum(1, keepdims=True) * (1 << FILTER_BITS))


class _Solid(NamedTuple):
    """A box or an upright tube, which the sphere and the capsule close with a ball at each end."""

    shape: int
    radius: float
    half_height: float
    centre: Floats

    def distance(self, origin: Floats, direction: Floats) -> Floats:
        """Return how many times its direction each ray goes to meet the solid; inf for a miss."""
        origin = origin - self.centre
        spans = [_within_planes(origin[2], direction[2], self.half_height)]
        if self.shape == CUBE:
            spans += [_within_planes(origin[k], direction[k], self.radius) for k in (0, 1)]
        else:
            spans += [_within_ball(origin[:2], direction[:2], self.radius)]
        entries, exits = zip(*spans, strict=True)
        entry = reduce(np.maximum, entries)
        distance = np.where(entry < reduce(np.minimum, exits), entry, np.inf)
        if self.shape in (SPHERE, CAPSULE):
            for end in (self.half_height, -self.half_height):
                ball, _ = _within_ball(origin - _vector(0, 0, end), direction, self.radius)
                distance = np.fmin(distance, ball)
        return distance

    def normal(self, point: Floats) -> Floats:
        out = point - self.centre
        if self.shape == CUBE:
            out = np.sign(out) * (np.abs(out) == np.abs(out).max(0))
        elif self.shape == CYLINDER:
            on_top = out[2] > 0.9999 * self.half_height
            out = np.where(on_top, _vector(0, 0, 1), out * _vector(1, 1, 0))
        else:
            out[2] -= out[2].clip(-self.half_height, self.half_height)
        return _unit(out)


def _solid(shape: int, scale: int) -> _Solid:
    radius = RADII[shape] * (0.75 + scale / 14)
    height = 2 * radius if shape == CAPSULE else radius
    return _Solid(shape, radius, 0 if shape == SPHERE else radius, _vector(0, 0, height))


def _within_planes(origin: Floats, direction: Floats, reach: float) -> tuple[Floats, Floats]:
    """Return where rays enter and leave the space from −reach to reach, along one axis."""
    one, other = (-reach - origin) / direction, (reach - origin) / direction
    return np.minimum(one, other), np.maximum(one, other)


def _within_ball(origin: Floats, direction: Floats, radius: float) -> tuple[Floats, Floats]:
    """Return where rays enter and leave a ball, or in two dimensions a disc; NaN for a miss."""
    square, along = _dot(direction, direction), _dot(origin, direction)
    half = np.sqrt(along * along - square * (_dot(origin, origin) - radius * radius))
    return (-along - half) / square, (half - along) / square


@np.errstate(divide="ignore", invalid="ignore")
def _cast(solid: _Solid, orientation: int) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Return the surface that each ray meets, the light on its colour, and the white on top."""
    turns = np.array([(7 - orientation) / 84])  # The camera goes from 30° to −30°.
    sin, cos = _cosine(turns - 0.25)[0], _cosine(turns)[0]
    ahead = _vector(sin, cos, 0)
    eye = _vector(0, 0, CAMERA_HEIGHT) - CAMERA_DISTANCE * ahead
    line = ((2 * np.arange(RAYS) + 1) / RAYS - 1) * HALF_VIEW
    across, down = np.tile(line, RAYS), np.repeat(line, RAYS)
    direction = ahead + _vector(cos, -sin, 0) * across - _vector(0, 0, 1) * down

    surface, distance, normal = _room(eye, direction)
    to_solid = solid.distance(eye, direction)
    on_solid = to_solid < distance
    surface[on_solid], distance[on_solid] = OBJECT, to_solid[on_solid]
    point = eye + distance * direction
    normal[:, on_solid] = solid.normal(point[:, on_solid])

    to_lamp = _unit(_vector(*LAMP) - point)
    beam, facing, on_floor = _beam(to_lamp[2]), _dot(normal, to_lamp), surface == FLOOR
    beam[on_floor] *= np.isinf(solid.distance(point[:, on_floor], to_lamp[:, on_floor]))
    lamp = beam * np.maximum(facing, 0) * np.where(on_solid, 1, LAMP_ON_ROOM)
    light = AMBIENT + HEADLIGHT * np.maximum(-_dot(normal, ahead), 0) + lamp
    gloss = on_solid * GLOSS * beam * (0.5 + facing / 0.06).clip(0, 1)
    return surface, light * _texture(surface, point, normal, distance), gloss


def _room(eye: Floats, direction: Floats) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Return the surface, the distance and the normal at which each ray meets the empty room."""
    side = np.sign(direction[0])
    to_side = (WALL_DISTANCE * side - eye[0]) / direction[0]
    to_back = (WALL_DISTANCE - eye[1]) / direction[1]
    to_wall = np.minimum(to_side, to_back)
    height = eye[2] + to_wall * direction[2]
    surface = np.where(height < 0, FLOOR, np.where(height > WALL_HEIGHT, SKY, WALL))
    of_wall = np.where(to_side < to_back, _vector(-1, 0, 0) * side, _vector(0, -1, 0))
    distance = np.where(height < 0, -eye[2] / direction[2], to_wall)
    return surface, distance, np.where(height < 0, _vector(0, 0, 1), of_wall)


def _beam(cosine: Floats) -> Floats:
    """Return the spotlight's strength at an angle to its axis: the cosine to the power 9.5."""
    square = cosine * cosine
    fourth = square * square
    return fourth * fourth * cosine * np.sqrt(cosine)


def _texture(surface: NDArray[np.int64], point: Floats, normal: Floats, distance: Floats) -> Floats:
    """Return the share of the light that is left by the faint patterns of the walls and floor."""

    def weave(u: Floats, v: Floats) -> Floats:
        return _cosine(5 * u) + 2 * _cosine(2.5 * u) * _cosine(4 * v)

    share = np.ones(len(surface))
    wall, floor = surface == WALL, (surface == FLOOR) & (distance < 2.75)
    x, y, z = point[:, wall]
    along = y * normal[0, wall] - x * normal[1, wall]
    # A slanted stain repeats along the walls, every two units.
    slant, rise = ((along + 0.84) % 2 - 1) / 0.226 + (z - 1) / 0.39, (z - 1) / 0.377
    away = slant * slant + rise * rise
    stain = 1 / (1 + away * away * (1 + away * away))
    share[wall] = 0.99 + 0.0106 * weave(along, z) - 0.058 * stain
    share[floor] = 1 + 0.0114 * weave(point[1, floor], point[0, floor])
    return share


def _cosine(turns: Floats) -> Floats:
    steps = np.rint(turns * ONE).astype(np.int64) + ONE // 4
    return sine_table(torch.device("cpu")).numpy()[steps % ONE] / ONE


def _vector(x: Any, y: Any, z: Any) -> Floats:
    return np.array([[x], [y], [z]], np.float64)


def _dot(left: Floats, right: Floats) -> Floats:
    """Add the products from first to last. NumPy's own sums choose their order by the CPU."""
    return reduce(np.add, left * right)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt(_dot(vectors, vectors))
