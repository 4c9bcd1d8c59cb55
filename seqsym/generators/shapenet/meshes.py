"""The meshes are ShapeNet's, a user's or the sample's, in two parts that share no model."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import json_hash
from seqsym.generators.shapenet.mesh_layouts import Model, find_models
from seqsym.sources.local import existing
from seqsym.sources.source import PARTS, SAMPLE, Part, SourceInfo, StandardSource, Unavailable

GATED = (
    "ShapeNet cannot be downloaded without accepting its terms. "
    "Get ShapeNetCore from shapenet.org, and give it with --source."
)
TEST_EVERY = 10
SAMPLE_EACH: dict[Part, int] = {"train": 3, "test": 1}
CORE_CATEGORIES, CORE_MODELS = 55, 50_000
"""ShapeNetCore has no published hash, so we recognise it by its numbers of
categories and models.
"""


Box = tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
"""A box is given by where it starts and ends along x, y (which is up) and z."""

PAINTS = (
    "0.8 0.1 0.1",
    "0.9 0.5 0.05",
    "0.1 0.5 0.1",
    "0.05 0.3 0.8",
    "0.05 0.5 0.5",
    "0.8 0.8 0.7",
)
# Each side of a box lists its corners anticlockwise, as seen from outside. The corners are numbered
# in the order of itertools.product.
_SIDES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))


@dataclass(frozen=True)
class Meshes:
    info: SourceInfo
    categories: list[str]
    """The categories are sorted, and a model's label is its category's place in this list."""
    parts: dict[Part, list[Model]]
    """Each part's models are in the order of their ids' hashes."""


def id_hash(model_id: str) -> int:
    digest = hashlib.sha256(model_id.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big")


def part_of(model_id: str) -> Part:
    return "train" if id_hash(model_id) % TEST_EVERY else "test"


def load_meshes(location: str | Path | None) -> Meshes:
    if location is None:
        raise Unavailable(GATED)
    if location == SAMPLE:
        return _sample()
    path = existing(location, "ShapeNetCore or a folder of meshes")
    # Some ids are in two categories. The category that sorts first keeps the model.
    models = {model.id: model for model in sorted(find_models(path), reverse=True)}.values()
    if not models:
        raise SeqsymError(
            f"Found no model in {path}. Give ShapeNetCore's folder or zips, Kubric's manifest "
            "beside its archives, or a folder of OBJ, GLB and glTF files."
        )
    categories = {model.category for model in models}
    is_core = len(models) >= CORE_MODELS and 0 <= len(categories) - CORE_CATEGORIES <= 2
    listing = sorted((model.id, model.category, model.size) for model in models)
    name = "shapenet" if is_core else "custom-meshes"
    meshes = _meshes(SourceInfo(name=name, sha256=json_hash(listing), published=is_core), models)
    notice(
        f"Found {len(models):,} model(s) in {len(categories):,} category(ies) in {path}: by a hash "
        f"of their ids, {len(meshes.parts['train']):,} to train on and "
        f"{len(meshes.parts['test']):,} to test on."
    )
    return meshes


def _meshes(info: SourceInfo, models: Iterable[Model]) -> Meshes:
    ordered = sorted(models, key=lambda model: id_hash(model.id))
    parts = {part: [model for model in ordered if part_of(model.id) == part] for part in PARTS}
    return Meshes(info, sorted({model.category for model in ordered}), parts)


def _sample() -> Meshes:
    models = []
    for kind in BUILDS:
        for part, wanted in SAMPLE_EACH.items():
            names = (name for n in count() if part_of(name := f"{kind}-{n}") == part)
            models += [Model(name, kind, SAMPLE) for name in islice(names, wanted)]
    sha256 = json_hash([sample_texts(model.id) for model in models])
    return _meshes(SourceInfo(name="sample-meshes", sha256=sha256, published=True), models)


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
    """Return the texts of the OBJ and MTL files of a sample model, named like `chair-3`."""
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


def _refuse_download() -> Path:
    raise SeqsymError(GATED)


_CREDIT = "ShapeNetCore, by Chang and others; non-commercial, and its terms apply."
SOURCES = (
    StandardSource("shapenet", _CREDIT, fetch=_refuse_download),
    StandardSource("sample-meshes", "Chairs, planes and tables that seqsym builds from boxes."),
)
