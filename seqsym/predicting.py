"""Runs a trained model on one new clip, for `seqsym predict` and `seqsym.predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from seqsym.baselines.method import Task
from seqsym.bench.config import Config
from seqsym.bench.data import task_of
from seqsym.bench.machine import choose_device
from seqsym.bench.readout import READOUT
from seqsym.bench.result import Result
from seqsym.bench.run import Named, load_for_scoring
from seqsym.bench.scoring import for_scoring
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, file_hash
from seqsym.generators.catalog import built_in, read_new_clip
from seqsym.generators.preview import animation, as_levels
from seqsym.generators.recipe import Recipe
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard.lookup import find_rows, name_of
from seqsym.scores.model import ScoredModel, scoring

LATENTS, PREDICTIONS = "latents.npz", "predictions.gif"
FURTHEST = 38
"""By default a model predicts to the clip's end or first gap, but no more than this many frames."""
MOST_STEPS = 1000
FRAMES_AT_ONCE = 64


class Prediction(NamedTuple):
    """What a model makes of one clip. A part that the method cannot give is None."""

    frames: NDArray[np.uint8]
    """The clip's T × H × W × C frames, sized and scaled as the model saw them."""
    features: NDArray[Any] | None
    """Each of the T frames has a row of features."""
    transition: NDArray[Any] | None
    """The model finds this transition in the context, which is the clip's first frames."""
    predicted: NDArray[np.uint8] | None
    """The model predicts that these steps × H × W × C frames follow the context."""


def predict(
    run: str | Path | Result | nn.Module,
    path: str | Path,
    out: str | Path | None = None,
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    method: str | type | None = None,
    network: str | type | None = None,
) -> Prediction:
    """Run a trained model on one new clip, which is read as the run's training clips were.

    Args:
        run: A run's folder or its result; its training data need not be at hand. Or the name of a
            leaderboard row whose weights ship, or a model from `seqsym.pretrained`.
        path: A video, a GIF, an array file or a folder of frames.
        out: A folder in which to write latents.npz and predictions.gif, if they are wanted.
        steps: How many frames to predict; by default up to the clip's end or first gap, and 38
            at most.
        settings: The clip's own `names`, `axes`, `levels` or `fourth_channel`, if it needs them.
        device: As for `run`.
        method: As for `load`.
        network: As for `load`.
    """
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise SeqsymError(f"The steps must be from 1 to {MOST_STEPS:,}, not {steps}.")
    model, task, recipe, white = _opened(run, Named(method, network), choose_device(device))
    frames, unbroken = read_new_clip(path, recipe, task.size, task.channels, white, settings or {})
    steps = steps or min(max(1, unbroken - task.context), FURTHEST)

    parts = (
        as_floats(part.to(model.device)) for part in torch.tensor(frames).split(FRAMES_AT_ONCE)
    )
    context = as_floats(torch.tensor(frames[None, : task.context], device=model.device))
    features = transition = predicted = None
    with scoring(model.model):
        if model.can("features"):
            features = torch.cat([model.features(part).cpu() for part in parts]).numpy()
        if model.can("transition"):
            transition = model.transition(context)[0].cpu().numpy()
        if model.can("predict"):
            predicted = as_levels(model.predict(context, steps)[0]).movedim(1, -1).numpy()
    if features is transition is predicted is None:
        raise SeqsymError(f"{model.name} needs actions to predict, and a new clip has none.")
    if predicted is None:
        notice(f"{model.name} draws no prediction, since {_why_no_frames(model)}.")
    found = Prediction(frames, features, transition, predicted)
    if out is not None:
        _save(found, task.context, unbroken, Path(out).expanduser())
    return found


def _opened(
    run: Any, named: Named, device: torch.device
) -> tuple[ScoredModel, Task, Recipe, float | None]:
    """Return a model with the task, the recipe and the value of white that it was trained with."""
    if name := name_of(run):
        if named.method or named.network:
            raise SeqsymError(f"{name} is seqsym's own model. Name no method or network for it.")
        (row,) = find_rows([name], need_weights=True)
        recipe = built_in()[row.seeds[0].dataset]
        task = task_of(recipe, recipe.FRAME)
        return for_scoring(row.model(), row.name, task, device), task, recipe, None
    if not isinstance(run, str | Path | Result):
        raise SeqsymError(
            "Give a run, a leaderboard row's name, or an unchanged model from seqsym.pretrained. "
            f"A {type(run).__name__} does not say how its training clips were read."
        )
    folder = run.folder if isinstance(run, Result) else Path(run).expanduser()
    _check_readout(folder)
    model, config = load_for_scoring(folder, named, device), Config.read(folder)
    return model, config.task, config.data.parsed_recipe(), config.white


def _check_readout(folder: Path) -> None:
    readout = folder / READOUT
    recorded = (folder / Result.FILE).exists() and Result.read(folder).readout_sha256
    if recorded and readout.exists() and file_hash(readout) != recorded:
        raise SeqsymError(
            f"{readout} is not the file that {Result.FILE} records. Put the right one back, or "
            "delete it, and `seqsym eval` on the run will train it again."
        )


def _why_no_frames(model: ScoredModel) -> str:
    if model.can("act"):
        return "it needs actions, and a new clip has none"
    if model.needs_readout:
        return f"the run lacks its {READOUT}, which `seqsym eval` on the run trains"
    return "it has neither predict() nor the move_features() that a readout needs"


def _save(found: Prediction, context: int, unbroken: int, out: Path) -> None:
    (out / PREDICTIONS).unlink(missing_ok=True)  # It may be another model's.
    latents: dict[str, Any] = {"features": found.features, "transition": found.transition}
    with atomic_write(out / LATENTS) as file:
        np.savez(file, **{name: array for name, array in latents.items() if array is not None})
    if found.predicted is not None:
        ours = np.concatenate([found.frames[:context], found.predicted])
        truth = np.zeros_like(ours)  # The truth goes black where the clip ends or jumps.
        truth[:unbroken] = found.frames[:unbroken][: len(ours)]
        with atomic_write(out / PREDICTIONS) as file:
            animation(np.stack([truth, ours])[None], file)
