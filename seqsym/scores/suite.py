"""Every score that a model's abilities and the data at hand allow."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from seqsym.baselines.method import can
from seqsym.generators.sequences import Generator, Sequences
from seqsym.scores import probes
from seqsym.scores.blocks import find_blocks
from seqsym.scores.laws import group_laws
from seqsym.scores.matrices import orthogonality, split_matrices, transition_distance
from seqsym.scores.prediction import equivariance_errors, prediction_error
from seqsym.scores.subject import Subject, scoring

Metrics = dict[str, dict[str, Any]]
"""By split, then by score. A score that a model cannot have is absent."""
Splits = Callable[[str], Sequences | None]
"""Gives a split, or the sequences for "blocks" or "laws"; None where they cannot be had."""


@dataclass
class Scores:
    metrics: Metrics = field(default_factory=dict)
    maps: dict[str, list[list[float]]] = field(default_factory=dict)
    """a × a pictures of the transitions."""

    def add(self, split: str, **scores: Any) -> None:
        if known := {name: _finite(value) for name, value in scores.items() if value is not None}:
            self.metrics.setdefault(split, {}).update(known)

    def add_maps(self, **maps: Tensor) -> None:
        for name, matrix in maps.items():
            self.maps[name] = [[float(f"{x:.7g}") for x in row] for row in matrix.tolist()]


def score(subject: Subject, splits: Splits) -> Scores:
    scores = Scores()
    with scoring(subject.model):
        _errors(subject, splits, scores)
        _structure(subject, splits, scores)
        _probes(subject, splits, scores)
    return scores


def _errors(subject: Subject, splits: Splits, scores: Scores) -> None:
    model = subject.model
    for name in ("test", "val", "long"):
        if (sequences := splits(name)) is None:
            continue
        # Equivariance comes first, while the model has seen nothing of the split.
        paired = sequences.split.paired and len(sequences) > 1
        if paired and can(model, "transition") and can(model, "rollout"):
            scores.add(name, **equivariance_errors(subject, sequences))
        if can(model, "predict"):
            scores.add(name, prediction_error=prediction_error(subject, sequences))


def _structure(subject: Subject, splits: Splits, scores: Scores) -> None:
    if (test := splits("test")) is None or (matrices := split_matrices(subject, test)) is None:
        return
    scores.add("test", orthogonality=orthogonality(matrices))
    if len(matrices) >= 4:
        squares, relative = transition_distance(matrices[:-1:2], matrices[1::2])
        scores.add("test", transition_distance=relative)
        scores.add_maps(transition_distance=squares)
    if isinstance(made := splits("laws"), Generator):
        scores.add("laws", **group_laws(subject, made))
    if isinstance(made := splits("blocks"), Generator) and (blocks := find_blocks(subject, made)):
        scores.add("blocks", **blocks.scores)
        scores.add_maps(**blocks.maps)


def _probes(subject: Subject, splits: Splits, scores: Scores) -> None:
    if not (can(subject.model, "features") or can(subject.model, "transition")):
        return
    if (fitted_on := splits("probe-train")) is None:
        return
    train = probes.read(subject, fitted_on)
    tests = {
        name: probes.read(subject, sequences)
        for name in ("probe-test", "val")
        if (sequences := splits(name)) is not None
    }
    for name, found in probes.transition_probe(train, tests).items():
        scores.add(name, transition_probe=found)
    if "probe-test" in tests:
        scores.add("probe-test", class_probe=probes.class_probe(train, tests["probe-test"]))


def _finite(value: Any) -> Any:
    """With None for each number that is not finite, since JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
