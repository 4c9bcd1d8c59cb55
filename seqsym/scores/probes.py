"""Probes measure what can be read from a transition, and from a frame's latent."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from seqsym.generators.recipe import UnnamedRecipe
from seqsym.generators.sequences import Sequences, as_floats
from seqsym.scores.model import ScoredModel
from seqsym.scores.ridge import ridge
from seqsym.scores.score import Column, Keys, Metrics, Panel, Scores, Splits, dig, score

Array = NDArray[Any]
Form = tuple[str, float | None]
"""A factor's velocity is regressed as the (cos, sin) of a turn with this period, or with None as
the signed speed."""

CLASS_ITERATIONS = 200
HIDDEN, MLP_EPOCHS = 256, 30
FEWEST = 10
"""A probe needs at least this many sequences to be fitted to."""
DEFINITION = 2
"""Results record this number with the transition probe. It rises if the probe is corrected."""

_MOTION, _CLASS = ("probe-test", "transition_probe"), ("probe-test", "class_probe")
TRANSITION_PROBE = Column(
    "transition_probe",
    "mean",
    (*_MOTION, "mean"),
    decimals=3,
    brief=("Probe: 1 − R² of a linear regression from the transition to a velocity; 1 is chance.",),
    full_title="probe, mean",
)
_MLP = ("probe-test", "mlp_probe")
MLP_PROBE = Column(
    "mlp_probe",
    "mean",
    (*_MLP, "mean"),
    decimals=3,
    brief=("MLP probe: 1 − R² of an MLP from two latents to a velocity; 1 is chance.",),
    full_title="MLP probe, mean",
)
CLASS_PROBE = Column(
    "class_probe",
    "class accuracy",
    (*_CLASS, "accuracy"),
    "The accuracy of a linear classifier of the object, on the first frame's latent. Chance is one "
    "over the number of classes: 0.1 for the ten digits, 0.2 for smallnorb, 0.25 for 3dshapes and "
    "0.33 for solids. Higher means that the latent keeps more of the object; it ranks nothing.",
    None,
    3,
    most=1,
    brief=("Class accuracy: of a linear classifier on the first frame's latent.",),
)


def factor_columns(runs: Sequence[Metrics]) -> list[Column]:
    return _of_each_factor(runs, TRANSITION_PROBE, "probe", "probe")


def _of_each_factor(runs: Sequence[Metrics], mean: Column, key: str, title: str) -> list[Column]:
    path = (*mean.path[:-1], "factors")
    return [
        replace(mean, key=f"{key}_{n}", title=n, path=(*path, n), full_title=f"{title}, {n}")
        for n in dict.fromkeys(name for run in runs for name in dig(run, path) or ())
    ]


def _inputs(probe: str, path: Keys) -> Column:
    return Column(
        f"{probe}_probe_features",
        f"{probe} inputs",
        (*path, "features"),
        better=None,
        decimals=0,
        brief=("Inputs: how many numbers a probe reads.",),
    )


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    about = (
        "The transition probe is a linear regression from a method's transition to the true "
        "velocity. Each factor, and their mean, shows 1 − R²: 0 is perfect, and 1 is chance. "
        "The inputs are how many numbers each probe reads."
    )
    columns = (
        *factor_columns(runs),
        TRANSITION_PROBE,
        _inputs("transition", _MOTION),
        CLASS_PROBE,
        _inputs("class", _CLASS),
    )
    about_mlp = (
        f"This is the transition probe with a hidden layer of {HIDDEN}, for methods that have no "
        "transition. No linear map of two latents can read a speed of angle or hue, but this can."
    )
    of_mlp = _of_each_factor(runs, MLP_PROBE, "mlp_probe", "MLP probe")
    return [
        Panel("probes", "probes", about, columns),
        Panel("probes", "MLP probe", about_mlp, [*of_mlp, MLP_PROBE]),
    ]


@score(panels=_panels)
def probes(model: ScoredModel, splits: Splits) -> Scores | None:
    fitted_on = splits("probe-train") if model.can("features") or model.can("transition") else None
    if fitted_on is None:
        return None
    scores, train = Scores(), read(model, fitted_on)
    tests = {name: read(model, split) for name in ("probe-test", "val") if (split := splits(name))}
    if not model.draws_frames and any(one.motion is None for one in (train, *tests.values())):
        return Scores(diverged="features or transitions")
    if model.can("act"):
        scores.skip("transition probe", "a method that is given the motion infers none")
    elif isinstance(fitted_on.recipe, UnnamedRecipe):
        scores.skip("transition probe", "it needs the dataset's family, to be named with --dataset")
    elif not _moving(train):
        scores.skip("transition probe", "the data has no `velocity` that varies")
    elif "probe-test" in tests and set(_moving(train)) - set(_moving(tests["probe-test"])):
        scores.skip("transition probe", "a `velocity` does not vary among the test sequences")
    else:
        periods = fitted_on.recipe.PERIODS
        for name, found in transition_probe(train, tests, periods, model.device).items():
            scores.add(name, transition_probe=found)
        for name, found in (
            {} if model.can("transition") else mlp_probe(train, tests, periods).items()
        ):
            scores.add(name, mlp_probe=found)
    if model.can("features") and len(np.unique(train.label)) < 2:
        scores.skip("class probe", "the data has no `label` with two classes or more")
    elif "probe-test" in tests:
        scores.add("probe-test", class_probe=class_probe(train, tests["probe-test"]))
    return scores


@dataclass
class Readings:
    """These are what a model makes of each sequence of a split, with the true labels."""

    motion: Array | None
    """The transition probe reads these numbers. They are None if any of them is not finite."""
    is_free_form: bool
    """This is true if `motion` comes from a transition that is no matrix."""
    first_frame: Array | None
    """The class probe reads these numbers, which are the features of the first frame."""
    velocity: dict[str, Array]
    label: Array


def read(model: ScoredModel, sequences: Sequences) -> Readings:
    motions, firsts, truths = [], [], []
    for indices in model.chunks(sequences, "probes"):
        batch = sequences.batch(indices, model.device)
        context = model.shown(as_floats(batch.frames))
        motion, is_free_form = _motion(model, context)
        motions.append(motion.cpu())
        if model.can("features"):
            firsts.append(model.features(context[:, 0]).cpu())
        truths.append((batch.velocity, batch.label))
    velocities, labels = zip(*truths, strict=True)
    velocity = {name: torch.cat([v[name] for v in velocities]).numpy() for name in velocities[0]}
    label = torch.cat(labels).numpy()
    return Readings(_joined(motions), is_free_form, _joined(firsts), velocity, label)


def _motion(model: ScoredModel, context: Tensor) -> tuple[Tensor, bool]:
    """Return what the transition probe reads, and whether that is a transition but no matrix.

    A method with no transition is probed on the features of its last two context frames.
    """
    if not model.can("transition"):
        return torch.cat([model.features(context[:, t]) for t in (-2, -1)], dim=1), False
    matrices = model.matrices_in(moves := model.transition(context))
    return (moves, True) if matrices is None else (matrices, False)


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
    """Return, for each of `tests`, 1 − R² of a ridge regression to each velocity that varies."""
    moving = _moving(train)
    if train.motion is None or not moving or len(train.label) < FEWEST:
        return {}
    # A matrix holds a turn as its cosine and sine. Another transition may hold the speed itself.
    forms: list[Form] = [(name, periods.get(name)) for name in moving]
    forms += [(name, None) for name in moving if name in periods and train.is_free_form]
    owners = np.repeat(np.arange(len(forms)), [2 if period else 1 for _, period in forms])

    def unexplained(truth: Array, guess: Array) -> list[float]:
        """Return 1 − R² for each of the forms."""
        missed = 1 - r2_score(truth, guess, multioutput="raw_values")
        return [float(missed[owners == form].mean()) for form in range(len(forms))]

    targets = _targets(train, forms)
    try:
        fit = ridge(train.motion, targets, device)
    except torch.OutOfMemoryError:  # The Gram matrix of 16,384 features takes 2 GB.
        fit = ridge(train.motion, targets, torch.device("cpu"))
    trial = unexplained(targets[-len(fit.held_out) :], fit.held_out)
    chosen = {
        name: min((n for n, form in enumerate(forms) if form[0] == name), key=trial.__getitem__)
        for name in moving
    }

    found = {}
    for split, test in tests.items():
        if test.motion is None or len(test.label) < 2:
            continue
        missed = unexplained(_targets(test, forms), test.motion @ fit.weights + fit.offset)
        factors = {name: missed[form] for name, form in chosen.items()}
        found[split] = {
            "mean": sum(factors.values()) / len(factors),
            "factors": factors,
            "features": len(fit.weights),
            "definition": DEFINITION,
        }
    return found


def mlp_probe(
    train: Readings, tests: dict[str, Readings], periods: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return, for each of `tests`, 1 − R² of a network with one hidden layer, for each velocity."""
    forms: list[Form] = [(name, periods.get(name)) for name in _moving(train)]
    if train.motion is None or not forms or len(train.label) < 2 * FEWEST:
        return {}
    # A tenth of the sequences is held out, and the epoch that does best on them is kept.
    network = MLPRegressor(
        hidden_layer_sizes=(HIDDEN,), max_iter=MLP_EPOCHS, early_stopping=True, random_state=0
    )
    probe = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), network), transformer=StandardScaler()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The limit is part of the definition.
        probe.fit(train.motion, _targets(train, forms).astype(np.float32))

    owners, found = (
        np.repeat([n for n, _ in forms], [2 if period else 1 for _, period in forms]),
        {},
    )
    for split, test in tests.items():
        if test.motion is not None and len(test.label) > 1:
            guess = probe.predict(test.motion)
            missed = 1 - r2_score(_targets(test, forms), guess, multioutput="raw_values")
            factors = {name: float(missed[owners == name].mean()) for name, _ in forms}
            found[split] = {"mean": sum(factors.values()) / len(factors), "factors": factors}
    return found


def _targets(readings: Readings, forms: Sequence[Form]) -> Array:
    columns = []
    for name, period in forms:
        velocity = readings.velocity[name].astype(float)
        turn = 2 * math.pi * velocity / (period or 1)
        columns += [np.cos(turn), np.sin(turn)] if period else [velocity]
    return np.stack(columns, axis=1)


def class_probe(train: Readings, test: Readings) -> dict[str, Any] | None:
    """Return the accuracy of a softmax classifier on the first frame's latent."""
    if train.first_frame is None or test.first_frame is None:
        return None
    if len(train.label) < FEWEST or len(np.unique(train.label)) < 2:
        return None
    softmax = LogisticRegression(max_iter=CLASS_ITERATIONS)
    with warnings.catch_warnings():
        # The limit on iterations is part of the probe's definition, so reaching it is no fault.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        probe = make_pipeline(StandardScaler(), softmax).fit(train.first_frame, train.label)
    accuracy = float(probe.score(test.first_frame, test.label))
    return {"accuracy": accuracy, "features": train.first_frame.shape[1]}
