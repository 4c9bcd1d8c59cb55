"""Recipes by name or path, and the families that they belong to."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from seqsym.content import RECIPES
from seqsym.errors import SeqsymError, unknown
from seqsym.generators.data import Data, Locations
from seqsym.generators.grid import NorbData, ShapesData
from seqsym.generators.grid_recipe import NorbRecipe, ShapesRecipe
from seqsym.generators.mnist import MnistData
from seqsym.generators.mnist_recipe import MnistRecipe
from seqsym.generators.recipe import Recipe
from seqsym.generators.shapenet import ShapenetData
from seqsym.generators.shapenet_recipe import ShapenetRecipe
from seqsym.settings import Table, merge, read_toml, validate
from seqsym.sources.source import SourceInfo


class Family(NamedTuple):
    recipe: type[Recipe]
    data: type[Data]


FAMILIES = {
    "mnist": Family(MnistRecipe, MnistData),
    "3dshapes": Family(ShapesRecipe, ShapesData),
    "smallnorb": Family(NorbRecipe, NorbData),
    "shapenet": Family(ShapenetRecipe, ShapenetData),
}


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


def parse_recipe(values: Table, where: object) -> Recipe:
    if "family" not in values:
        raise SeqsymError(f'In {where}: start with `extends = "mnist"`, or give a `family`.')
    if str(values["family"]) not in FAMILIES:
        raise unknown("family", str(values["family"]), FAMILIES)
    return validate(FAMILIES[values["family"]].recipe, values, where)


def load_data(recipe: Recipe, locations: Locations) -> Data:
    return FAMILIES[recipe.family].data.load(recipe, locations)


def published_fingerprint(
    dataset: str, kind: str, sources: Iterable[SourceInfo], split: str
) -> str | None:
    """The fingerprint, of "frames" or "labels", that a built-in recipe's file gives for a split."""
    tables = read_toml(RECIPES / f"{dataset}.toml").get("fingerprints", {})
    return tables.get(kind, {}).get("+".join(source.name for source in sources), {}).get(split)


def _read(path: Path) -> Table:
    values = read_toml(path)
    values.pop("fingerprints", None)
    base: Table = {}
    if "extends" in values:
        parent = str(values.pop("extends"))
        names = sorted(recipe.stem for recipe in RECIPES.glob("*.toml"))
        if parent not in names:
            raise unknown(f"dataset to extend in {path}:", parent, names)
        base = _read(RECIPES / f"{parent}.toml")
    return merge(base | {"name": path.stem, "description": ""}, values)
