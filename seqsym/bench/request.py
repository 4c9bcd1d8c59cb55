"""What a user asks for, and the datasets that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from seqsym.baselines.presets import Preset, Tier
from seqsym.bench.data import RunData
from seqsym.bench.paper import METHODS_BY_DATASET
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import FAMILIES, built_in, load_recipe, parse_recipe
from seqsym.generators.data import Locations
from seqsym.generators.recipe import Recipe
from seqsym.settings import Table, merge
from seqsym.shards.verify import read_manifest
from seqsym.sources.source import SAMPLE

Item = TypeVar("Item")

ALL = "all"
DEFAULT_DATASET = {"quick": "mnist-spin", "paper": "mnist"}
RECIPE_KEYS = {key for family in FAMILIES.values() for key in family.recipe.model_fields}


@dataclass(frozen=True)
class Request:
    methods: Sequence[str | type]
    """Names, files or classes; or ALL."""
    tier: Tier
    datasets: Sequence[str | Path] = ()
    seeds: Sequence[int] = ()
    settings: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Each key's values; there is a run for every combination."""
    locations: Locations = field(default_factory=Locations)
    data: Path | None = None
    out: Path = Path("runs")
    preset: Preset | None = None
    dev: bool = False
    """Whether to score `val` alone."""

    @property
    def whole_paper(self) -> bool:
        return self.tier == "paper" and ALL in self.methods and ALL in self.datasets

    def changes(self, to_recipe: bool) -> list[Table]:
        """Each combination of the settings that are the recipe's, or of those that are not."""
        chosen = {k: v for k, v in self.settings.items() if is_recipe_key(k) == to_recipe}
        return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]

    def leave_out(self, reason: str) -> None:
        """What was asked for by name is refused, and what came with `all` is skipped."""
        if ALL not in (*self.methods, *self.datasets):
            raise SeqsymError(reason)
        notice(f"Skipped: {reason}")

    def each_dataset(self) -> Iterator[RunData]:
        everything = [n for n in built_in() if n in METHODS_BY_DATASET or not self.whole_paper]
        names = spelt_out(self.datasets, everything)
        for changes in self.changes(to_recipe=True):
            stored = _stored_recipe(self.data, changes) if self.data else None
            asked = names or ([] if stored else [DEFAULT_DATASET[self.tier]])
            recipes = [load_recipe(name, changes) for name in asked]
            if stored:
                fresh = [recipe for recipe in recipes if not _same(recipe, stored)]
                if recipes and len(fresh) == len(recipes):
                    raise SeqsymError(
                        f"{self.data} holds {stored.name}, not {', '.join(map(str, names))}. "
                        "Omit --dataset."
                    )
                recipes = fresh
            yield from filter(None, map(self._streamed, recipes))
            if stored:
                yield RunData(stored, self.locations, self.data)

    def _streamed(self, recipe: Recipe) -> RunData | None:
        if recipe.TRAINS_ON_SHARDS:
            self.leave_out(
                f"{recipe.name} is too slow to render during training. "
                "Write it with `seqsym generate`, and give its folder as --data."
            )
            return None
        given = self.locations
        if self.tier == "quick" and recipe.HAS_SAMPLE:
            given = Locations(given.source or SAMPLE, given.backgrounds or SAMPLE)
        return RunData(recipe, given)


def is_recipe_key(key: str) -> bool:
    return key.partition(".")[0] in RECIPE_KEYS


def spelt_out(chosen: Sequence[Item], everything: Iterable[str]) -> list[Item | str]:
    return [item for one in chosen for item in (everything if one == ALL else [one])]


def _same(recipe: Recipe, other: Recipe) -> bool:
    return recipe.name == other.name or recipe.definition() == other.definition()


def _stored_recipe(folder: Path, changes: Table) -> Recipe:
    manifest = read_manifest(folder)
    recipe = parse_recipe(merge(manifest.recipe, changes), f"the settings for {folder}")
    if recipe.definition() != manifest.parsed_recipe().definition():
        raise SeqsymError(f"The recipe of the shards in {folder} cannot be changed. Omit --data.")
    return recipe
