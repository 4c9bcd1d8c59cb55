"""`seqsym.run` and `seqsym.evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqsym.baselines.adapter import OnArrays
from seqsym.baselines.code import refuse_while_loading
from seqsym.baselines.method import declarations
from seqsym.baselines.presets import Preset, Tier
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.config import Setup
from seqsym.bench.external import score_external
from seqsym.bench.machine import choose_device, choose_tier
from seqsym.bench.plan import plan
from seqsym.bench.request import RECIPE_KEYS, Request
from seqsym.bench.result import Cost, Result
from seqsym.console import show
from seqsym.errors import SeqsymError, unknown
from seqsym.files import file_hash
from seqsym.generators.data import Location, Locations
from seqsym.launch.job import carry_out
from seqsym.report.figures import draw_films
from seqsym.report.summary import summary
from seqsym.scores.subject import Subject
from seqsym.settings import validate


def run(
    method: str | type,
    dataset: str | Path | Sequence[str | Path] | None = None,
    *,
    tier: Tier | None = None,
    seeds: int | Sequence[int] = (),
    preset: Preset | None = None,
    steps: int | None = None,
    sequences: int | None = None,
    dev: bool = False,
    settings: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    source: Location = None,
    backgrounds: Location = None,
    device: str | None = None,
    force: bool = False,
    out: str | Path = "runs",
) -> list[Result]:
    """Train and score a method, print its table, and return each seed's result.

    `method` is a class, a name or FILE.py:Class. The rest are the options of `seqsym bench`, with
    `settings` for `--set`.
    """
    refuse_while_loading("seqsym.run")
    chosen = choose_device(device)
    amounts = {"steps": steps, "sequences": sequences}
    changes = {**(settings or {}), **{k: v for k, v in amounts.items() if v is not None}}
    request = Request(
        [method],
        choose_tier(tier, chosen),
        _listed(dataset),
        _listed(seeds),
        {key: [value] for key, value in changes.items()},
        Locations(source, backgrounds),
        Path(data).expanduser() if data else None,
        Path(out).expanduser(),
        preset,
        dev,
    )
    planned = plan(request)
    for reason in planned.missing.values():
        raise SeqsymError(reason)
    planned.check(chosen)
    results = [carry_out(one, chosen, force) for one in planned.runs]
    show(summary(results))
    return results


def evaluate(
    model: Any,
    dataset: str | Path | None = None,
    *,
    name: str | None = None,
    training_sequences: int | None = None,
    parameters: int | None = None,
    training_seconds: float | None = None,
    hardware: str | None = None,
    weights: str | Path | None = None,
    seed: int = 1,
    tier: Tier | None = None,
    settings: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    source: Location = None,
    backgrounds: Location = None,
    out: str | Path = "runs",
) -> Result:
    """Score a model that was trained elsewhere, print its table, and return its result.

    Args:
        model: Has any of a method's calls, on NumPy arrays. A torch module is given tensors.
        name: Its row in tables; by default its class's name. Scoring the same name, seed and data
            again replaces the result.
        training_sequences: How many it was trained on. A standard result must declare this.
        parameters, training_seconds, hardware: Its cost, for the tables.
        weights: Its file of weights, whose hash is recorded.
        seed: The seed that it was trained with.
        settings: Changes to the recipe. The other arguments are as for `run`.
    """
    refuse_while_loading("seqsym.evaluate")
    name = name or type(model).__name__
    if isinstance(model, type):
        raise SeqsymError("Give a trained model, not its class. seqsym.run trains a class.")
    if name in BUILT_IN:
        raise SeqsymError(f"{name} is the name of a built-in method. Choose another `name`.")
    device, scored = torch.device("cpu"), model if isinstance(model, nn.Module) else OnArrays(model)
    if isinstance(model, nn.Module):
        device = next((parameter.device for parameter in model.parameters()), device)
        parameters = parameters or sum(parameter.numel() for parameter in model.parameters())
    declared = {
        "training_sequences": training_sequences,
        "parameters": parameters,
        "training_seconds": training_seconds,
        "hardware": hardware,
        "weights_sha256": file_hash(Path(weights).expanduser()) if weights else None,
    }
    cost = validate(Cost, declared, "the arguments of evaluate")

    request = Request(
        [],
        choose_tier(tier, choose_device(None)),
        _listed(dataset),
        settings={key: [value] for key, value in (settings or {}).items()},
        locations=Locations(source, backgrounds),
        data=Path(data).expanduser() if data else None,
    )
    for key in request.changes(to_recipe=False)[0]:
        raise unknown("key of a recipe", key, sorted(RECIPE_KEYS))
    found, *others = request.each_dataset()
    if others:
        raise SeqsymError("A trained model is scored on one dataset. Name it.")
    setup = Setup(
        dataset=found.recipe.name,
        method=name,
        tier=request.tier,
        seed=seed,
        origin="external",
        data=found.config,
        task=found.task,
        options={},
        declares=declarations(model),
    )
    subject = Subject(scored, found.task.context, device)
    result = score_external(subject, setup, found, cost, Path(out).expanduser())
    draw_films(subject, found, result)
    show(summary([result]))
    return result


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
