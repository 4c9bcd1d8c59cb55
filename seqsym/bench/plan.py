"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import PositiveInt

from seqsym.baselines.networks import NETWORKS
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
from seqsym.bench.log import summary_writer
from seqsym.bench.run import Run, own_scores
from seqsym.bench.standard import PAPER_SEEDS, budget
from seqsym.code_hash import Code
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.generators.catalog import (
    built_in,
    load_recipe,
    methods_in_paper,
    recipe_class,
    stored_recipe,
)
from seqsym.generators.data import Locations
from seqsym.generators.recipe import Recipe
from seqsym.plugins import keep_copies, names_a_file
from seqsym.settings import Settings, Values, merge, validate
from seqsym.shards.read import read_manifest
from seqsym.sources.source import SAMPLE

Item = TypeVar("Item")

ALL = "all"
DEFAULT_DATASET = {"quick": "mnist-spin", "paper": "mnist"}
DEFAULT_SEEDS = {"quick": (1,), "paper": PAPER_SEEDS}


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
    scores: Sequence[Any] = ()
    """The user's own."""
    tensorboard: bool = False

    @property
    def whole_paper(self) -> bool:
        return self.tier == "paper" and ALL in self.methods and ALL in self.datasets

    @cached_property
    def method_specs(self) -> list[MethodSpec]:
        return [find_method(method) for method in spelt_out(self.methods, registered())]

    @cached_property
    def _dataset_names(self) -> list[str | Path]:
        standard = [name for name, recipe in built_in().items() if recipe.HAS_STANDARD]
        everything = [name for name in standard if methods_in_paper(name) or not self.whole_paper]
        names = spelt_out(self.datasets, everything)
        return names or ([] if self.data else [DEFAULT_DATASET[self.tier]])

    @cached_property
    def option_keys(self) -> set[str]:
        return {key for method in self.method_specs for key in method.options.model_fields}

    @cached_property
    def recipe_keys(self) -> set[str]:
        """Of the families that are asked for. One that they have gained yields to a method's."""
        recipes = [recipe_class(name) for name in self._dataset_names]
        recipes += [type(read_manifest(self.data).parsed_recipe())] if self.data else []
        keys = {key for recipe in recipes for key in recipe.model_fields}
        return keys - (
            self.option_keys & {key for recipe in recipes for key in recipe.added_keys()}
        )

    def is_recipe_key(self, key: str) -> bool:
        table, dot, _ = key.partition(".")
        return table in self.recipe_keys or bool(dot and table in self.option_keys)

    def changes(self, to_recipe: bool) -> list[Values]:
        """Each combination of the settings that are the recipe's, or of those that are not."""
        chosen = {k: v for k, v in self.settings.items() if self.is_recipe_key(k) == to_recipe}
        return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]

    def leave_out(self, reason: str) -> None:
        """What was asked for by name is refused, and what came with `all` is skipped."""
        if ALL not in (*self.methods, *self.datasets):
            raise SeqsymError(reason)
        notice(f"Skipped: {reason}")

    def each_dataset(self) -> Iterator[RunData]:
        for changes in self.changes(to_recipe=True):
            recipes = [load_recipe(name, changes) for name in self._dataset_names]
            if self.data is None:
                yield from filter(None, map(self._streamed, recipes))
                continue
            stored = _stored_recipe(self.data, changes, recipes)
            fresh = [recipe for recipe in recipes if not _same(recipe, stored)]
            if recipes and len(fresh) == len(recipes):
                names = ", ".join(map(str, self._dataset_names))
                raise SeqsymError(f"{self.data} holds {stored.name}, not {names}. Omit --dataset.")
            yield from filter(None, map(self._streamed, fresh))
            yield RunData(stored, self.locations, self.data)

    def _streamed(self, recipe: Recipe) -> RunData | None:
        if recipe.TRAINS_ON_SHARDS:
            self.leave_out(
                f"{recipe.name} is too slow to render during training. "
                "Write it with `seqsym generate`, and give its folder as --data."
            )
            return None
        given = self.locations
        if self.tier == "quick" and recipe.quick_notice() and not given.backgrounds:
            notice(recipe.quick_notice())
        return RunData(recipe, locations_in(self.tier, recipe, given))


def locations_in(tier: Tier, recipe: Recipe, given: Locations) -> Locations:
    if tier == "quick" and recipe.HAS_SAMPLE:
        return Locations(given.source or SAMPLE, given.backgrounds or SAMPLE)
    return given


def spelt_out(chosen: Sequence[Item], everything: Iterable[str]) -> list[Item | str]:
    return [item for one in chosen for item in (everything if one == ALL else [one])]


def _same(recipe: Recipe, other: Recipe) -> bool:
    return recipe.name == other.name or recipe.definition() == other.definition()


def _stored_recipe(folder: Path, changes: Values, asked: Sequence[Recipe]) -> Recipe:
    manifest = read_manifest(folder)
    family = next((r._plugin for r in asked if r.family == manifest.recipe.get("family")), None)
    if family and family.code and family.code.sha256 != manifest.recipe.get("family_sha256"):
        raise SeqsymError(
            f"{family.name} has been edited since it wrote {folder}. Omit --dataset, or --data."
        )
    recipe = stored_recipe(merge(manifest.recipe, changes), f"the settings for {folder}", family)
    if recipe.definition() != manifest.parsed_recipe().definition():
        raise SeqsymError(f"The recipe of the shards in {folder} cannot be changed. Omit --data.")
    return recipe


