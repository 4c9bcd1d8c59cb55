"""result.json: what a run found. Tables, reports and the leaderboard read nothing else."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from seqsym.errors import SeqsymError
from seqsym.records import Record
from seqsym.sources.source import SourceInfo


class DataSummary(BaseModel):
    identity: str
    """Runs compare only if this is the same."""
    standard: bool
    """Whether the sequences scored are the tier's, however the run was trained."""
    sources: dict[str, SourceInfo]
    fingerprints: dict[str, dict[str, str]]


class Result(Record):
    FILE = "result.json"

    protocol_version: int
    dataset: str
    method: str
    tier: Literal["quick", "paper"]
    seed: int
    status: Literal["finished", "diverged"] = "finished"
    standard: bool
    reasons: list[str]
    """Why it is not standard."""
    metrics: dict[str, dict[str, Any]]
    baselines: dict[str, dict[str, dict[str, Any]]]
    """The metrics of the no-training baselines on the same data."""
    data: DataSummary
    settings: dict[str, Any]
    steps: int
    training_sequences: int
    parameters: int | None
    training_seconds: float | None
    hardware: str
    precision: str
    versions: dict[str, str]
    commit: str | None
    weights_sha256: str | None


def find_results(folders: Iterable[Path]) -> dict[Path, Result]:
    """The results in and below `folders`, by run folder."""
    results: dict[Path, Result] = {}
    for folder in folders:
        paths = [folder] if folder.name == Result.FILE else sorted(folder.rglob(Result.FILE))
        if not paths:
            raise SeqsymError(f"There is no finished run in {folder}. `seqsym bench` makes them.")
        results |= {path.parent.resolve(): Result.read(path.parent) for path in paths}
    return results
