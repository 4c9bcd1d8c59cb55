"""Putting a run's result together."""

from pathlib import Path

from seqsym.bench import machine
from seqsym.bench.config import Setup
from seqsym.bench.data import RunData
from seqsym.bench.result import Cost, DataSummary, Result
from seqsym.bench.standard import data_departures, training_departures
from seqsym.scores.suite import Scores


def record(
    setup: Setup, data: RunData, cost: Cost, scores: Scores | None, folder: Path, *reasons: str
) -> Result:
    """Write result.json. A run with no scores has diverged."""
    about_data = data_departures(setup, data)
    departures = [*about_data, *training_departures(setup, data, cost), *reasons]
    result = Result(
        **setup.model_dump(
            include={"protocol_version", "dataset", "method", "tier", "seed", "origin", "declares"}
        ),
        preset=setup.preset,
        dev=setup.dev,
        **dict(cost),
        status="finished" if scores else "diverged",
        standard=not departures,
        reasons=departures,
        metrics=scores.metrics if scores else {},
        maps=scores.maps if scores else {},
        baselines={} if setup.dev else data.baselines,
        data=DataSummary(
            identity=setup.data.identity(),
            standard=not about_data,
            sources=setup.data.sources,
            fingerprints={} if setup.dev else data.fingerprints,
        ),
        settings=setup.settings(),
        source_sha256=setup.code.sha256 if setup.code else None,
        versions=machine.versions(),
        commit=machine.commit(),
    )
    result.write(folder)
    return Result.read(folder)
