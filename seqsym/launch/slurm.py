"""Work sent to Slurm as one job array, through submitit."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import Busy, write_whole
from seqsym.launch.job import cause

LOGS = ".slurm"
POLL_SECONDS = (1.0, 30.0)
"""The first and the longest wait between two looks at the queue."""
REQUEUES = 100


@dataclass(frozen=True)
class Cluster:
    partition: str
    minutes: int
    gpus: int
    cpus: int
    memory: int | None = None
    """In GB."""
    account: str | None = None

    def check(self) -> None:
        """Before any source is fetched for nothing."""
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise SeqsymError("--slurm needs submitit. Run `pip install submitit`.") from None
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise SeqsymError("There is no sbatch here. Use --slurm on a cluster's login node.")

    def run(self, work: Sequence[Callable[[], object]], logs: Path) -> list[str | None]:
        """Do each piece of work as a job, wait, and give the cause of each one's failure, if any.

        Any piece may be started again, and must then go on from where it was.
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
            # Not submitit's own polling, which needs the accounting that some clusters lack.
            while ended < len(jobs) and _queued(array):
                time.sleep(wait)
                wait, now = min(1.2 * wait, POLL_SECONDS[1]), sum(map(Path.exists, endings))
                bar.advance(now - ended)
                ended = now
        return [
            (ending.read_text(encoding="utf-8") or None)
            if ending.exists()
            else f"Job {job.job_id} was cancelled or killed; see {job.paths.stderr}."
            for job, ending in zip(jobs, endings, strict=True)
        ]

    def _submit(self, work: Sequence[Callable[[], object]], logs: Path) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
        wishes = {
            "account": self.account,
            "gres": f"gpu:{self.gpus}" if self.gpus else None,
            "mem": f"{self.memory}G" if self.memory else None,
        }
        executor.update_parameters(
            job_name="seqsym",
            partition=self.partition,
            time=self.minutes,
            cpus_per_task=self.cpus,
            signal_delay_s=min(90, self.minutes * 20),
            additional_parameters={"requeue": True},
            **{key: value for key, value in wishes.items() if value},
        )
        try:
            return executor.submit_array([_Task(piece, logs) for piece in work])
        except submitit.core.utils.FailedJobError as error:
            said = [line for line in str(error).splitlines() if "sbatch: " in line]
            raise SeqsymError(f"Slurm refused the jobs. {' '.join(said) or error}") from None


@dataclass(frozen=True)
class _Task:
    """What a compute node runs. It leaves a file at its end, empty if all went well."""

    work: Callable[[], object]
    logs: Path

    def __call__(self) -> None:
        import submitit

        ending = _ending(self.logs, submitit.JobEnvironment().job_id)
        try:
            while not self._attempt():
                time.sleep(POLL_SECONDS[1])
        except KeyboardInterrupt:  # pre-empted, and saved: Slurm will start it again
            sys.exit(1)
        except Exception as error:
            write_whole(ending, cause(error))
            raise
        write_whole(ending, "")

    def _attempt(self) -> bool:
        try:
            self.work()
        except Busy:
            return False
        return True

    def checkpoint(self) -> Any:
        """submitit calls this when time runs out, and requeues what it returns."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def _ending(logs: Path, job_id: str) -> Path:
    return logs / f"{job_id}.end"


def _queued(array: str) -> bool:
    listed = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
    if listed.returncode:  # a controller that does not answer has not lost the jobs
        return "Invalid job id" not in listed.stderr
    return bool(listed.stdout.strip())
