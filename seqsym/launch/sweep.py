"""Takes many runs through, here or on a cluster. No run is stopped by another's failure."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from seqsym import ranks
from seqsym.bench.execute import execute, has_work
from seqsym.bench.machine import choose_device
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES, Run
from seqsym.console import notice
from seqsym.errors import cause
from seqsym.files import Busy, exclusive, is_busy
from seqsym.launch.slurm import LOGS, Cluster, await_files
from seqsym.launch.team import with_followers
from seqsym.report.films import draw_films
from seqsym.workers import Pool, cores

POLL_SECONDS = 1.0
Causes = dict[Path, str]
"""The cause of each run's failure is kept under the run's folder."""


def complete(run: Run, device: torch.device, force: bool = False) -> Result:
    """Take a run from wherever it has got to, through to its result and its pictures."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    result = execute(run, device, force)
    predicts = "prediction_error" in result.metrics.get("test", {})
    if predicts and not (run.folder / FIGURES / "predictions.png").exists():
        draw_films(run.trained(device), run.data, result)
    return result


def _complete_there(device: str, force: bool, run: Run, _advance: object = None) -> None:
    complete(run, choose_device(device), force)


def _complete_as_job(kind: str, devices: int, run: Run) -> None:
    with with_followers(kind, devices) as device:
        complete(run, device)


def outcome(runs: Sequence[Run], causes: Causes) -> tuple[list[Result], list[str]]:
    """Return the results, and a line for each run that diverged or did not end."""
    ended = [run for run in runs if run.finished and run.folder not in causes]
    results = [Result.read(run.folder) for run in ended]
    failures = [f"{r.title}: {causes.get(r.folder, 'Unfinished.')}" for r in runs if r not in ended]
    return results, failures + [f"{r.title}: Diverged." for r in results if r.status == "diverged"]


class _Queue:
    """The runs that are left. One that another launcher has goes to the back, to be waited for."""

    def __init__(self, runs: Sequence[Run], force: bool) -> None:
        self.left, self.alone = deque((run, force, False) for run in runs), len(runs) == 1
        self.causes: Causes = {}
        self.pool = Pool()

    def serve(self, do: Callable[[Run, bool], object]) -> None:
        while not self.pool.stopped:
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
                if not self.pool.stopped:
                    self.causes[run.folder] = cause(error)
                    notice(f"{run.title} failed. {self.causes[run.folder]}")


def sweep(runs: Sequence[Run], devices: Sequence[torch.device], force: bool = False) -> Causes:
    queue = _Queue(runs, force)
    devices = devices[: max(1, sum(force or has_work(run) for run in runs))]
    # A run that fails on a GPU can leave it unreliable, so there the next one gets a new process.
    is_safe = devices[0].type != "cuda" or len(runs) == 1
    # So does each run beside a user's code that is not its own, which may have patched torch.
    is_safe &= len({(run.config.code, run.config.network) for run in runs}) == 1
    if len(devices) == 1 and (is_safe or ranks.count() > 1):
        queue.serve(lambda run, force: complete(run, devices[0], force))
        return queue.causes

    threads = max(1, cores() // len(devices))

    def in_worker(device: torch.device, label: str, run: Run, force: bool) -> None:
        """Give each run a process of its own, so that none can harm another."""
        if not (force or has_work(run)):
            execute(run, device)  # This only says that the run is done.
            return
        worker = queue.pool.start(partial(_complete_there, str(device), force), threads, label)
        try:
            worker(run)
        finally:
            worker.kill()

    labels = (f"[cpu {n + 1}] " if d.type == "cpu" else f"[{d}] " for n, d in enumerate(devices))
    queue.pool.serve(
        [
            partial(queue.serve, partial(in_worker, *one))
            for one in zip(devices, labels, strict=True)
        ]
    )
    return queue.causes


def sweep_on(cluster: Cluster, runs: Sequence[Run], out: Path, force: bool = False) -> Causes:
    for run in runs:
        # A run is cleared here and not by its job, since a requeued job must not start afresh.
        if force and run.folder.exists():
            with exclusive(run.folder):
                run.clear()
    left = list(filter(has_work, runs))
    device = "cuda" if cluster.gpus else "cpu"
    work = [partial(_complete_as_job, device, cluster.gpus, run) for run in left]
    endings = cluster.run(work, out / LOGS) if work else []
    await_files(
        [run.folder / Result.FILE for run, why in zip(left, endings, strict=True) if not why]
    )
    return {run.folder: why for run, why in zip(left, endings, strict=True) if why}
