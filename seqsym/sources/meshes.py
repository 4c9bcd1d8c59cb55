"""ShapeNet, or any other meshes, in two parts that share no model."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.files import json_hash
from seqsym.sources.mesh_layouts import Model, find_models
from seqsym.sources.mesh_sample import BUILDS, sample_texts
from seqsym.sources.source import PARTS, SAMPLE, Part, SourceInfo, Unavailable, existing

GATED = (
    "ShapeNet cannot be downloaded without accepting its terms. "
    "Get ShapeNetCore from shapenet.org, and give it with --source."
)
TEST_EVERY = 10
SAMPLE_EACH: dict[Part, int] = {"train": 3, "test": 1}
CORE_CATEGORIES, CORE_MODELS = 55, 50_000
"""ShapeNetCore has no published hash, so it is known by having about this much."""


@dataclass(frozen=True)
class Meshes:
    info: SourceInfo
    categories: list[str]
    """Sorted. A model's label is its category's place here."""
    parts: dict[Part, list[Model]]
    """In the order of their ids' hashes."""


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
    # Some ids are in two categories. The first keeps the model.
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
    return _meshes(SourceInfo(name=name, sha256=json_hash(listing), published=is_core), models)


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