def plan(request: Request) -> list[Run]:
    """The runs, each checked as far as it can be without building its model.

    Those that lack a source are among them: see `RunData.missing`.
    """
    methods, scores = request.method_specs, own_scores(request.scores)
    _check_keys(request)
    if request.tensorboard:
        summary_writer()
    for method in methods:
        if unused := unused_options(method, request.tier, request.preset):
            notice(
                f"{method.name} does not take {', '.join(unused)} from {method.preset}'s preset, "
                "so it has the defaults. To take them, pass `**options` on to the base class."
            )
    pairs = product(request.each_dataset(), methods)
    runs = {
        run.folder: run for data, method in pairs for run in _runs(request, method, data, scores)
    }
    if not runs:
        raise SeqsymError("That leaves nothing to run.")
    return list(runs.values())


def check(runs: Sequence[Run], device: torch.device, at_once: int = 1) -> None:
    """Find a fault in a user's code, or too little disk, before any run starts."""
    left = [run for run in runs if not run.finished]
    for run in {run.kind: run for run in left if run.method.code or run.method.network}.values():
        run.check(device)
    keep_copies({code for run in left for code in run.config.codes()}, run=None)
    check_disk_for(left, at_once)


def _check_keys(request: Request) -> None:
    known = request.option_keys | {*Training.model_fields, "sequences"}
    for key in request.settings:
        if key in request.option_keys and request.is_recipe_key(key):
            raise SeqsymError(f"'{key}' is a key of recipes too. Rename the method's option.")
        if key not in known and not request.is_recipe_key(key):
            raise unknown("setting", key, sorted(known | request.recipe_keys))
    for seed in request.seeds:
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
            raise SeqsymError(f"A seed must be a whole number from 0 to 2⁶³ − 1, not {seed}.")


def _runs(
    request: Request, method: MethodSpec, data: RunData, scores: dict[str, Code]
) -> Iterator[Run]:
    recipe, tier = data.recipe, request.tier
    if request.whole_paper and method.name not in methods_in_paper(recipe.name):
        return
    if reason := method.unsuitable(data.task):
        request.leave_out(f"{method.name} cannot run on {recipe.name}: {reason}.")
        return
    for changes in request.changes(to_recipe=False):
        values = load_preset(method, tier, request.preset) | changes
        # A key that training has gained yields to a method's option of the same name.
        taken = method.options.model_fields.keys() & {*Training.ADDED, "sequences"}
        given = own_settings(method, tier) | changes
        values = {key: value for key, value in values.items() if key not in taken}
        values |= _steps_and_batch(request, method, recipe, values, changes.keys() - taken)
        spec = _with_network(method, values)
        _decide_priors(spec, recipe, values)
        for_training = {key: values[key] for key in Training.model_fields if key in values}
        options = {key: values[key] for key in method.options.model_fields if key in values}
        options |= {key: given[key] for key in taken if key in given}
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
                network=spec.network.code if spec.network else None,
                family=recipe._plugin.code if recipe._plugin else None,
                scores=scores,
                built_in_sha256=method.built_in_sha256,
                tensorboard=request.tensorboard,
                declares=method.declares,
                paths=Paths.of(data.locations, data.folder),
            )
            yield Run(config, spec, data, config.folder_in(request.out))


def _with_network(method: MethodSpec, values: Values) -> MethodSpec:
    """A user's network is loaded here, and `values` then has its name without its folder."""
    given = values.get("network") if "network" in method.options.model_fields else None
    is_users = isinstance(given, type) or names_a_file(given) or given in NETWORKS.names()
    if not is_users or (network := NETWORKS.find(given)).code is None:
        return method
    values["network"] = Path(given).name if isinstance(given, str) else network.name
    return replace(method, network=network)


def _decide_priors(method: MethodSpec, recipe: Recipe, values: Values) -> None:
    """A preset's "auto" is on for the compact network, where the dataset suits the prior."""
    if method.preset == "default":  # then they are options of the user's own
        return
    compact = values.get("network") == "compact"
    if values.get("background") == "auto":
        values["background"] = compact and recipe.has_background
    if values.get("centring") == "auto":
        on_black = not recipe.has_background or values.get("background") is True
        values["centring"] = compact and recipe.suits_centring and on_black
    for key in ("background", "centring"):  # one that is off is no part of a run's identity
        option = method.options.model_fields.get(key)
        if values.get(key) is False and not (option and option.default):
            del values[key]


class _Amounts(Settings, extra="ignore"):
    batch_size: PositiveInt
    steps: PositiveInt | None = None
    sequences: PositiveInt | None = None


def _steps_and_batch(
    request: Request, method: MethodSpec, recipe: Recipe, values: Values, changes: set[str]
) -> Values:
    """From whichever of the steps, the batch size and the number of sequences were given."""
    given, tier = validate(_Amounts, values, f"the settings for {method.name}"), request.tier
    batch, steps = given.batch_size, given.steps
    if changes >= {"steps", "sequences"}:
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
    if (
        "batch_size" not in own_settings(method, tier).keys() | changes
        and 0 < allowed // steps < batch
    ):
        notice(f"Batches of {allowed // steps} keep {steps:,} steps within the budget.")
        return {"batch_size": allowed // steps}
    return {}
