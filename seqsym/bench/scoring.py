"""The one way to score a model, and to write what was found as a result."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from seqsym.baselines.method import OnArrays, Task
from seqsym.baselines.untrained import UNTRAINED
from seqsym.bench import machine
from seqsym.bench.config import Setup
from seqsym.bench.data import RunData
from seqsym.bench.readout import READOUT, train_readout
from seqsym.bench.result import PAIR_ERRORS, Cost, DataSummary, Result
from seqsym.bench.standard import data_departures, other_sources, training_departures
from seqsym.code_hash import Code
from seqsym.console import notice
from seqsym.files import atomic_write, write_file
from seqsym.scores.model import ScoredModel, most_frames
from seqsym.scores.score import Scores
from seqsym.scores.suite import BUILT_IN, SCORES, score_model
from seqsym.settings import Values

OTHER_CODE = "scored with other code than it was trained with"


def for_scoring(
    model: Any,
    name: str,
    task: Task,
    device: torch.device | None = None,
    batch_size: int | None = None,
) -> ScoredModel:
    """Wrap a torch module, or a model on NumPy arrays, as the scores want it.

    Args:
        model: The model.
        name: What messages call it.
        task: The task that it was built for.
        device: Where to put a torch module; by default it stays where it is.
        batch_size: The batch size of its training, if that is known. Scoring then takes no more
            memory than training did.
    """
    most, cpu = batch_size and most_frames(task, batch_size), torch.device("cpu")
    if not isinstance(model, nn.Module):
        return ScoredModel(OnArrays(model), name, task.context, cpu, most)
    if device is None:
        device = next((parameter.device for parameter in model.parameters()), cpu)
    else:
        model = model.to(device)
    return ScoredModel(model, name, task.context, device, most)


def own_scores(given: Iterable[Any]) -> dict[str, Code]:
    """Load the scores that a user names, and return the code of each by its name."""
    return {score.name: score.code for score in map(SCORES.find, given) if score.code}


def score(
    model: ScoredModel,
    data: RunData,
    setup: Setup | None = None,
    folder: Path | None = None,
) -> Scores:
    """Compute the scores that the run in `folder` asks for, or with no `setup` all of ours.

    A run whose model needs a readout and has none gets one, which is kept in `folder`.
    """
    model.actions = data.actions if model.can("act") else None
    if setup and model.needs_readout:
        model.readout = train_readout(model, data, setup.seed)
        if folder and not setup.changes:
            write_file(folder / READOUT, model.readout.file_bytes())
    scores = _asked_for(model, data, setup, folder) if setup else score_model(model, data.split)
    return replace(scores, readout_sha256=model.readout and model.readout.sha256())


def _asked_for(model: ScoredModel, data: RunData, setup: Setup, folder: Path | None) -> Scores:
    own = [SCORES.recall(name, code, folder) for name, code in setup.scores.items()]
    if any(not key.startswith("method.") for key in setup.changes):
        # A changed recipe does not know what training showed, so nothing in it is unseen.
        return score_model(model, data.split, own, [name for name in BUILT_IN if name != "unseen"])
    if not setup.dev:
        return score_model(model, data.split, own)
    if data.split("val") is None or not model.draws_frames:
        notice("--dev scores only the errors on val, which this run cannot have.")
    return score_model(model, {"val": data.split("val")}.get, own, built_in=["errors"])


def write_result(
    setup: Setup,
    data: RunData,
    cost: Cost,
    scores: Scores | None,
    folder: Path,
    *reasons: str,
    first: Result | None = None,
) -> Result:
    """Write result.json into `folder`, and return the result.

    A run with no scores has diverged. `reasons` add to those why the run is not standard. A run
    that is scored again passes its `first` result, whose date, versions and commit it keeps.
    """
    next_frames = [
        values[0]
        for name in ("test", "val")
        for key, values in (scores.metrics.get(name, {}) if scores else {}).items()
        if key in ("prediction_error", "equivariance_error")
    ]
    if what := "next frames" if None in next_frames else scores and scores.diverged:
        notice(f"{setup.title}: its {what} are not finite, so it counts as diverged.")
        scores = None
    about_data = data_departures(setup, data)
    departures = [*about_data, *training_departures(setup, data, cost.training_sequences), *reasons]
    departures += [OTHER_CODE] if first and OTHER_CODE in first.reasons else []
    found, baselines = scores or Scores(), first.baselines if first else {}
    if setup.dev:
        baselines = data.blur_on_val
    elif baselines.keys() != set(UNTRAINED):
        baselines = data.baselines | baselines
    result = Result(
        **setup.model_dump(include=Result.model_fields.keys() - {"data"}),
        **dict(cost),
        status="finished" if scores else "diverged",
        standard=not departures,
        reasons=departures,
        other_sources=other_sources(setup, data.recipe, departures),
        metrics=found.metrics,
        maps=found.maps,
        skipped=found.skipped,
        readout_sha256=found.readout_sha256,
        own_scores=found.own,
        baselines=baselines,
        data=DataSummary(
            identity=setup.data.identity(),
            standard=not about_data,
            sources=setup.data.sources,
            fingerprints={} if setup.dev else data.fingerprints,
        ),
        settings=first.settings if first else setup.settings(trained=cost.steps != 0),
        source_sha256=setup.code.sha256 if setup.code else None,
        date=first.date if first else date.today().isoformat(),
        versions=first.versions if first else machine.versions(),
        commit=first.commit if first else machine.commit(),
    )
    if found.pairs:
        with atomic_write(folder / PAIR_ERRORS) as file:
            arrays: Values = {name: each.numpy() for name, each in found.pairs.items()}
            np.savez(file, **arrays)
    result.write(folder)
    return Result.read(folder)
