"""Recipes by name or path, and the families that they belong to."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from seqsym.errors import SeqsymError, unknown
from seqsym.files import RECIPES
from seqsym.generators import grid, mnist, shapenet
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.recipe import Recipe
from seqsym.plugins import Lookup
from seqsym.settings import Values, merge, read_toml, validate
from seqsym.sources.source import SourceInfo, StandardSource

FAMILIES = {
    "mnist": mnist.FAMILY,
    "3dshapes": grid.SHAPES,
    "smallnorb": grid.NORB,
    "shapenet": shapenet.FAMILY,
}
DATASETS = Lookup(
    "dataset family",
    "seqsym.datasets",
    FAMILIES,
    lambda found: isinstance(found, Family),
    "a seqsym.generators.data.Family",
    "--dataset FILE.py:Name",
)


@cache
def built_in() -> dict[str, Recipe]:
    """In the paper's order of families."""
    recipes = [parse_recipe(_read(path), path) for path in RECIPES.glob("*.toml")]
    recipes.sort(key=lambda recipe: (list(FAMILIES).index(recipe.family), recipe.name))
    return {recipe.name: recipe for recipe in recipes}


def load_recipe(dataset: str | Path, changes: Mapping[str, Any] | None = None) -> Recipe:
    """The recipe with a built-in name or at a path, after `changes`, whose keys may be dotted."""
    is_built_in = str(dataset) in built_in()
    path = RECIPES / f"{dataset}.toml" if is_built_in else Path(dataset).expanduser()
    if not (is_built_in or path.is_file() or path.suffix == ".toml"):
        if (path / "manifest.json").exists():
            raise SeqsymError(
                f"{dataset} is a folder of shards. To train on it, give it as --data."
            )
        raise unknown("dataset", str(dataset), built_in())
    values, changes = _read(path), changes or {}
    recipe = parse_recipe(merge(values, changes), f"the settings for {dataset}")
    if is_built_in and recipe.definition() != built_in()[path.stem].definition():
        # `mnist-bg --digits 4` is mnist-bg-4, with that name and that schedule.
        for name, other in built_in().items():
            if other.definition() == recipe.definition():
                return load_recipe(name, changes)
    return recipe


def parse_recipe(values: Values, where: object) -> Recipe:
    if "family" not in values:
        raise SeqsymError(f'In {where}: start with `extends = "mnist"`, or give a `family`.')
    if str(values["family"]) not in FAMILIES:
        raise unknown("family", str(values["family"]), FAMILIES)
    return validate(FAMILIES[values["family"]].recipe, values, where)


def load_data(recipe: Recipe, locations: Locations) -> Data:
    return FAMILIES[recipe.family].data.load(recipe, locations)


def published_fingerprint(
    dataset: str, kind: str, sources: Mapping[str, SourceInfo], split: str
) -> str | None:
    """The fingerprint, of "frames" or "labels", that a built-in recipe's file gives for a split."""
    tables = read_toml(RECIPES / f"{dataset}.toml").get("fingerprints", {})
    roles = built_in()[dataset].standard_sources(sample=False)
    names = [sources[role].name for role in roles if role in sources]
    return (
        tables.get(kind, {}).get("+".join(names if kind == "frames" else names[:1]), {}).get(split)
    )


def methods_in_paper(dataset: str) -> list[str]:
    """Those that the paper ran on a dataset."""
    return (
        read_toml(RECIPES / f"{dataset}.toml").get("in_paper", []) if dataset in built_in() else []
    )


def standard_sources() -> dict[str, StandardSource]:
    return {source.name: source for family in FAMILIES.values() for source in family.sources}


def _read(path: Path) -> Values:
    values = read_toml(path)
    values = {
        key: value for key, value in values.items() if key not in ("fingerprints", "in_paper")
    }
    base: Values = {}
    if "extends" in values:
        parent = str(values.pop("extends"))
        names = sorted(recipe.stem for recipe in RECIPES.glob("*.toml"))
        if parent not in names:
            raise unknown(f"dataset to extend in {path}:", parent, names)
        base = _read(RECIPES / f"{parent}.toml")
    return merge(base | {"name": path.stem, "description": ""}, values)
