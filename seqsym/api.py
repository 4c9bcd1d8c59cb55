"""`seqsym.dataset`, `seqsym.run` and `seqsym.evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqsym.baselines.method import OnArrays, declarations
from seqsym.baselines.presets import Preset, Tier
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.config import Setup
from seqsym.bench.machine import choose_device, choose_tier
from seqsym.bench.plan import RECIPE_KEYS, Request, check, plan
from seqsym.bench.result import Cost, Result
from seqsym.bench.run import write_result
from seqsym.console import notice, show
from seqsym.errors import SeqsymError, unknown
from seqsym.files import exclusive, file_hash
from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Location, Locations
from seqsym.generators.sequences import Sequences
from seqsym.launch.sweep import complete
from seqsym.plugins import refuse_while_loading
from seqsym.report.figures import draw_films
from seqsym.report.formats import summary
from seqsym.scores.model import TRIAL_SEQUENCES, ScoredModel
from seqsym.scores.suite import score_model
from seqsym.settings import validate
from seqsym.shards.read import StoredSplit, is_folder, read_manifest
from seqsym.sources.source import Unavailable


def dataset(
    name: str | Path,
    split: str = "train",
    *,
    digits: str | int | Sequence[int] | None = None,
    seed: int = 0,
    source: Location = None,
    backgrounds: Location = None,
    length: int | None = None,
    count: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Sequences:
    """One split of a dataset, rendered on demand or read from shards.

    Args:
        name: A built-in dataset, the path of a recipe, or a folder that `generate` wrote. A folder
            is read as it is, and takes no argument but `split`.
        split: train, test, val, long, probe-train or probe-test.
        digits: The classes to keep, such as 4, "3,4", "0-9" or "all".
        seed: Picks the sequences. Scoring uses 0.
        source: A path, "sample", or None for the standard source, downloaded if need be.
        backgrounds: The same, for the photos.
        length: Frames in a sequence, if not the split's own number.
        count: The dataset's `len`, if not the split's own. Indices past it work too.
        settings: Changes to the recipe, as `--set` makes them: `{"hue": "off"}`.
    """
    if is_folder(name):
        if seed or any(
            x is not None for x in (digits, source, backgrounds, length, count, settings)
        ):
            raise SeqsymError(f"The shards in {name} are read as they are; only `split` applies.")
        folder = Path(name).expanduser().resolve()
        return StoredSplit(folder, read_manifest(folder), split)
    changes = {**(settings or {}), **({} if digits is None else {"digits": digits})}
    data = load_data(load_recipe(name, changes), Locations(source, backgrounds))
    return data.split(split, seed, length, count)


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
    runs = plan(request)
    for reason in filter(None, (one.data.missing for one in runs)):
        raise Unavailable(reason)
    check(runs, chosen)
    results = [complete(one, chosen, force) for one in runs]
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
    device, adapted = (
        torch.device("cpu"),
        model if isinstance(model, nn.Module) else OnArrays(model),
    )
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
    if found.missing:
        raise Unavailable(found.missing)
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
    scored = ScoredModel(adapted, name, found.task.context, device)
    found.check()
    scored.try_calls(next(found.batches(0, TRIAL_SEQUENCES, range(1), device)))
    with exclusive(folder := Path(out).expanduser() / setup.folder_name()):
        notice(f"{setup.title}: scoring, into {folder}")
        result = write_result(setup, found, cost, score_model(scored, found.split), folder)
    draw_films(scored, found, result)
    show(summary([result]))
    return result


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
