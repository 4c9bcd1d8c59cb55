"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import PositiveInt

from seqsym.baselines.networks import NETWORKS, takes_centring
from seqsym.baselines.presets import (
    Preset,
    Tier,
    Training,
    default_preset,
    load_preset,
    own_settings,
    unused_options,
)
from seqsym.baselines.registry import MethodSpec, find_method, registered
from seqsym.bench.config import Config, Paths
from seqsym.bench.cost import check_disk_for
from seqsym.bench.data import RunData
from seqsym.bench.run import Run
from seqsym.bench.standard import PAPER_SEEDS, budget
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.generators.catalog import (
    FAMILIES,
    built_in,
    load_recipe,
    methods_in_paper,
    parse_recipe,
)
from seqsym.generators.data import Locations
from seqsym.generators.recipe import Recipe
from seqsym.settings import Settings, Values, merge, validate
from seqsym.shards.read import read_manifest
from seqsym.sources.source import SAMPLE

Item = TypeVar("Item")

ALL = "all"
DEFAULT_DATASET = {"quick": "mnist-spin", "paper": "mnist"}
DEFAULT_SEEDS = {"quick": (1,), "paper": PAPER_SEEDS}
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

    def changes(self, to_recipe: bool) -> list[Values]:
        """Each combination of the settings that are the recipe's, or of those that are not."""
        chosen = {k: v for k, v in self.settings.items() if is_recipe_key(k) == to_recipe}
        return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]

    def leave_out(self, reason: str) -> None:
        """What was asked for by name is refused, and what came with `all` is skipped."""
        if ALL not in (*self.methods, *self.datasets):
            raise SeqsymError(reason)
        notice(f"Skipped: {reason}")

    def each_dataset(self) -> Iterator[RunData]:
        everything = [n for n in built_in() if methods_in_paper(n) or not self.whole_paper]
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


def _stored_recipe(folder: Path, changes: Values) -> Recipe:
    manifest = read_manifest(folder)
    recipe = parse_recipe(merge(manifest.recipe, changes), f"the settings for {folder}")
    if recipe.definition() != manifest.parsed_recipe().definition():
        raise SeqsymError(f"The recipe of the shards in {folder} cannot be changed. Omit --data.")
    return recipe


def plan(request: Request) -> list[Run]:
    """The runs, each checked as far as it can be without building its model.

    Those that lack a source are among them: see `RunData.missing`.
    """
    methods = [find_method(method) for method in spelt_out(request.methods, registered())]
    _check_keys(request, methods)
    for method in methods:
        if unused := unused_options(method, request.tier, request.preset):
            notice(
                f"{method.name} does not take {', '.join(unused)} from {method.preset}'s preset, "
                "so it has the paper's. To take them, pass `**options` on to the base class."
            )
    pairs = product(request.each_dataset(), methods)
    runs = {run.folder: run for data, method in pairs for run in _runs(request, method, data)}
    if not runs:
        raise SeqsymError("That leaves nothing to run.")
    return list(runs.values())


def check(runs: Sequence[Run], device: torch.device, at_once: int = 1) -> None:
    """Find a fault in a user's code, or too little disk, before any run starts."""
    left = [run for run in runs if not run.finished]
    for run in {run.kind: run for run in left if run.method.code}.values():
        run.check(device)
    check_disk_for(left, at_once)


def _check_keys(request: Request, methods: Sequence[MethodSpec]) -> None:
    options = {key for method in methods for key in method.options.model_fields}
    known = options | {*Training.model_fields, "sequences"}
    for key in request.settings:
        if key in options and is_recipe_key(key):
            raise SeqsymError(f"'{key}' is a key of recipes too. Rename the method's option.")
        if key not in known and not is_recipe_key(key):
            raise unknown("setting", key, sorted(known | RECIPE_KEYS))
    for seed in request.seeds:
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
            raise SeqsymError(f"A seed must be a whole number from 0 to 2⁶³ − 1, not {seed}.")


def _runs(request: Request, method: MethodSpec, data: RunData) -> Iterator[Run]:
    recipe, tier = data.recipe, request.tier
    if request.whole_paper and method.name not in methods_in_paper(recipe.name):
        return
    if reason := method.unsuitable(data.task):
        request.leave_out(f"{method.name} cannot run on {recipe.name}: {reason}.")
        return
    for changes in request.changes(to_recipe=False):
        values = load_preset(method, tier, request.preset) | changes
        values |= _steps_and_batch(request, method, recipe, values, changes)
        if values.get("centring") == "auto":
            network = NETWORKS.find(values["network"]).value
            values["centring"] = recipe.suits_centring and takes_centring(network)
        for_training = {key: values[key] for key in Training.model_fields if key in values}
        options = {key: values[key] for key in method.options.model_fields if key in values}
        for seed in request.seeds or DEFAULT_SEEDS[tier]:
            config = Config(
                dataset=recipe.name,
                method=method.name,
                tier=tier,
                seed=seed,
                preset=request.preset or default_preset(method, tier),
                dev=request.dev,
                data=data.config,
                task=data.task,
                training=validate(Training, for_training, f"the settings for {method.name}"),
                options=method.resolve(options),
                code=method.code,
                declares=method.declares,
                paths=Paths.of(data.locations, data.folder),
            )
            yield Run(config, method, data, request.out / config.folder_name())


class _Amounts(Settings, extra="ignore"):
    batch_size: PositiveInt
    steps: PositiveInt | None = None
    sequences: PositiveInt | None = None


def _steps_and_batch(
    request: Request, method: MethodSpec, recipe: Recipe, values: Values, changes: Values
) -> Values:
    """From whichever of the steps, the batch size and the number of sequences were given."""
    given, tier = validate(_Amounts, values, f"the settings for {method.name}"), request.tier
    batch, steps = given.batch_size, given.steps
    if changes.keys() >= {"steps", "sequences"}:
        raise SeqsymError("Give --steps or --sequences, not both: the batch size links them.")
    if given.sequences and "steps" not in changes:
        batch = min(batch, given.sequences)
        return {"steps": given.sequences // batch, "batch_size": batch}
    if (request.preset or default_preset(method, tier)) != "compact":
        return {"steps": steps or getattr(recipe, tier).steps}

    # This preset's batch is larger than the one that the tiers' steps were counted for.
    allowed = budget(recipe, tier, method.name)
    if steps is None:
        return {"steps": max(1, min(getattr(recipe, tier).steps, allowed // batch))}
    if "batch_size" not in own_settings(method, tier) | changes and 0 < allowed // steps < batch:
        notice(f"Batches of {allowed // steps} keep {steps:,} steps within the budget.")
        return {"batch_size": allowed // steps}
    return {}
