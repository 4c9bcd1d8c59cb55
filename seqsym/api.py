"""The functions for scripts: `seqsym.dataset`, `run`, `check_method` and `evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from seqsym.baselines.method import count_parameters, declarations
from seqsym.baselines.presets import TIERS, Preset, Tier
from seqsym.baselines.registry import OURS
from seqsym.bench.check import check_calls, check_run, check_runs
from seqsym.bench.config import Setup
from seqsym.bench.find_data import find_data, locations_in
from seqsym.bench.machine import choose_device, choose_tier
from seqsym.bench.plan import ALL, Request, plan
from seqsym.bench.result import Cost, Result
from seqsym.bench.scoring import for_scoring, own_scores, score, write_result
from seqsym.bench.standard import budget, departures_in_training_data
from seqsym.console import notice, show
from seqsym.errors import SeqsymError, unknown
from seqsym.files import exclusive, file_hash, json_hash
from seqsym.generators.catalog import built_in, load_data, load_recipe
from seqsym.generators.data import Location, Locations
from seqsym.generators.recipe import Recipe
from seqsym.generators.sequences import Sequences
from seqsym.launch.sweep import complete
from seqsym.launch.team import torchrun_device, under_torchrun
from seqsym.plugins import refuse_while_loading
from seqsym.report.films import draw_films
from seqsym.report.formats import summary
from seqsym.scores.score import Metrics
from seqsym.scores.suite import disagreements
from seqsym.settings import validate
from seqsym.shards.read import StoredSplit, is_folder, read_manifest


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
    tier: Tier | None = None,
) -> Sequences:
    """Return one split of a dataset, rendered on demand or read from shards.

    Args:
        name: A built-in dataset, the path of a recipe, FILE.py:Family, or a folder that `generate`
            wrote. A folder is read as it is, and takes no argument but `split`.
        split: train, test, val, long, probe-train, probe-test, unseen-object or unseen-speed.
        digits: The classes to keep, such as 4, "3,4", "0-9" or "all".
        seed: Picks the sequences. Scoring uses 0.
        source: A path, "sample", or None for the standard source, downloaded if need be.
        backgrounds: The same, for the photos.
        length: Frames in a sequence, if not the split's own number.
        count: The dataset's `len`, if not the split's own. Indices past it work too.
        settings: Changes to the recipe, as `--set` makes them: `{"hue": "off"}`.
        tier: "quick" or "paper", for that tier's own sources. `train` is then just the sequences
            that a standard run may train on; give it to `evaluate` as `trained_on`.

    Returns:
        Sequences, which give a `Batch` by `data.batch(indices)` and one sequence by `data[i]`.
    """
    if is_folder(name):
        if seed or any(
            x is not None for x in (digits, source, backgrounds, length, count, settings, tier)
        ):
            raise SeqsymError(f"The shards in {name} are read as they are; only `split` applies.")
        folder = Path(name).expanduser().resolve()
        return StoredSplit(folder, read_manifest(folder), split)
    changes = {**(settings or {}), **({} if digits is None else {"digits": digits})}
    recipe, locations = load_recipe(name, changes), Locations(source, backgrounds)
    if tier is None:
        return load_data(recipe, locations).split(split, seed, length, count)
    return _of_tier(recipe, locations, tier, split, seed, length, count)


def _of_tier(
    recipe: Recipe,
    locations: Locations,
    tier: Tier,
    split: str,
    seed: int,
    length: int | None,
    count: int | None,
) -> Sequences:
    if tier not in TIERS:
        raise unknown("tier", tier, TIERS)
    data = load_data(recipe, locations_in(tier, recipe, locations))
    wanted = recipe.standard_sources(sample=tier == "quick" and recipe.HAS_SAMPLE)
    for role, name in wanted.items():
        if data.sources[role].name != name:
            raise SeqsymError(
                f"The {tier} tier's {role} are {name}, and not {data.sources[role].name}. "
                "Omit `source` and `backgrounds`, or `tier`."
            )
    if split != "train":
        return data.split(split, seed, length, count)
    allowed = budget(recipe, tier, method="")
    sequences = data.split(split, seed, length, min(count or allowed, allowed))
    sequences.bounded = True
    return sequences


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
    scores: Sequence[Any] = (),
    tensorboard: bool = False,
    force: bool = False,
    out: str | Path = "runs",
) -> list[Result]:
    """Train and score a method, print its table, and return each seed's result.

    Under torchrun all processes train together. The first returns the results, and the others
    return an empty list.

    Args:
        method: A class, a name, or FILE.py:Class.
        dataset: One or several names, recipe files or FILE.py:Family; by default the tier's own.
        tier: "quick" or "paper"; by default "paper" where there is a CUDA GPU.
        seeds: One or several; by default the tier's.
        preset: "compact", "paper" or "small"; by default the tier's.
        steps: How many to train for.
        sequences: How many to train on, in the place of `steps`.
        dev: Whether to score `val` alone, for tuning.
        settings: Changes to the training, the method or the recipe, as in `{"lr": 1e-3}`.
        data: A folder of shards to train on.
        source: A path, "sample", or None for the tier's own source.
        backgrounds: The same, for the photos.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default a CUDA GPU if there is one.
        scores: Scores of your own, or their names, to compute beside the built-in ones.
        tensorboard: Whether to write the log for TensorBoard too.
        force: Whether to repeat runs that are done or begun.
        out: The folder that the runs' folders go in.
    """
    refuse_while_loading("seqsym.run")
    own_device = torchrun_device(device)
    chosen = own_device or choose_device(device)
    amounts = {"training.steps": steps, "training.sequences": sequences}
    changes = {**(settings or {}), **{k: v for k, v in amounts.items() if v is not None}}
    with under_torchrun(own_device) as leads:
        if not leads:
            return []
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
            _listed(scores),
            tensorboard,
        )
        runs = plan(request)
        for one in runs:
            one.data.require_sources()
        check_runs(runs, chosen)
        results = [complete(one, chosen, force) for one in runs]
    show(summary(results))
    return results


def check_method(
    method: str | type,
    dataset: str | Path | None = None,
    *,
    tier: Tier = "quick",
    preset: Preset | None = None,
    settings: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    source: Location = None,
    backgrounds: Location = None,
    device: str = "cpu",
) -> None:
    """Make the checks that a run begins with, and raise `SeqsymError` at the first fault.

    The method is built, and each of its calls is tried on a few sequences. Nothing is trained,
    and no run is written, so this suits a method's own tests.

    Args:
        method: A class, a name, or FILE.py:Class.
        dataset: A name, a recipe file or FILE.py:Family; by default the tier's own.
        tier: "quick", whose default data needs no download, or "paper".
        preset: As for `run`.
        settings: As for `run`.
        data: As for `run`.
        source: As for `run`.
        backgrounds: As for `run`.
        device: Where to try the method.
    """
    refuse_while_loading("seqsym.check_method")
    if tier not in TIERS:
        raise unknown("tier", tier, TIERS)
    request = Request(
        [method],
        tier,
        _listed(dataset),
        seeds=[1],
        settings={key: [value] for key, value in (settings or {}).items()},
        locations=Locations(source, backgrounds),
        data=Path(data).expanduser() if data else None,
        preset=preset,
    )
    for one in plan(request):
        one.data.require_sources()
        check_run(one, choose_device(device))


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
    trained_on: Sequences | str | Path | None = None,
    scores: Sequence[Any] = (),
    seed: int | None = None,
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
        dataset: What to score it on; by default that of `trained_on`, or else the tier's own.
        name: Its row in tables; by default its class's name. Scoring the same name, seed and data
            again replaces the result, and keeps a copy of one that disagrees.
        training_sequences: How many it was trained on. A standard result must declare this,
            unless `trained_on` is a tier's whole budget.
        parameters: How many it has, if it is not a torch module.
        training_seconds: How long it trained, for the tables.
        hardware: What it trained on, for the tables.
        weights: Its file of weights, whose hash is recorded.
        trained_on: The `seqsym.dataset`, or the folder of shards, that it was trained on. The
            result is standard only if that is the tier's training data.
        scores: Scores of your own, as for `run`.
        seed: The seed that it was trained with; by default that of `trained_on`, or else 1.
        tier: As for `run`.
        settings: Changes to the recipe.
        data: A folder of shards to score on.
        source: As for `run`.
        backgrounds: As for `run`.
        out: As for `run`.
    """
    refuse_while_loading("seqsym.evaluate")
    name = name or type(model).__name__
    if isinstance(model, type):
        raise SeqsymError("Give a trained model, not its class. seqsym.run trains a class.")
    if name in OURS:
        raise SeqsymError(f"{name} is the name of a built-in method. Choose another `name`.")
    if isinstance(model, nn.Module):
        parameters = parameters or count_parameters(model)
    seen = _training_data(trained_on)
    if seen and seen.bounded and training_sequences is None:
        training_sequences = len(seen)
    if seen and dataset is None and data is None and seen.recipe.name in built_in():
        dataset = seen.recipe.name
    declared = {
        "training_sequences": training_sequences,
        "parameters": parameters,
        "training_seconds": training_seconds,
        "hardware": hardware,
        "weights_sha256": file_hash(Path(weights).expanduser()) if weights else None,
    }
    cost = validate(Cost, declared, "the arguments of evaluate")

    tier = choose_tier(tier, choose_device(None))
    shards = Path(data).expanduser() if data else None
    found = find_data(_only(dataset), tier, settings, Locations(source, backgrounds), shards)
    found.require_sources()
    setup = Setup(
        dataset=found.recipe.name,
        method=name,
        tier=tier,
        seed=seed if seed is not None else (seen and seen.seed) or 1,
        scores=own_scores(_listed(scores)),
        origin="external",
        data=found.config,
        task=found.task,
        options={},
        actions_sha256=found.actions_sha256(model),
        declares=declarations(model),
    )
    scored = for_scoring(model, name, found.task)
    found.check()
    check_calls(scored, found)
    reasons = departures_in_training_data(seen, found) if seen else []
    if seen and reasons:
        hashes = {role: source.sha256 for role, source in seen.sources.items()}
        seen_data = [seen.recipe.definition(), hashes, seen.split.name, seen.length]
        setup.trained_on = json_hash(seen_data)
    if not seen:
        sources = " and ".join(source.name for source in setup.data.sources.values())
        notice(
            f"Assuming that {name} was trained only on the train split of {setup.dataset}"
            f"{f', from {sources}' if sources else ''}. Another source's training part may hold "
            "these test objects, as real MNIST's holds the sample's. "
            "Give `trained_on=` to have it checked."
        )
    with exclusive(folder := Path(out).expanduser() / setup.folder_name()):
        notice(f"{setup.title}: scoring, into {folder}")
        scored_now = score(scored, found, setup, folder)
        _keep_if_different(folder, scored_now.metrics)
        result = write_result(setup, found, cost, scored_now, folder, *reasons)
    if result.metrics:
        draw_films(scored, found, result)
    show(summary([result]))
    return result


def _keep_if_different(folder: Path, metrics: Metrics) -> None:
    """One name may stand for another model each time, so the newest result is the folder's."""
    if not (path := folder / Result.FILE).exists():
        return
    with suppress(SeqsymError):  # A result that is cut off has nothing worth keeping.
        if gap := next(disagreements(Result.read(folder).metrics, metrics), None):
            kept = folder / f"earlier-result-{len(list(folder.glob('earlier-*'))) + 1}.json"
            path.rename(kept)
            notice(
                f"This scoring disagrees with the one before, which is kept as {kept}: {gap}. "
                "Give each model a `name` of its own, to have both in a table."
            )


def _training_data(given: object) -> Sequences | None:
    if isinstance(given, str | Path) and is_folder(given):
        return dataset(given)
    if given is None or isinstance(given, Sequences):
        return given
    raise SeqsymError("`trained_on` must be what `seqsym.dataset` gave, or a folder of shards.")


def _only(dataset: Any) -> str | Path | None:
    if len(names := _listed(dataset)) > 1 or names == [ALL]:
        raise SeqsymError("A trained model is scored on one dataset. Name it.")
    return next(iter(names), None)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
