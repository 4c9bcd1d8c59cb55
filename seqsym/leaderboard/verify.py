"""Scores an entry's weights again.

Scoring again checks a row's scores, and not how its model was trained.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.method import count_parameters, declarations
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.registry import OURS, find_method
from seqsym.bench import machine
from seqsym.bench.data import RunData
from seqsym.bench.find_data import find_data
from seqsym.bench.readout import READOUT, load_readout
from seqsym.bench.run import Named
from seqsym.bench.scoring import for_scoring, score
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import file_hash, write_file
from seqsym.generators.data import Locations
from seqsym.generators.recipe import SPLITS
from seqsym.generators.sequences import Sequences
from seqsym.leaderboard.board import board_panels
from seqsym.leaderboard.entry import (
    RESULTS,
    Check,
    Entry,
    SubmittedRun,
    editing,
    read_verified,
    verified_path,
)
from seqsym.leaderboard.pictures import picture_path, pictured
from seqsym.leaderboard.pretrained import WEIGHTS, model_of
from seqsym.plugins import explained, load_class
from seqsym.report.films import row_picture
from seqsym.report.published import known_baselines
from seqsym.scores.fresh import fresh_disagreements
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import dig
from seqsym.scores.suite import TOLERANCE, disagreements

SIZE = ("paper.width", "paper.blocks")
CHANCE = ("test", "retrieval_chance")
SCORE_AGAIN = "its submitter must score it again, and send it with `seqsym submit --update`"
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
    finished = [run for run in entry.runs if run.metrics]
    if not any(run.weights_sha256 in files for run in finished):
        source = f" They are said to be at {entry.weights}" if entry.weights else ""
        raise SeqsymError(f"No file there has the hash of any of {entry.name}'s weights.{source}")

    for run in finished:
        if run.weights_sha256 not in files:
            notice(
                f"{run.title}, {run.tier} tier: no file has its weights, so it is left as it is."
            )
            continue
        if why := _why_unverifiable(run, files):
            yield False, f"{run.title}: {why}"
            continue
        data = _data(run, locations, shards)
        scored, declares = _model(run, files[run.weights_sha256], named, data, device)
        if scored.needs_readout and run.readout_sha256:
            scored.readout = load_readout(files[run.readout_sha256], data.task, scored.device)
        notice(f"{run.title}: the weights have their hash. Scoring.")
        gaps = [*_wrong_description(run, scored, declares)] or [*_wrong_scores(run, scored, data)]
        fresh_seed = _fresh_seed(data) if scored.draws_frames else None
        if fresh_seed is not None and not gaps:
            notice(f"{run.title}: scoring fresh sequences, of seed {fresh_seed}.")
            fresh = partial(_fresh_split, data, fresh_seed)
            gaps += fresh_disagreements(run.metrics, scored, data.split, fresh)
        if gaps:
            _record(folder, entry.name, run)
            yield False, f"{run.title}: {'; '.join(gaps[:3])}"
            continue
        check = Check(
            title=run.title,
            hardware=machine.hardware(scored.device),
            versions=machine.versions(),
            commit=machine.commit(),
            fresh_seed=fresh_seed,
            readout_sha256=run.readout_sha256,
        )
        picture = row_picture(scored, data.required("test")) if run in pictured(entry) else None
        _record(folder, entry.name, run, check, picture)
        agreed = "on fresh sequences too" if fresh_seed else "but no fresh sequences were scored"
        yield True, f"{run.title}: the scores agree, {agreed}"


def _record(
    folder: Path,
    name: str,
    run: SubmittedRun,
    check: Check | None = None,
    picture: bytes | None = None,
) -> None:
    """Mark a run as verified, or with no `check` take its mark away."""
    with editing(folder):
        runs = Entry.load(folder / RESULTS / f"{name}.json").runs
        if run.content_hash() not in map(SubmittedRun.content_hash, runs):
            raise SeqsymError(f"{run.title} was replaced while it was scored. Verify it again.")
        verified = read_verified(folder, name)
        had_a_mark = verified.runs.pop(run.content_hash(), None)
        if check:
            verified.runs[run.content_hash()] = check
        if check or had_a_mark:
            verified.write_file(verified_path(folder, name))
        if picture:
            write_file(picture_path(folder, name, run), picture)


def _why_unverifiable(run: SubmittedRun, files: Mapping[str, Path]) -> str | None:
    if run.superseded:
        return f"it has scores of a definition that has been corrected, so {SCORE_AGAIN}"
    if run.readout_sha256 and run.readout_sha256 not in files:
        return f"no file has the hash of its readout, which is {READOUT} in the run's folder"
    return None


def _data(run: SubmittedRun, locations: Locations, shards: Path | None) -> RunData:
    size = {key: run.settings[key] for key in SIZE if key in run.settings}
    data = find_data(run.dataset, run.tier, size, locations.matching(run.data.sources), shards)
    data.require_sources()
    if data.config.sources != run.data.sources:
        raise SeqsymError(
            f"The sources here are not those of {run.title}. Give --source or --backgrounds."
        )
    return data


def _wrong_description(
    run: SubmittedRun, scored: ScoredModel, declares: Sequence[str]
) -> Iterator[str]:
    """Describe what is untrue of a run's declarations, its readout and its count of parameters."""
    yield from (f"it does not declare `{word}`" for word in declares if word not in run.declares)
    if scored.needs_readout:
        yield f"it has no decoder and records no readout, so {SCORE_AGAIN}"
    elif run.readout_sha256 and scored.readout is None:
        yield "it records a readout, which its method does not use"
    if isinstance(scored.model, nn.Module):
        counted = count_parameters(scored.model)
        if run.parameters != counted:
            yield f"it has {counted:,} parameters"


