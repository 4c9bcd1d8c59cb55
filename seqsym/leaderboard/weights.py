"""The weights that ship with the leaderboard, and the model of any run in an entry."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.method import Task
from seqsym.baselines.registry import MethodSpec, find_method
from seqsym.bench.checkpoint import load_weights
from seqsym.bench.data import task_of
from seqsym.bench.result import Result
from seqsym.content import LEADERBOARD
from seqsym.errors import SeqsymError, unknown
from seqsym.files import file_hash
from seqsym.generators.catalog import built_in
from seqsym.leaderboard.entry import RESULTS, Entry
from seqsym.scores.subject import seeded

WEIGHTS = "weights"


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


def by_hash(places: Iterable[Path]) -> dict[str, Path]:
    """These files, and those in and below these folders."""
    files = (file for path in places for file in (path, *sorted(path.rglob("*"))))
    return {file_hash(file): file for file in files if file.is_file()}


def model_of(run: Result, method: MethodSpec, task: Task, weights: Path) -> nn.Module:
    options = {key: v for key, v in run.settings.items() if key in method.options.model_fields}
    with seeded(0):
        model = method.build(task, options)
    load_weights(model, weights.parent, weights.name)
    return model.eval()
