"""An entry's weights: loading those that ship with the leaderboard, and scoring any again.

That checks a row's scoring, and not its training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.method import OnArrays, Task, count_parameters
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.registry import BUILT_IN, MethodSpec, find_method
from seqsym.bench import machine
from seqsym.bench.checkpoint import load_model
from seqsym.bench.data import RunData, task_of
from seqsym.bench.plan import Request
from seqsym.bench.result import Result
from seqsym.bench.run import Named
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import LEADERBOARD, file_hash, write_file
from seqsym.generators.catalog import built_in
from seqsym.generators.data import Locations
from seqsym.leaderboard.entry import (
    RESULTS,
    Check,
    Entry,
    SubmittedRun,
    read_verified,
    verified_path,
)
from seqsym.plugins import explained, load_class
from seqsym.scores.model import ScoredModel, most_frames
from seqsym.scores.suite import disagreements, score_model
from seqsym.sources.source import Unavailable

WEIGHTS = "weights"
SIZE = ("paper.width", "paper.blocks")


def verify(
    folder: Path,
    entry: Entry,
    weights: Sequence[Path],
    named: Named,
    locations: Locations,
    shards: Path | None,
    device: torch.device,
) -> Iterator[tuple[bool, str]]:
    """A finding for each run whose weights are in or below `weights`. Agreement is recorded."""
    places = weights or [folder / WEIGHTS / entry.name]
    files = {file_hash(f): f for path in places for f in (path, *path.rglob("*")) if f.is_file()}
    runs = [run for run in entry.runs if run.weights_sha256 in files]
    if not runs:
        source = f" They are said to be at {entry.weights}" if entry.weights else ""
        raise SeqsymError(f"No file there has the hash of any of {entry.name}'s weights.{source}")
    for run in entry.runs:
        if run.metrics and run not in runs:
            notice(f"{run.title}: no file has its weights' hash, so it is left as it is.")

    verified = read_verified(folder, entry.name)
    for run in runs:
        size = {key: [run.settings[key]] for key in SIZE if key in run.settings}
        (data,) = Request([], run.tier, [run.dataset], (), size, locations, shards).each_dataset()
        if data.missing:
            raise Unavailable(data.missing)
        if data.config.sources != run.data.sources:
            raise SeqsymError(f"The sources here are not those of {run.title}. Give --source.")
        scored = _scored(run, files[str(run.weights_sha256)], named, data, device)
        notice(f"{run.title}: the weights have their hash. Scoring.")
        gaps = list(disagreements(run.metrics, score_model(scored, data.split).metrics))
        for name, ours in data.baselines.items():
            gaps += (f"{name}'s {gap}" for gap in disagreements(run.baselines[name], ours))
        if isinstance(scored.model, nn.Module):
            counted = count_parameters(scored.model)
            # The first release counted frozen copies too.
            if run.parameters not in (counted, sum(p.numel() for p in scored.model.parameters())):
                gaps.append(f"it has {counted:,} parameters")
        verified.runs.pop(run.content_hash(), None)
        if not gaps:
            verified.runs[run.content_hash()] = Check(
                title=run.title,
                hardware=machine.hardware(scored.device),
                versions=machine.versions(),
                commit=machine.commit(),
            )
        if verified.runs or verified_path(folder, entry.name).exists():
            write_file(verified_path(folder, entry.name), verified.model_dump_json(indent=1) + "\n")
        yield not gaps, f"{run.title}: {'; '.join(gaps[:3]) or 'the scores agree'}"


def _scored(
    run: SubmittedRun, weights: Path, named: Named, data: RunData, device: torch.device
) -> ScoredModel:
    method = named.method and str(named.method)
    if method is None and (run.source_sha256 or run.origin == "external"):
        raise SeqsymError(
            f"{run.method} is the submitter's own code, which is run only when you say so. "
            "Read it, and then give it as --method FILE.py:Class."
        )
    if method and run.origin == "external":
        with explained(f"Building {method} from {weights}"):
            model = load_class(method)(weights)
        adapted = model.cpu() if isinstance(model, nn.Module) else OnArrays(model)
        return ScoredModel(adapted, run.method, data.task.context, torch.device("cpu"))

    if method is None and run.method not in BUILT_IN:
        raise unknown("built-in method", run.method, BUILT_IN)
    spec = find_method(method or run.method)
    if (spec.code.sha256 if spec.code else None) != run.source_sha256:
        raise SeqsymError(f"{method} does not have the hash of the code that {run.title} records.")
    if named.network:
        spec = replace(spec, network=(network := NETWORKS.find(named.network)))
        if (network.code and network.code.sha256[:12]) != run.settings.get("network_source"):
            raise SeqsymError(f"{named.network} does not have the hash that {run.title} records.")
    model = model_of(run, spec, data.task, weights)
    return ScoredModel(
        model.to(device),
        run.method,
        data.task.context,
        device,
        most_frames(data.task, run.settings["batch_size"]),
    )


def pretrained(name: str, dataset: str = "mnist", device: torch.device | str = "cpu") -> nn.Module:
    """The trained model of a leaderboard row, in evaluation mode. Nothing is downloaded.

    Args:
        name: The row's entry, such as "msp-compact". `seqsym list` names those that have weights.
        dataset: What it was trained on.
        device: Where to put it.
    """
    found = {(entry, run.dataset): (run, path) for entry, run, path in shipped()}
    if (name, dataset) not in found:
        raise unknown("pretrained model", f"{name} on {dataset}", map(" on ".join, found))
    run, path = found[name, dataset]
    if file_hash(path) != run.weights_sha256:
        raise SeqsymError(f"{path} does not have the hash in its entry. Install seqsym again.")
    recipe = built_in()[dataset]
    return model_of(run, find_method(run.method), task_of(recipe, recipe.FRAME), path).to(device)


def shipped() -> Iterator[tuple[str, Result, Path]]:
    """Each weights/ENTRY/DATASET_TIER_seedN.safetensors, with its entry's name and its run."""
    for folder in sorted((LEADERBOARD / WEIGHTS).glob("*/")):
        for run in Entry.load(LEADERBOARD / RESULTS / f"{folder.name}.json").runs:
            if (path := folder / f"{run.dataset}_{run.tier}_seed{run.seed}.safetensors").exists():
                yield folder.name, run, path


def model_of(run: Result, method: MethodSpec, task: Task, weights: Path) -> nn.Module:
    options = {key: v for key, v in run.settings.items() if key in method.options.model_fields}
    return load_model(method, task, options, weights, run.seed)
