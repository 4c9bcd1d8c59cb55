"""Every score that a model's abilities and the data at hand allow."""

from collections.abc import Callable
from typing import Any

from seqsym.baselines.method import can
from seqsym.generators.sequences import Sequences
from seqsym.scores.prediction import partners, prediction_error, rollout_error, transitions
from seqsym.scores.subject import Subject, scoring

Metrics = dict[str, dict[str, Any]]
"""By split, then by score. A score that a model cannot have is absent."""
Splits = Callable[[str], Sequences | None]
"""Gives a split by name, or None where it cannot be had."""


def score(subject: Subject, splits: Splits) -> Metrics:
    metrics: Metrics = {}
    model = subject.model
    with scoring(model):
        for name in ("test", "val", "long"):
            if (sequences := splits(name)) is None:
                continue
            found = metrics[name] = {}
            if can(model, "predict"):
                found["prediction_error"] = prediction_error(subject, sequences)
            paired = sequences.split.paired and len(sequences) > 1
            if paired and can(model, "transition") and can(model, "rollout"):
                moves = partners(transitions(subject, sequences))
                found["equivariance_error"] = rollout_error(
                    subject, sequences, moves, "equivariance"
                )
    return metrics
