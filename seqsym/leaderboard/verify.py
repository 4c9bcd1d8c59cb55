"""Scores an entry's weights again.

Scoring again checks a row's scores, and not how its model was trained.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.method import count_parameters
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.registry import OURS, find_method
from seqsym.bench import machine
from seqsym.bench.data import RunData
from seqsym.bench.find_data import find_data
from seqsym.bench.readout import load_readout
from seqsym.bench.run import Named
from seqsym.bench.scoring import for_scoring, score
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import file_hash, write_file
from seqsym.generators.data import Locations
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Sequences
from seqsym.leaderboard.entry import (
    Check,
    Entry,
    SubmittedRun,
    read_verified,
    verified_path,
)
from seqsym.leaderboard.pretrained import WEIGHTS, model_of
from seqsym.leaderboard.strips import pictured, strip_path
from seqsym.plugins import explained, load_class
from seqsym.report.films import row_picture
from seqsym.scores.fresh import fresh_disagreements
from seqsym.scores.model import ScoredModel
from seqsym.scores.suite import disagreements

SIZE = ("paper.width", "paper.blocks")
READOUT_SLACK = 0.1
"""Scores by two readouts of one model agree within this share of their size."""
FEWEST_FRESH = 128
"""A fresh split has at least this many sequences, so that the spread of their errors is known."""


def verify(
    folder: Path,
    entry: Entry,
    weights: Sequence[Path],
    named: Named,
    locations: Locations,
    shards: Path | None,
    device: torch.device,
) -> Iterator[tuple[bool, str]]:
    """Score each run whose weights are in or below `weights`, and record those that agree.

    For each such run, this yields whether it agrees, and a line that says what was found.
    """
    places = weights or [folder / WEIGHTS / entry.name]
    files = {file_hash(f): f for path in places for f in (path, *path.rglob("*")) if f.is_file()}
    runs = [run for run in entry.runs if run.weights_sha256 in files]
    if not runs:
        source = f" They are said to be at {entry.weights}" if entry.weights else ""
        raise SeqsymError(f"No file there has the hash of any of {entry.name}'s weights.{source}")
    for run in entry.runs:
        if run.metrics and run not in runs:
            notice(f"{run.title}: no file has its weights' hash, so it is left as it is.")

    verified = read_verified(folder, entry.name)
    for run in runs:
        size = {key: run.settings[key] for key in SIZE if key in run.settings}
        data = find_data(run.dataset, run.tier, size, locations, shards)
        data.require_sources()
        if data.config.sources != run.data.sources:
            raise SeqsymError(f"The sources here are not those of {run.title}. Give --source.")
        scored = _scored(run, files[str(run.weights_sha256)], named, data, device)
        notice(f"{run.title}: the weights have their hash. Scoring.")
        if readout := files.get(run.readout_sha256 or ""):
            scored.readout = load_readout(readout, data.task, scored.device)
        # A readout that is trained again draws other frames, so its errors get some slack.
        is_retrained, found = scored.needs_readout, score(scored, data, seed=run.seed).metrics
        gaps = list(disagreements(run.metrics, found, slack=READOUT_SLACK * is_retrained))
        gaps += _other_claims(run, scored, data)
        fresh_seed = _fresh_seed(data) if scored.draws_frames else None
        if fresh_seed is not None and not gaps:
            notice(f"{run.title}: scoring fresh sequences, of seed {fresh_seed}.")
            fresh = partial(_fresh_split, data, fresh_seed)
            gaps += fresh_disagreements(
                found if is_retrained else run.metrics, scored, data.split, fresh
            )
        verified.runs.pop(run.content_hash(), None)
        if not gaps:
            verified.runs[run.content_hash()] = Check(
                title=run.title,
                hardware=machine.hardware(scored.device),
                versions=machine.versions(),
                commit=machine.commit(),
                fresh_seed=fresh_seed,
            )
            if run in pictured(entry):
                drawn = row_picture(scored, data.required("test"))
                write_file(strip_path(folder, entry.name, run), drawn)
        if verified.runs or verified_path(folder, entry.name).exists():
            verified.write_file(verified_path(folder, entry.name))
        agreed = "on fresh sequences too" if fresh_seed else "but no fresh sequences were scored"
        yield not gaps, f"{run.title}: {'; '.join(gaps[:3]) or f'the scores agree, {agreed}'}"


def _other_claims(run: SubmittedRun, scored: ScoredModel, data: RunData) -> Iterator[str]:
    """Describe what is wrong with a run's baselines, its kind and its count of parameters."""
    if scored.can("act") and "actions" not in run.declares:
        yield "it is given the motion, and does not declare `actions`"
    for name, claimed in run.baselines.items():
        yield from (f"{name}'s {gap}" for gap in disagreements(claimed, data.baselines[name]))
    if isinstance(scored.model, nn.Module):
        counted = count_parameters(scored.model)
        if run.parameters != counted:
            yield f"it has {counted:,} parameters"


def _fresh_seed(data: RunData) -> int | None:
    """Draw a seed that no submitter could have known, or return None if nothing can be rendered."""
    if data.fresh is None or data.recipe.TRAINS_ON_SHARDS:
        return None
    return 1 + secrets.randbelow(2**53 - 1)  # The public splits have seed 0.


def _fresh_split(data: RunData, seed: int, name: str) -> Sequences | None:
    count = max(FEWEST_FRESH, data.recipe.count(SPLITS[name]))
    return data.fresh.split(name, seed, count=count) if data.fresh else None


def _scored(
    run: SubmittedRun, weights: Path, named: Named, data: RunData, device: torch.device
) -> ScoredModel:
    method = named.method and str(named.method)
    if method is None and (run.source_sha256 or run.origin == "external"):
        raise SeqsymError(
            f"{run.method} is the submitter's own code, which is run only when you say so. "
            "Read it, and then give it as --method FILE.py:Class."
        )
    if method and run.origin == "external":
        with explained(f"Building {method} from {weights}"):
            model = load_class(method)(weights)
        return for_scoring(model, run.method, data.task, torch.device("cpu"))

    if method is None and run.method not in OURS:
        raise unknown("built-in method", run.method, OURS)
    spec = find_method(method or run.method)
    if (spec.code.sha256 if spec.code else None) != run.source_sha256:
        raise SeqsymError(f"{method} does not have the hash of the code that {run.title} records.")
    if named.network:
        spec = replace(spec, network=(network := NETWORKS.find(named.network)))
        if (network.code and network.code.sha256[:12]) != run.settings.get("network_source"):
            raise SeqsymError(f"{named.network} does not have the hash that {run.title} records.")
    model = model_of(run, spec, data.task, weights)
    return for_scoring(model, run.method, data.task, device, run.setting("training", "batch_size"))
