"""The one way from a dataset's name and a tier to the data that a model is trained or scored on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqsym.baselines.presets import Tier
from seqsym.bench.data import RunData
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import load_recipe, stored_recipe
from seqsym.generators.data import Locations
from seqsym.generators.recipe import Recipe
from seqsym.settings import merge
from seqsym.shards.read import read_manifest
from seqsym.sources.source import SAMPLE

DEFAULT_DATASET = {"quick": "mnist-spin", "paper": "mnist"}


class NeedsShards(SeqsymError):
    """A dataset is too slow to render during a run, and no folder of its shards was given."""


def find_data(
    dataset: str | Path | None,
    tier: Tier,
    changes: Mapping[str, Any] | None = None,
    locations: Locations | None = None,
    shards: Path | None = None,
) -> RunData:
    """Find a dataset. If a source of it cannot be had, the data's `missing` says what to do.

    Args:
        dataset: A name, a recipe file or FILE.py:Family. None stands for whatever the shards hold,
            or else for the tier's default.
        tier: The tier, which decides the default sources.
        changes: Changes to the recipe.
        locations: Where the sources are, if they are not the tier's own.
        shards: A folder of shards to read, in the place of rendering.
    """
    changes, locations = dict(changes or {}), locations or Locations()
    if shards:
        named = load_recipe(dataset, changes) if dataset else None
        if named and not holds(shards, named):
            name = read_manifest(shards).parsed_recipe().name
            raise SeqsymError(f"{shards} holds {name}, not {dataset}. Omit --dataset.")
        return RunData(_recipe_of(shards, changes, named), locations, shards)

    recipe = load_recipe(dataset or DEFAULT_DATASET[tier], changes)
    if recipe.TRAINS_ON_SHARDS:
        raise NeedsShards(
            f"{recipe.name} is too slow to render during training. "
            "Write it with `seqsym generate`, and give its folder as --data."
        )
    if tier == "quick" and recipe.quick_notice() and not locations.backgrounds:
        notice(recipe.quick_notice())
    return RunData(recipe, locations_in(tier, recipe, locations))


def locations_in(tier: Tier, recipe: Recipe, given: Locations) -> Locations:
    """Fill in the sample, where the quick tier uses that and the user has named no source."""
    if tier == "quick" and recipe.HAS_SAMPLE:
        return Locations(given.source or SAMPLE, given.backgrounds or SAMPLE)
    return given


def holds(shards: Path, recipe: Recipe) -> bool:
    """Whether a folder of shards is of this dataset, by its name or by its definition."""
    stored = read_manifest(shards).parsed_recipe()
    return recipe.name == stored.name or recipe.definition() == stored.definition()


def _recipe_of(shards: Path, changes: Mapping[str, Any], named: Recipe | None) -> Recipe:
    """Return the shards' recipe, with the user's own family if they have named it."""
    manifest = read_manifest(shards)
    family = named._plugin if named and named.family == manifest.recipe.get("family") else None
    if family and family.code and family.code.sha256 != manifest.recipe.get("family_sha256"):
        raise SeqsymError(
            f"{family.name} has been edited since it wrote {shards}. Omit --dataset, or --data."
        )
    recipe = stored_recipe(merge(manifest.recipe, changes), f"the settings for {shards}", family)
    if recipe.definition() != manifest.parsed_recipe().definition():
        raise SeqsymError(f"The recipe of the shards in {shards} cannot be changed. Omit --data.")
    return recipe
