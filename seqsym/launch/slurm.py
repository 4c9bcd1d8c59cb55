"""Sends runs, or a dataset's shards, to Slurm as one job array through submitit."""

import pickle
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from seqsym import plugins
from seqsym.bench.config import Paths
from seqsym.console import notice, progress
from seqsym.errors import SeqsymError, cause
from seqsym.files import Busy, write_file
from seqsym.generators.catalog import load_data
from seqsym.generators.data import Data, Locations
from seqsym.generators.recipe import Recipe
from seqsym.shards.job import Job, Share, check_free, check_space
from seqsym.shards.manifest import Manifest
from seqsym.shards.read import read_manifest
from seqsym.shards.write import write_dataset
from seqsym.sources.download import without_downloads

LOGS = ".slurm"
POLL_SECONDS = (1.0, 30.0)
"""The first and the longest wait between two looks at the queue."""
REQUEUES = 100
FILE_SECONDS = 60.0
"""NFS may take this long to show a file that another machine has written."""


@dataclass(frozen=True)
class Cluster:
    partition: str
    minutes: int
    gpus: int
    cpus: int
    memory: int | None = None
    """In GB, for each job."""
    account: str | None = None
    options: Sequence[str] = ()
    """Each option of sbatch is written as NAME=VALUE or as NAME."""

    def _sbatch_options(self) -> dict[str, str | bool]:
        found: dict[str, str | bool] = {}
        for option in self.options:
            if not (match := re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=(.+))?", option)):
                raise SeqsymError(
                    f"--slurm-option takes NAME=VALUE, as in qos=long, not '{option}'."
                )
            # An option is spelt as submitit spells it, so that it takes the place of submitit's.
            found[match[1].replace("-", "_")] = match[2] or True
        return found

    def check(self) -> None:
        """Check that jobs can be sent, before any source is fetched for nothing."""
        self._sbatch_options()
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise SeqsymError("--slurm needs submitit. Run `pip install submitit`.") from None
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise SeqsymError("There is no sbatch here. Use --slurm on a cluster's login node.")

    def run(self, work: Sequence[Callable[[], object]], logs: Path) -> list[str | None]:
        """Make each call as a job, wait, and give the cause of each one's failure, if any.

        Any call may be started again, and must then go on from where it was.
        """
        jobs = self._submit(work, logs.resolve())
        array = jobs[0].job_id.partition("_")[0]
        notice(
            f"Sent {len(jobs)} job(s) to {self.partition} as array {array}, with logs in {logs}. "
            f"Ctrl-C stops only this wait, and `scancel {array}` stops the jobs."
        )
        endings = [_ending(logs, job.job_id) for job in jobs]
        wait, ended = POLL_SECONDS[0], 0
        with progress("On Slurm", len(jobs)) as bar:
            # submitit's own polling is not used, since it needs accounting that some clusters lack.
            while ended < len(jobs) and _queued(array):
                time.sleep(wait)
                wait, now = min(1.2 * wait, POLL_SECONDS[1]), sum(map(Path.exists, endings))
                bar.advance(now - ended)
                ended = now
        await_files(endings)
        return [
            (ending.read_text(encoding="utf-8") or None)
            if ending.exists()
            else f"Job {job.job_id} was cancelled or killed; see {job.paths.stderr}."
            for job, ending in zip(jobs, endings, strict=True)
        ]

    def _submit(self, work: Sequence[Callable[[], object]], logs: Path) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
        options = self._sbatch_options()
        names_gpus = any(name == "gres" or name.startswith("gpus") for name in options)
        wishes = {
            "account": self.account,
            "gres": f"gpu:{self.gpus}" if self.gpus and not names_gpus else None,
            "mem": f"{self.memory}G" if self.memory else None,
        }
        executor.update_parameters(
            job_name="seqsym",
            partition=self.partition,
            time=self.minutes,
            cpus_per_task=self.cpus,
            # From Slurm 22.05 to 23.11, srun does not inherit this from sbatch, and takes one core.
            srun_args=[f"--cpus-per-task={options.get('cpus_per_task', self.cpus)}"],
            signal_delay_s=min(90, self.minutes * 20),
            additional_parameters={"requeue": True} | options,
            **{key: value for key, value in wishes.items() if value},
        )
        try:
            return executor.submit_array(
                [_Task(pickle.dumps(one), plugins.loaded_files(), logs) for one in work]
            )
        except submitit.core.utils.FailedJobError as error:
            said = [line for line in str(error).splitlines() if "sbatch: " in line]
            raise SeqsymError(f"Slurm refused the jobs. {' '.join(said) or error}") from None


@dataclass(frozen=True)
class _Task:
    """What a compute node runs. It leaves a file at its end, empty if all went well."""

    work: bytes
    """The work is unpickled only inside the task, since that opens its run, which may fail."""
    files: dict[str, str]
    logs: Path

    def __call__(self) -> None:
        import submitit

        ending = _ending(self.logs, submitit.JobEnvironment().job_id)
        try:
            while not self._attempt():
                time.sleep(POLL_SECONDS[1])
        except Exception as error:
            write_file(ending, cause(error))
            raise
        write_file(ending, "")

    def _attempt(self) -> bool:
        try:
            plugins.unpickle(self.work, self.files)()
        except Busy:
            return False
        return True

    def checkpoint(self) -> Any:
        """submitit calls this when time runs out, and requeues what it returns."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def await_files(paths: Sequence[Path]) -> None:
    """Wait for these files. Over NFS, they can appear well after their job has left the queue."""

    def shows(path: Path) -> bool:  # Listing a folder makes NFS look at it afresh.
        return path.parent.is_dir() and path in path.parent.iterdir()

    deadline = time.monotonic() + FILE_SECONDS
    while not all(map(shows, paths)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS[0])


def _ending(logs: Path, job_id: str) -> Path:
    return logs / f"{job_id}.end"


def _queued(array: str) -> bool:
    listed = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
    if listed.returncode:  # A controller that does not answer has not lost the jobs.
        return "Invalid job id" not in listed.stderr
    return bool(listed.stdout.strip())


def _write_share(
    recipe: Recipe, job: Job, paths: Paths, folder: Path, workers: int | None, share: Share
) -> None:
    """Write a compute node's share. It is sent the sources' paths, and not their content."""
    with without_downloads():
        data = load_data(recipe, Locations(paths.source, paths.backgrounds))
        if (data.sources, data.renderer()) != (job.sources, job.renderer):
            raise SeqsymError("This node has other sources or another renderer than the first.")
        write_dataset(data, job, folder, workers, share)


def write_on(
    cluster: Cluster,
    jobs: int,
    locations: Locations,
    data: Data,
    job: Job,
    folder: Path,
    workers: int | None = None,
) -> Manifest:
    """Send the shards out as at most `jobs` parts, and wait for the manifest."""
    check_free(folder, job)
    check_space(folder, data, job, job.shards())
    count, paths = min(jobs, len(job.shards())), Paths.of(locations, None)
    shares = [Share(number, count) for number in range(1, count + 1)]
    work = [
        partial(_write_share, data.recipe, job, paths, folder.resolve(), workers, one)
        for one in shares
    ]
    endings = zip(shares, cluster.run(work, folder.absolute().parent / LOGS), strict=True)
    if failures := [f"Part {share}: {why}" for share, why in endings if why]:
        heading = "Not every part succeeded. The same command again writes only what is missing."
        raise SeqsymError("\n".join([heading, *failures]))
    await_files([folder / Manifest.FILE])
    return read_manifest(folder)
