"""Many runs, on this machine's devices or on a cluster. None is stopped by another's failure."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch

from seqsym.bench.result import Result
from seqsym.bench.run import Run
from seqsym.console import notice
from seqsym.files import Busy, exclusive, is_busy
from seqsym.launch.child import Child
from seqsym.launch.job import Job, carry_out, cause
from seqsym.launch.slurm import LOGS, Cluster
from seqsym.workers import cores

POLL_SECONDS = 1.0


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """A line for each run that diverged or did not end."""

    @classmethod
    def of(cls, runs: Sequence[Run], causes: dict[Path, str]) -> "Outcome":
        outcome = cls()
        for run in runs:
            if run.folder in causes or not run.finished:
                outcome.failures.append(f"{run.title}: {causes.get(run.folder, 'Unfinished.')}")
                continue
            outcome.results.append(Result.read(run.folder))
            if outcome.results[-1].status == "diverged":
                outcome.failures.append(f"{run.title}: Diverged.")
        return outcome


class _Queue:
    """The runs that are left. One that another launcher has goes to the back, to be waited for."""

    def __init__(self, runs: Sequence[Run], force: bool) -> None:
        self.left, self.alone = deque((run, force, False) for run in runs), len(runs) == 1
        self.causes: dict[Path, str] = {}
        self.stopped = False

    def serve(self, do: Callable[[Run, bool], object]) -> None:
        while not self.stopped:
            try:
                run, force, waited_for = self.left.popleft()
            except IndexError:
                return
            try:
                if is_busy(run.folder):
                    raise Busy(run.folder)
                do(run, force)
            except Busy:
                self.left.append((run, False, True))
                if waited_for:
                    time.sleep(POLL_SECONDS)
                else:
                    notice(f"{run.title}: another process has it.")
            except Exception as error:
                if self.alone:
                    raise
                if not self.stopped:
                    self.causes[run.folder] = cause(error)
                    notice(f"{run.title} failed. {self.causes[run.folder]}")


def sweep(runs: Sequence[Run], devices: Sequence[torch.device], force: bool = False) -> Outcome:
    queue = _Queue(runs, force)
    devices = devices[: max(1, sum(force or not run.finished for run in runs))]
    if len(devices) == 1:
        queue.serve(lambda run, force: carry_out(run, devices[0], force))
        return Outcome.of(runs, queue.causes)

    threads = max(1, cores() // len(devices))
    children = [
        Child(f"cpu {n + 1}" if device.type == "cpu" else str(device), threads)
        for n, device in enumerate(devices)
    ]

    def serve(child: Child, device: torch.device) -> None:
        def do(run: Run, force: bool) -> None:
            if run.finished and not force:
                run.execute(device)  # which only says so
            else:
                child(Job(config=run.config, folder=run.folder, device=str(device), force=force))

        queue.serve(do)

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            list(pool.map(serve, children, devices))
        finally:
            queue.stopped = True
            for child in children:
                child.stop()
    return Outcome.of(runs, queue.causes)


def sweep_on(cluster: Cluster, runs: Sequence[Run], out: Path, force: bool = False) -> Outcome:
    for run in runs:
        if force and run.folder.exists():  # now, since a requeued job must not start afresh
            with exclusive(run.folder):
                run.clear()
    left = [run for run in runs if not run.finished]
    device = "cuda" if cluster.gpus else "cpu"
    jobs = [Job(config=run.config, folder=run.folder.resolve(), device=device) for run in left]
    endings = cluster.run(jobs, out / LOGS) if jobs else []
    return Outcome.of(
        runs, {run.folder: why for run, why in zip(left, endings, strict=True) if why}
    )
