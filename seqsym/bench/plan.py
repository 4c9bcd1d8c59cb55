"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import PositiveInt

from seqsym.baselines.method import Task
from seqsym.baselines.presets import (
    Training,
    default_preset,
    load_preset,
    own_settings,
    unused_options,
)
from seqsym.baselines.registry import MethodSpec, find_method, registered
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData, task_of
from seqsym.bench.paper import METHODS_BY_DATASET
from seqsym.bench.request import RECIPE_KEYS, Request, is_recipe_key, spelt_out
from seqsym.bench.room import check_room_for
from seqsym.bench.run import Run
from seqsym.bench.standard import PAPER_SEEDS, budget
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.generators.recipe import Recipe
from seqsym.settings import Settings, Table, validate
from seqsym.sources.source import Unavailable

DEFAULT_SEEDS = {"quick": (1,), "paper": PAPER_SEEDS}


class Work(NamedTuple):
    """What is known of a run even without its sources."""

    method: MethodSpec
    dataset: str
    seed: int
    task: Task
    options: Table
    training: Training


@dataclass
class Plan:
    runs: list[Run] = field(default_factory=list)
    blocked: list[Work] = field(default_factory=list)
    """Runs that lack a source."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each of their datasets, what to do about it."""

    def check(self, device: torch.device, at_once: int = 1) -> None:
        """Find nothing to run, a fault in a user's method, or too little disk, before any start."""
        if not self.runs:
            raise Unavailable("\n".join(dict.fromkeys(self.missing.values())))
        left = [run for run in self.runs if not run.finished]
        for run in {run.kind: run for run in left if run.method.code}.values():
            run.check(device)
        check_room_for(left, at_once)


def plan(request: Request) -> Plan:
    """The runs, each checked as far as it can be without building its model."""
    methods = [find_method(method) for method in spelt_out(request.methods, registered())]
    _check_keys(request, methods)
    for method in methods:
        if unused := unused_options(method, request.tier, request.preset):
            notice(
                f"{method.name} does not take {', '.join(unused)} from {method.preset}'s preset, "
                "so it has the paper's. To take them, pass `**options` on to the base class."
            )
    found, runs = Plan(), dict[Path, Run]()
    for data in request.each_dataset():
        try:
            task = data.task
        except Unavailable as error:
            found.missing[data.recipe.name] = str(error)
            found.blocked += _work(request, methods, data, task_of(data.recipe, data.recipe.FRAME))
            continue
        for work in _work(request, methods, data, task):
            config = _config(work, data, request)
            folder = request.out / config.folder_name()
            runs[folder] = Run(config, work.method, data, folder)
    found.runs = list(runs.values())
    if not (found.runs or found.blocked):
        raise SeqsymError("That leaves nothing to run.")
    return found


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


def _work(
    request: Request, methods: Sequence[MethodSpec], data: RunData, task: Task
) -> Iterator[Work]:
    recipe, tier = data.recipe, request.tier
    for method in methods:
        if request.whole_paper and method.name not in METHODS_BY_DATASET.get(recipe.name, ()):
            continue
        if reason := method.unsuitable(task):
            request.leave_out(f"{method.name} cannot run on {recipe.name}: {reason}.")
            continue
        for changes in request.changes(to_recipe=False):
            values = load_preset(method, tier, request.preset) | changes
            values |= _steps_and_batch(request, method, recipe, values, changes)
            if values.get("centring") == "auto":
                values["centring"] = values["network"] == "compact" and recipe.suits_centring
            for_training = {key: values[key] for key in Training.model_fields if key in values}
            training = validate(Training, for_training, f"the settings for {method.name}")
            options = {k: v for k, v in values.items() if k in method.options.model_fields}
            for seed in request.seeds or DEFAULT_SEEDS[tier]:
                yield Work(method, recipe.name, seed, task, method.resolve(options), training)


class _Amounts(Settings, extra="ignore"):
    batch_size: PositiveInt
    steps: PositiveInt | None = None
    sequences: PositiveInt | None = None


def _steps_and_batch(
    request: Request, method: MethodSpec, recipe: Recipe, values: Table, changes: Table
) -> Table:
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


def _config(work: Work, data: RunData, request: Request) -> Config:
    return Config(
        dataset=work.dataset,
        method=work.method.name,
        tier=request.tier,
        seed=work.seed,
        preset=request.preset or default_preset(work.method, request.tier),
        dev=request.dev,
        data=data.config,
        task=work.task,
        options=work.options,
        training=work.training,
        code=work.method.code,
        declares=work.method.declares,
        paths=Paths.of(data.locations, data.folder),
    )
