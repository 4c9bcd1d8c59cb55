"""Scoring a model that was trained elsewhere."""

from pathlib import Path

from seqsym.bench.config import Setup
from seqsym.bench.data import RunData
from seqsym.bench.record import record
from seqsym.bench.result import Cost, Result
from seqsym.console import notice
from seqsym.files import exclusive
from seqsym.scores.contract import SEQUENCES, check_calls
from seqsym.scores.subject import Subject
from seqsym.scores.suite import score


def score_external(subject: Subject, setup: Setup, data: RunData, cost: Cost, out: Path) -> Result:
    data.check()
    check_calls(subject, setup.method, next(data.batches(0, SEQUENCES, range(1), subject.device)))
    folder = out / setup.folder_name()
    with exclusive(folder):
        notice(f"{setup.title}: scoring, into {folder}")
        return record(setup, data, cost, score(subject, data.split), folder)
