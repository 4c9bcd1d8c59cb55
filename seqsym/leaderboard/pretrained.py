"""The trained models that ship with the leaderboard."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.method import Task
from seqsym.baselines.registry import MethodSpec, find_method
from seqsym.bench.checkpoint import load_model, read_weights
from seqsym.bench.data import task_of
from seqsym.bench.result import Result
from seqsym.bench.run import moved
from seqsym.errors import SeqsymError, unknown
from seqsym.files import LEADERBOARD, file_hash
from seqsym.generators.catalog import built_in
from seqsym.leaderboard.entry import RESULTS, Entry, SubmittedRun

WEIGHTS = "weights"


def pretrained(name: str, dataset: str = "mnist", device: torch.device | str = "cpu") -> nn.Module:
    """Load the trained model of a leaderboard row, in evaluation mode. Nothing is downloaded.

    Args:
        name: The row's entry, such as "msp-compact". `seqsym list` names those that have weights.
        dataset: The dataset that the model was trained on.
        device: Where to put the model.
    """
    found = {(entry, run.dataset): run for entry, run, _ in shipped()}
    if (name, dataset) not in found:
        raise unknown("pretrained model", f"{name} on {dataset}", map(" on ".join, found))
    return moved(load_shipped(name, found[name, dataset]), device)


def load_shipped(name: str, run: SubmittedRun) -> nn.Module:
    if file_hash(path := weights_path(name, run)) != run.weights_sha256:
        raise SeqsymError(f"{path} does not have the hash in its entry. Install seqsym again.")
    recipe = built_in()[run.dataset]
    return model_of(run, find_method(run.method), task_of(recipe, recipe.FRAME), path)


def weights_path(name: str, run: SubmittedRun) -> Path:
    return LEADERBOARD / WEIGHTS / name / f"{run.dataset}_{run.tier}_seed{run.seed}.safetensors"


def shipped() -> Iterator[tuple[str, SubmittedRun, Path]]:
    """Yield the entry's name, the run and the path of each file of weights that ships."""
    for folder in sorted((LEADERBOARD / WEIGHTS).glob("*/")):
        for run in Entry.load(LEADERBOARD / RESULTS / f"{folder.name}.json").runs:
            if (path := weights_path(folder.name, run)).exists():
                yield folder.name, run, path


def shipped_run_of(model: nn.Module) -> tuple[str, SubmittedRun] | None:
    """Return the entry's name and the run of a model from `pretrained`.

    The model is known by its weights, so one that was trained further is not taken for its row.
    """
    state = model.state_dict()
    for name, run, path in shipped():
        stored = read_weights(path)
        if state.keys() == stored.keys() and all(state[k].cpu().equal(stored[k]) for k in stored):
            return name, run
    return None


def model_of(run: Result, method: MethodSpec, task: Task, weights: Path) -> nn.Module:
    given = {key: run.setting("method", key) for key in method.options.model_fields}
    options = {key: value for key, value in given.items() if value is not None}
    return load_model(method, task, options, weights, run.seed)
