"""Measure what a run costs besides its steps: the probe, all scoring, and the validation curve.

Usage: python benchmarks/scoring.py [probe|run|dev]...
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import seqsym  # isort: skip  # The command, too, imports seqsym before torch.

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from seqsym.bench import execute, log
from seqsym.bench.machine import hardware
from seqsym.bench.train import train
from seqsym.scores.ridge import HELD_OUT, PENALTIES, ridge


def column_by_column(features: Any, targets: Any) -> Any:
    """Return the predictions of scikit-learn, which solves anew for each target and penalty."""
    standard = StandardScaler().fit_transform(features.astype(float))
    cut, copies = round(len(features) * (1 - HELD_OUT)), np.tile(targets, len(PENALTIES))
    trial = Ridge(np.repeat(PENALTIES, targets.shape[1]), solver="cholesky")
    misses = trial.fit(standard[:cut], copies[:cut]).predict(standard[cut:]) - copies[cut:]
    best = np.square(misses).mean(0).reshape(len(PENALTIES), -1).argmin(0)
    return (
        Ridge(np.array(PENALTIES)[best], solver="cholesky").fit(standard, targets).predict(standard)
    )


def probe() -> None:
    """Time both regressions at the size of probe-train, with the six targets of mnist."""
    random = np.random.default_rng(0)
    features = random.standard_normal((20_000, 4096), np.float32).clip(0)
    targets = features[:, :200] @ random.standard_normal((200, 6)) / 10 + random.standard_normal(
        (20_000, 6)
    )
    began = time.process_time()
    weights, offset, _ = ridge(features, targets, torch.device("cpu"))
    ours, began = time.process_time() - began, time.process_time()
    expected = column_by_column(features, targets)
    theirs, gap = time.process_time() - began, np.abs(features @ weights + offset - expected).max()
    print(
        f"probe, 4,096 features: {ours:.1f} core-seconds, against {theirs:.1f}: "
        f"{theirs / ours:.1f} times as fast; predictions differ by up to {gap:.1e}"
    )


def spent_in_a_run(**options: Any) -> Counter[str]:
    """Return the core-seconds of a quick run of MSP on mnist, in all and in some of its parts."""
    spent = Counter[str]()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            began = time.process_time()
            try:
                return function(*given, **named)
            finally:
                spent[name] += time.process_time() - began  # type: ignore[assignment]

        return call

    with (
        patch.object(execute, "train", timed("training", train)),
        patch.object(log.Log, "write", timed("curve", log.Log.write)),
        TemporaryDirectory() as out,
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        timed("all", seqsym.run)("msp", "mnist", tier="quick", device="cpu", out=out, **options)
    return spent


def whole_run() -> None:
    spent = spent_in_a_run()
    print(
        f"quick run: {spent['all']:.0f} core-seconds, of which scoring and figures are "
        f"{1 - spent['training'] / spent['all']:.1%}; the validation curve is "
        f"{spent['curve'] / spent['training']:.1%} of training"
    )


def dev() -> None:
    spent = spent_in_a_run(dev=True, steps=20)
    print(
        f"--dev with 20 steps: {spent['all'] - spent['training']:.1f} core-seconds outside training"
    )


if __name__ == "__main__":
    print(hardware(torch.device("cpu")))
    parts = {"dev": dev, "probe": probe, "run": whole_run}
    for part in sys.argv[1:] or parts:
        parts[part]()
