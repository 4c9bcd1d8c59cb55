"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch

from seqsym.baselines.presets import Tier, Training, load_preset
from seqsym.baselines.registry import MethodSpec, find_method, registered
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData
from seqsym.bench.run import Run
from seqsym.bench.standard import PAPER_SEEDS
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import json_hash
from seqsym.generators.catalog import FAMILIES, built_in, load_recipe, parse_recipe
from seqsym.generators.data import Locations
from seqsym.generators.recipe import Recipe
from seqsym.settings import Table, merge, validate
from seqsym.shards.verify import read_manifest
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


def plan(request: Request) -> list[Run]:
    """The runs, each checked as far as it can be without building its model."""
    methods = [find_method(method) for method in _spelt_out(request.methods, registered())]
    _check_keys(request, methods)
    of_data = {key: v for key, v in request.settings.items() if _stem(key) in RECIPE_KEYS}
    of_method = {key: v for key, v in request.settings.items() if key not in of_data}
    runs: dict[Path, Run] = {}
    for data in datasets(request, of_data):
        for method in methods:
            if reason := method.unsuitable(data.task):
                _leave_out(request, f"{method.name} cannot run on {data.recipe.name}: {reason}.")
                continue
            for changes in _combinations(of_method):
                for seed in request.seeds or DEFAULT_SEEDS[request.tier]:
                    config = _config(method, data, request.tier, seed, changes)
                    folder = request.out / config.folder_name()
                    runs[folder] = Run(config, method, data, folder)
    if not runs:
        raise SeqsymError("That leaves nothing to run.")
    return list(runs.values())


def check_methods(runs: Iterable[Run], device: torch.device) -> None:
    """Find what is wrong with a user's method before any run starts."""
    kinds = {
        (run.method.cls, run.config.task, json_hash(run.config.options)): run
        for run in runs
        if run.method.code and not run.finished
    }
    for run in kinds.values():
        run.check(device)


def _spelt_out(chosen: Sequence[Item], everything: Iterable[str]) -> list[Item | str]:
    return [item for one in chosen for item in (everything if one == ALL else [one])]


def _leave_out(request: Request, reason: str) -> None:
    """What was asked for by name is refused, and what came with `all` is skipped."""
    if ALL not in (*request.methods, *request.datasets):
        raise SeqsymError(reason)
    notice(f"Skipped: {reason}")


def _stem(key: str) -> str:
    return key.partition(".")[0]


def _combinations(settings: Mapping[str, Sequence[Any]]) -> list[Table]:
    return [dict(zip(settings, values, strict=True)) for values in product(*settings.values())]


def _check_keys(request: Request, methods: Sequence[MethodSpec]) -> None:
    options = {key for method in methods for key in method.options.model_fields}
    known = options | set(Training.model_fields)
    for key in request.settings:
        if key not in known and _stem(key) not in RECIPE_KEYS:
            raise unknown("setting", key, sorted(known | RECIPE_KEYS))


def datasets(request: Request, settings: Mapping[str, Sequence[Any]]) -> Iterator[RunData]:
    for changes in _combinations(settings):
        if request.data:
            recipe = _stored_recipe(request.data, request.datasets, changes)
            yield RunData(recipe, request.locations, request.data)
            continue
        for dataset in _spelt_out(request.datasets, built_in()) or [DEFAULT_DATASET[request.tier]]:
            recipe, locations = load_recipe(dataset, changes), request.locations
            if request.tier == "quick" and recipe.HAS_SAMPLE:
                locations = Locations(locations.source or SAMPLE, locations.backgrounds or SAMPLE)
            if recipe.TRAINS_ON_SHARDS:
                _leave_out(
                    request,
                    f"{recipe.name} is too slow to render during training. "
                    f"Run `seqsym generate {dataset}`, and give its folder as --data.",
                )
            else:
                yield RunData(recipe, locations)


def _stored_recipe(folder: Path, datasets: Sequence[str | Path], changes: Table) -> Recipe:
    manifest = read_manifest(folder)
    recipe = parse_recipe(merge(manifest.recipe, changes), f"the settings for {folder}")
    if recipe.definition() != manifest.parsed_recipe().definition():
        raise SeqsymError(f"The recipe of the shards in {folder} cannot be changed. Omit --data.")
    for dataset in datasets:
        asked = load_recipe(dataset, changes)
        if asked.name != recipe.name and asked.definition() != recipe.definition():
            raise SeqsymError(f"{folder} holds {recipe.name}, not {dataset}. Omit --dataset.")
    return recipe


def _config(method: MethodSpec, data: RunData, tier: Tier, seed: int, changes: Table) -> Config:
    if not 0 <= seed < 2**63:
        raise SeqsymError(f"A seed must be a whole number from 0 to 2⁶³ − 1, not {seed}.")
    values = {"steps": getattr(data.recipe, tier).steps} | load_preset(method, tier) | changes
    for_training = {key: values[key] for key in Training.model_fields if key in values}
    training = validate(Training, for_training, f"the settings for {method.name}")
    options = method.resolve({k: v for k, v in values.items() if k in method.options.model_fields})
    return Config(
        dataset=data.recipe.name,
        method=method.name,
        tier=tier,
        seed=seed,
        data=data.config,
        task=data.task,
        options=options,
        training=training,
        code=method.code,
        declares=method.declares,
        paths=Paths.of(data.locations, data.folder),
    )
