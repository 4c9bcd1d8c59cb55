"""The catalog finds a recipe by its name or path, and the family that the recipe belongs to."""

from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from seqsym.errors import SeqsymError, unknown
from seqsym.files import RECIPES
from seqsym.generators import clips, grid, mnist, shapenet, solids
from seqsym.generators.data import Data, Family, Locations
from seqsym.generators.recipe import Recipe, UnnamedRecipe
from seqsym.generators.sequences import Generator
from seqsym.plugins import Lookup, Plugin, explained, names_a_file
from seqsym.settings import Values, merge, read_toml, validate
from seqsym.sources.source import SourceInfo, StandardSource

MAX_SIDE = 4096
FAMILIES = {
    "mnist": mnist.FAMILY,
    "3dshapes": grid.SHAPES,
    "smallnorb": grid.NORB,
    "shapenet": shapenet.FAMILY,
    "solids": solids.FAMILY,
    "clips": clips.FAMILY,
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
    """Return the built-in recipes by name, with their families in the paper's order."""
    recipes = [parse_recipe(_read(path), path) for path in RECIPES.glob("*.toml")]
    recipes.sort(key=lambda recipe: (list(FAMILIES).index(recipe.family), recipe.name))
    return {recipe.name: recipe for recipe in recipes}


def load_recipe(dataset: str | Path, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Return the recipe of a built-in name, of a TOML file or of a user's family.

    `changes` maps dotted keys, such as "angle.velocity", to the values that replace the recipe's.
    """
    if not isinstance(dataset, str | PathLike):
        raise SeqsymError(
            f"Give the dataset by its name or its file, and not as a {type(dataset).__name__}."
        )
    is_built_in = str(dataset) in built_in()
    if not is_built_in and (names_a_file(str(dataset)) or dataset in DATASETS.names()):
        family = DATASETS.find(str(dataset))
        values = merge({"name": family.name, "family": family.name}, changes or {})
        return parse_recipe(values, f"the settings for {dataset}", family)
    path = RECIPES / f"{dataset}.toml" if is_built_in else Path(dataset).expanduser()
    if not (is_built_in or path.is_file() or path.suffix == ".toml"):
        if (path / "manifest.json").exists():
            raise SeqsymError(
                f"{dataset} is a folder of shards. To train on it, give it as --data."
            )
        raise unknown("dataset", str(dataset), dict.fromkeys([*built_in(), *DATASETS.names()]))
    values, changes = _read(path), changes or {}
    recipe = parse_recipe(merge(values, changes), f"the settings for {dataset}")
    if is_built_in and recipe.definition() != built_in()[path.stem].definition():
        # If the changes turn one built-in recipe into another, the result takes the other's name
        # and schedule. For example, `mnist-bg --digits 4` is mnist-bg-4.
        for name, other in built_in().items():
            if other.definition() == recipe.definition():
                return load_recipe(name, changes)
    return recipe


def recipe_class(dataset: str | Path) -> type[Recipe]:
    """Return the class of a dataset's recipe, which tells what keys it can have.

    The keys in a recipe file are not checked here, since the caller may be about to change them.
    """
    path = Path(dataset).expanduser()
    if str(dataset) not in built_in() and path.is_file() and not names_a_file(str(dataset)):
        family = str(_read(path).get("family"))
        if family in DATASETS.names():
            return DATASETS.find(family).value.recipe
    return type(load_recipe(dataset))


def parse_recipe(values: Values, where: object, family: Plugin[Family] | None = None) -> Recipe:
    """Check a recipe's values, and return the recipe. Error messages say that they are from
    `where`.

    `family` is the user's own family, if the user has named one.
    """
    if "family" not in values:
        raise SeqsymError(f'In {where}: start with `extends = "mnist"`, or give a `family`.')
    if family is None and names_a_file(values["family"]):
        raise SeqsymError(
            f"In {where}: a recipe never makes code run. Give FILE.py:Name as the dataset, "
            "and change its keys with --set."
        )
    family = family or DATASETS.find(str(values["family"]))
    code = {"family_sha256": family.code.sha256} if family.code else {}
    recipe = validate(family.value.recipe, values | code, where)
    recipe._plugin = family if family.code else None
    return recipe


def stored_recipe(values: Values, where: object, family: Plugin[Family] | None = None) -> Recipe:
    """Return the recipe that a manifest or a run has stored.

    A stored recipe never makes a user's code run. Unless the caller passes that code as `family`,
    the result for a user's family is an `UnnamedRecipe`.
    """
    if family is None and (
        values.get("family_sha256") or str(values.get("family")) not in FAMILIES
    ):
        return validate(UnnamedRecipe, values, where)
    return parse_recipe(values, where, family)


def load_data(recipe: Recipe, locations: Locations) -> Data:
    """Load a recipe's sources. A user's family is also tried out on a few sequences."""
    if isinstance(recipe, UnnamedRecipe):
        raise SeqsymError(f"The family {recipe.family} is not named. Give {DATASETS.option}.")
    if recipe._plugin is None:
        return FAMILIES[recipe.family].data.load(recipe, locations)
    with explained(f"Making sequences of {recipe.name}"):
        data: Data = recipe._plugin.value.data.load(recipe, locations)
        _try_out(data.split("test"))
    return data


def _try_out(sequences: Generator) -> None:
    """Check a few sequences of a user's family, so that no mistake reaches shards or scores."""
    name, (height, width, _) = type(sequences).__name__, sequences.frame_shape
    if max(height, width) > MAX_SIDE:
        raise SeqsymError(f"The frames of {name} are over the limit of {MAX_SIDE:,} pixels a side.")
    batch = sequences.batch(range(6))
    wanted = (6, sequences.length, *sequences.frame_shape)
    if (batch.frames.dtype, batch.frames.shape) != (torch.uint8, wanted):
        raise SeqsymError(
            f"{name}.render() must give uint8 of the shape {wanted}, and it gave "
            f"{batch.frames.dtype} of {tuple(batch.frames.shape)}."
        )
    if not sequences.batch([3, 1]).frames.equal(batch.frames[[3, 1]]):
        raise SeqsymError(f"{name} gave two sequences for one index. Draw with `self.draws` alone.")
    if sequences.split.paired and not all(v[0::2].equal(v[1::2]) for v in batch.velocity.values()):
        raise SeqsymError(
            f"The two sequences of a test pair must move alike. "
            f"In {name}, draw velocities from `shared`."
        )


def published_fingerprint(
    dataset: str, kind: str, sources: Mapping[str, SourceInfo], split: str
) -> str | None:
    """Return the fingerprint that a built-in recipe's file gives for a split, or None if it has
    none.

    `kind` is "frames" or "labels". The file lists the first kind under the names of all the
    sources, and the second under the name of the first source alone.
    """
    tables = read_toml(RECIPES / f"{dataset}.toml").get("fingerprints", {})
    roles = built_in()[dataset].standard_sources(sample=False)
    names = [sources[role].name for role in roles if role in sources]
    made_from = "+".join(names if kind == "frames" else names[:1]) or "drawn"
    return tables.get(kind, {}).get(made_from, {}).get(split)


FILE_KEYS = ("names", "axes", "levels", "fourth_channel")
"""These keys of a recipe describe a clip's files, so a new clip may have its own."""


def read_new_clip(
    path: str | Path,
    trained_on: Recipe,
    size: int,
    channels: int,
    white: float | None,
    changes: Mapping[str, Any],
) -> clips.NewClip:
    """Read one clip for a trained model, with the settings of its training clips if it had any.

    `changes` are the settings that describe this clip's files, where those differ.
    """
    for key in changes.keys() - FILE_KEYS:
        raise unknown("setting", key, FILE_KEYS)
    is_clips = isinstance(trained_on, clips.ClipsRecipe)
    recipe: Any = trained_on if is_clips else built_in()["clips"]
    values = recipe.model_dump(by_alias=True) | {"names": "", **changes}
    checked = validate(clips.ClipsRecipe, values, "the settings for the clip")
    fitted = checked.model_copy(update={"size": size, "context": trained_on.context})
    # The run's `levels` was given for other files, so only the clip's own is beyond doubt.
    return clips.read_clip(path, fitted, channels, white, check_scale="levels" not in changes)


def methods_in_paper(dataset: str) -> list[str]:
    """Return the names of the methods that the paper ran on a dataset."""
    if dataset not in built_in():
        return []
    return read_toml(RECIPES / f"{dataset}.toml").get("in_paper", [])


def standard_sources() -> dict[str, StandardSource]:
    return {source.name: source for family in FAMILIES.values() for source in family.sources}


def _read(path: Path) -> Values:
    """Return the values in a recipe file, laid over those of the recipe that it extends."""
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