def _wrong_scores(run: SubmittedRun, scored: ScoredModel, data: RunData) -> Iterator[str]:
    """Describe each score that a board would show, and that is wrong, invented or left out."""
    found = score(scored, data).metrics
    yield from disagreements(run.metrics, found)
    left_out = [
        column.key
        for panel in board_panels([found])
        for column in panel.columns
        if column.read(found) is not None and column.read(run.metrics) is None
    ]
    left_out += data.baselines.keys() - {*run.baselines, *known_baselines(data.config.identity())}
    if left_out:
        yield f"it leaves out {left_out[0]}, so {SCORE_AGAIN}"
    for factor, chance in (dig(found, CHANCE) or {}).items():
        reported = dig(run.metrics, (*CHANCE, factor))
        if reported is not None and abs(reported - chance) > TOLERANCE["retrieval"][1]:
            yield f"retrieval's chance for {factor} is {chance:.2f} here, and was {reported:.2f}"
    for name, metrics in run.baselines.items():
        yield from (f"{name}'s {gap}" for gap in disagreements(metrics, data.baselines[name]))


def _fresh_seed(data: RunData) -> int | None:
    """Draw a seed that no submitter could have known, or return None if nothing can be rendered."""
    if data.fresh is None or data.recipe.TRAINS_ON_SHARDS:
        return None
    return 1 + secrets.randbelow(2**53 - 1)  # The public splits have seed 0.


def _fresh_split(data: RunData, seed: int, name: str) -> Sequences | None:
    count = max(FEWEST_FRESH, data.recipe.count(SPLITS[name]))
    return data.fresh.split(name, seed, count=count) if data.fresh else None


def _model(
    run: SubmittedRun, weights: Path, named: Named, data: RunData, device: torch.device
) -> tuple[ScoredModel, Sequence[str]]:
    """Return the run's model, and what its code declares."""
    method = named.method and str(named.method)
    if method is None and (run.source_sha256 or run.origin == "external"):
        raise SeqsymError(
            f"{run.method} is the submitter's own code, which is run only when you say so. "
            "Read it, and then give it as --method FILE.py:Class."
        )
    if method and run.origin == "external":
        with explained(f"Building {method} from {weights}"):
            model = load_class(method)(weights)
        return for_scoring(model, run.method, data.task, torch.device("cpu")), declarations(model)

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
    batch_size = run.setting("training", "batch_size")
    return for_scoring(model, run.method, data.task, device, batch_size), spec.declares
