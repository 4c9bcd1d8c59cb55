"""Scoring an entry's weights again. That checks its scoring, and not its training."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.adapter import OnArrays
from seqsym.baselines.code import explained, load_class
from seqsym.baselines.registry import BUILT_IN, find_method
from seqsym.bench import machine
from seqsym.bench.data import RunData
from seqsym.bench.request import Request
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import write_whole
from seqsym.generators.data import Locations
from seqsym.leaderboard.entry import Entry, SubmittedRun
from seqsym.leaderboard.verified import Check, read_verified, verified_path
from seqsym.leaderboard.weights import WEIGHTS, by_hash, model_of
from seqsym.report.columns import panels
from seqsym.scores.subject import Subject
from seqsym.scores.suite import Metrics, score

TOLERANCE = {"errors": (0.01, 0.005), "horizons": (0.01, 0.005), "probes": (0.0, 0.02)}
"""Relative and absolute, for the scores that the boards show."""
SIZE = ("paper.width", "paper.blocks")


def verify(
    folder: Path,
    entry: Entry,
    weights: Sequence[Path],
    method: str | None,
    locations: Locations,
    shards: Path | None,
    device: torch.device,
) -> Iterator[tuple[bool, str]]:
    """A finding for each run whose weights are in or below `weights`. Agreement is recorded."""
    files = by_hash(weights or [folder / WEIGHTS / entry.name])
    runs = [run for run in entry.runs if run.weights_sha256 in files]
    if not runs:
        source = f" They are said to be at {entry.weights}" if entry.weights else ""
        raise SeqsymError(f"No file there has the hash of any of {entry.name}'s weights.{source}")
    for run in entry.runs:
        if run.metrics and run not in runs:
            notice(f"{run.title}: no file has its weights' hash, so it is left as it is.")

    record = read_verified(folder, entry.name)
    for run in runs:
        size = {key: [run.settings[key]] for key in SIZE if key in run.settings}
        (data,) = Request([], run.tier, [run.dataset], (), size, locations, shards).each_dataset()
        if data.config.sources != run.data.sources:
            raise SeqsymError(f"The sources here are not those of {run.title}. Give --source.")
        subject = _subject(run, files[str(run.weights_sha256)], method, data, device)
        notice(f"{run.title}: the weights have their hash. Scoring.")
        gaps = list(_disagreements(run.metrics, score(subject, data.split).metrics))
        for name, ours in data.baselines.items():
            gaps += (f"{name}'s {gap}" for gap in _disagreements(run.baselines[name], ours))
        if isinstance(subject.model, nn.Module):
            counted = sum(parameter.numel() for parameter in subject.model.parameters())
            gaps += [f"it has {counted:,} parameters"] * (counted != run.parameters)
        record.runs.pop(run.content_hash(), None)
        if not gaps:
            record.runs[run.content_hash()] = Check(
                title=run.title,
                hardware=machine.hardware(subject.device),
                versions=machine.versions(),
                commit=machine.commit(),
            )
        if record.runs or verified_path(folder, entry.name).exists():
            write_whole(verified_path(folder, entry.name), record.model_dump_json(indent=1) + "\n")
        yield not gaps, f"{run.title}: {'; '.join(gaps[:3]) or 'the scores agree'}"


def _subject(
    run: SubmittedRun, weights: Path, method: str | None, data: RunData, device: torch.device
) -> Subject:
    if method is None and (run.source_sha256 or run.origin == "external"):
        raise SeqsymError(
            f"{run.method} is the submitter's own code, which is run only when you say so. "
            "Read it, and then give it as --method FILE.py:Class."
        )
    if method and run.origin == "external":
        with explained(f"Building {method} from {weights}"):
            model = load_class(method)(weights)
        adapted = model.cpu() if isinstance(model, nn.Module) else OnArrays(model)
        return Subject(adapted, data.task.context, torch.device("cpu"))

    if method is None and run.method not in BUILT_IN:
        raise unknown("built-in method", run.method, BUILT_IN)
    spec = find_method(method or run.method)
    if (spec.code.sha256 if spec.code else None) != run.source_sha256:
        raise SeqsymError(f"{method} does not have the hash of the code that {run.title} records.")
    model = model_of(run, spec, data.task, weights)
    return Subject(model.to(device), data.task.context, device)


def _disagreements(claimed: Metrics, found: Metrics) -> Iterator[str]:
    for panel in panels([claimed, found]):
        for column in panel.columns if panel.topic in TOLERANCE else ():
            theirs, ours = column.read(claimed), column.read(found)
            relative, absolute = TOLERANCE[panel.topic]
            if theirs is not None and (
                ours is None or not math.isclose(theirs, ours, rel_tol=relative, abs_tol=absolute)
            ):
                here = "absent" if ours is None else f"{ours:.4g}"
                yield f"{column.key} is {here} here, and {theirs:.4g} in the entry"
