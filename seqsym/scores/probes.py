"""Linear probes: what can be read from a transition, and from a frame's latent."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from seqsym.generators.recipe import UnnamedRecipe
from seqsym.generators.sequences import Sequences, as_floats
from seqsym.scores.model import ScoredModel
from seqsym.scores.ridge import ridge
from seqsym.scores.score import Column, Metrics, Panel, Scores, Splits, dig, score

Array = NDArray[Any]

CLASS_ITERATIONS = 200
FEWEST = 10
"""Sequences that a probe can be fitted to."""


_MOTION, _CLASS = ("probe-test", "transition_probe"), ("probe-test", "class_probe")
TRANSITION_PROBE = Column("transition_probe", "mean", (*_MOTION, "mean"), decimals=3)
CLASS_PROBE = Column(
    "class_probe",
    "class accuracy",
    (*_CLASS, "accuracy"),
    "The accuracy of a linear classifier of the object, on the first frame's latent. Chance is one "
    "over the number of classes. Higher means that the latent keeps more of the object; it ranks "
    "nothing.",
    None,
    3,
    most=1,
)


def factor_columns(runs: Sequence[Metrics]) -> list[Column]:
    names = dict.fromkeys(name for run in runs for name in dig(run, (*_MOTION, "factors")) or ())
    return [Column(f"probe_{n}", n, (*_MOTION, "factors", n), decimals=3) for n in names]


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    about = (
        "The transition probe is a linear regression from a method's transition to the true "
        "velocity. Each factor, and their mean, shows 1 − R²: 0 is perfect, and 1 is chance. "
        "The inputs are how many numbers each probe reads."
    )
    columns = (
        *factor_columns(runs),
        TRANSITION_PROBE,
        Column(
            "transition_probe_features", "transition inputs", (*_MOTION, "features"), "", None, 0
        ),
        CLASS_PROBE,
        Column("class_probe_features", "class inputs", (*_CLASS, "features"), "", None, 0),
    )
    return [Panel("probes", "probes", about, columns)]


@score(panels=_panels)
def probes(model: ScoredModel, splits: Splits) -> Scores | None:
    fitted_on = splits("probe-train") if model.can("features") or model.can("transition") else None
    if fitted_on is None:
        return None
    scores, train = Scores(), read(model, fitted_on)
    tests = {name: read(model, split) for name in ("probe-test", "val") if (split := splits(name))}
    if not model.can("predict") and any(one.motion is None for one in (train, *tests.values())):
        return Scores(diverged="features or transitions")
    if isinstance(fitted_on.recipe, UnnamedRecipe):
        scores.skip("transition probe", "it needs the dataset's family, to be named with --dataset")
    elif not _moving(train):
        scores.skip("transition probe", "the data has no `velocity` that varies")
    elif "probe-test" in tests and set(_moving(train)) - set(_moving(tests["probe-test"])):
        scores.skip("transition probe", "a `velocity` does not vary among the test sequences")
    else:
        periods = fitted_on.recipe.PERIODS
        for name, found in transition_probe(train, tests, periods, model.device).items():
            scores.add(name, transition_probe=found)
    if model.can("features") and len(np.unique(train.label)) < 2:
        scores.skip("class probe", "the data has no `label` with two classes or more")
    elif "probe-test" in tests:
        scores.add("probe-test", class_probe=class_probe(train, tests["probe-test"]))
    return scores


@dataclass
class Readings:
    """What a model makes of each sequence of a split, beside the truth."""

    motion: Array | None
    first_frame: Array | None
    velocity: dict[str, Array]
    label: Array


def read(model: ScoredModel, sequences: Sequences) -> Readings:
    motions, firsts, truths = [], [], []
    for indices in model.chunks(sequences, "probes"):
        batch = sequences.batch(indices, model.device)
        context = model.shown(as_floats(batch.frames))
        motions.append(_motion(model, context))
        if model.can("features"):
            firsts.append(model.features(context[:, 0]).cpu())
        truths.append((batch.velocity, batch.label))
    velocities, labels = zip(*truths, strict=True)
    velocity = {name: torch.cat([v[name] for v in velocities]).numpy() for name in velocities[0]}
    return Readings(_joined(motions), _joined(firsts), velocity, torch.cat(labels).numpy())


def _motion(model: ScoredModel, context: Tensor) -> Tensor:
    """M; else the last two context latents; else whatever its transition is."""
    if (matrices := model.matrices(context)) is not None:
        return matrices.cpu()
    if model.can("features"):
        return torch.cat([model.features(context[:, t]) for t in (-2, -1)], dim=1).cpu()
    return model.transition(context).cpu()


def _joined(parts: list[Tensor]) -> Array | None:
    if not parts:
        return None
    joined = torch.cat(parts)
    numbers = torch.view_as_real(joined) if joined.is_complex() else joined
    return numbers.reshape(len(joined), -1).float().numpy() if joined.isfinite().all() else None


def _moving(readings: Readings) -> list[str]:
    return [name for name, values in readings.velocity.items() if values.min() < values.max()]


def transition_probe(
    train: Readings, tests: dict[str, Readings], periods: Mapping[str, float], device: torch.device
) -> dict[str, dict[str, Any]]:
    """1 − R² of a ridge regression to each velocity that varies, on each of `tests`."""
    moving = _moving(train)
    if train.motion is None or not moving or len(train.label) < FEWEST:
        return {}
    owners = np.array([name for name in moving for _ in range(2 if name in periods else 1)])
    fit = partial(ridge, train.motion, _targets(train, moving, periods))
    try:
        weights, offset = fit(device)
    except torch.OutOfMemoryError:  # the Gram matrix of 16,384 features is 2 GB
        weights, offset = fit(torch.device("cpu"))

    found = {}
    for split, test in tests.items():
        if test.motion is None or len(test.label) < 2:
            continue
        guess = test.motion @ weights + offset
        missed = 1 - r2_score(_targets(test, moving, periods), guess, multioutput="raw_values")
        factors = {name: float(missed[owners == name].mean()) for name in moving}
        mean = sum(factors.values()) / len(factors)
        found[split] = {"mean": mean, "factors": factors, "features": len(weights)}
    return found


def _targets(readings: Readings, names: list[str], periods: Mapping[str, float]) -> Array:
    columns = []
    for name in names:
        velocity = readings.velocity[name].astype(float)
        turn = 2 * math.pi * velocity / periods.get(name, 1)
        columns += [np.cos(turn), np.sin(turn)] if name in periods else [velocity]
    return np.stack(columns, axis=1)


def class_probe(train: Readings, test: Readings) -> dict[str, Any] | None:
    """The accuracy of a softmax classifier on the first frame's latent."""
    if train.first_frame is None or test.first_frame is None:
        return None
    if len(train.label) < FEWEST or len(np.unique(train.label)) < 2:
        return None
    softmax = LogisticRegression(max_iter=CLASS_ITERATIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the limit is part of the definition
        warnings.filterwarnings("ignore", "The number of unique classes")
        probe = make_pipeline(StandardScaler(), softmax).fit(train.first_frame, train.label)
    accuracy = float(probe.score(test.first_frame, test.label))
    return {"accuracy": accuracy, "features": train.first_frame.shape[1]}
