"""The sample's meshes: chairs, tables and planes of boxes, each with its own build and paint."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

Box = tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
"""From where to where along x, y (which is up) and z."""

PAINTS = (
    "0.8 0.1 0.1",
    "0.9 0.5 0.05",
    "0.1 0.5 0.1",
    "0.05 0.3 0.8",
    "0.05 0.5 0.5",
    "0.8 0.8 0.7",
)
# A box's sides, anticlockwise from outside, among its corners in the order of itertools.product.
_SIDES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))


def _legs(width: int, height: int, depth: int) -> list[Box]:
    places = itertools.product((0, width - 2), (0, depth - 2))
    return [((x, x + 2), (0, height), (z, z + 2)) for x, z in places]


def _chair(a: int, b: int) -> list[list[Box]]:
    width, top = 14 + a, 24 + 2 * b
    return [
        _legs(width, 12, 14),
        [((0, width), (12, 14), (0, 14))],
        [((0, width), (14, top), (0, 2))],
    ]


def _table(a: int, b: int) -> list[list[Box]]:
    width, depth = 24 + 2 * a, 14 + b
    return [
        _legs(width, 16, depth),
        [((-2, width + 2), (16, 18), (-2, depth + 2))],
        [((4, 14), (12, 16), (2, depth))],
    ]


def _plane(a: int, b: int) -> list[list[Box]]:
    span, length = 12 + a, 28 + b
    return [
        [((-2, 2), (0, 4), (0, length))],
        [((-span, span), (4, 5), (15, 22)), ((-6, 6), (2, 3), (1, 4))],
        [((-1, 1), (4, 10), (0, 4))],
    ]


BUILDS = {"chair": _chair, "plane": _plane, "table": _table}


def sample_texts(name: str) -> tuple[str, str]:
    """The OBJ and MTL of a model named like `chair-3`."""
    draw = hashlib.sha256(name.encode()).digest()
    parts = BUILDS[name.partition("-")[0]](draw[0] % 8, draw[1] % 8)
    paints = [PAINTS[(draw[2] + n * (1 + draw[3] % 2)) % len(PAINTS)] for n in range(len(parts))]
    materials = "".join(f"newmtl part{n}\nKd {paint}\nNs 100\n" for n, paint in enumerate(paints))
    return "".join(f"{line}\n" for line in obj_lines(name, parts)), materials


def obj_lines(name: str, parts: list[list[Box]]) -> Iterator[str]:
    yield f"mtllib {name}.mtl"
    for number, boxes in enumerate(parts):
        yield f"usemtl part{number}"
        for box in boxes:
            yield from (f"v {x} {y} {z}" for x, y, z in itertools.product(*box))
            yield from (f"f {' '.join(str(corner - 8) for corner in side)}" for side in _SIDES)


def write_sample(name: str, folder: Path) -> Path:
    for suffix, text in zip(("obj", "mtl"), sample_texts(name), strict=True):
        (folder / f"{name}.{suffix}").write_text(text, encoding="ascii")
    return folder / f"{name}.obj"
