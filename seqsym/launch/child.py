"""A run in a process of its own, which cannot harm the others and never outlives its parent."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import Busy
from seqsym.launch.job import Job, cause

BUSY = 75
"""The exit status when another process has the run."""


class Child:
    """Does one job after another, each in a new process."""

    def __init__(self, label: str, threads: int) -> None:
        self.label, self.threads = label, threads
        self._process: subprocess.Popen[str] | None = None
        self._stopped = False

    def __call__(self, job: Job) -> None:
        with TemporaryDirectory() as scratch:
            failure = Path(scratch) / "failure"
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, failure],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env={"OMP_NUM_THREADS": str(self.threads), **os.environ, "PYTHONUTF8": "1"},
                start_new_session=True,  # Ctrl-C is the parent's to pass on
            )
            assert process.stdin is not None
            assert process.stdout is not None
            with process:
                with suppress(BrokenPipeError, ValueError):
                    print(job.model_dump_json(), file=process.stdin, flush=True)
                if self._stopped:
                    self.stop()
                for line in process.stdout:
                    notice(f"[{self.label}] {line.rstrip()}")
                status = process.wait()
            if status == BUSY:
                raise Busy(job.folder)
            if failure.exists():
                raise SeqsymError(failure.read_text(encoding="utf-8"))
            if status:
                raise SeqsymError(f"Its process ended with status {status}, perhaps out of memory.")

    def stop(self) -> None:
        """The run saves a checkpoint and ends."""
        self._stopped = True
        if self._process and self._process.stdin:
            self._process.stdin.close()


class _Forgiving:
    """Output that may have lost its reader. That must not keep a run from saving itself."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(2, text.encode(errors="replace"))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(sys.__stderr__, name)


def _main(failure: Path) -> int:
    def end_with_parent() -> None:
        while os.read(0, 1):  # ends when the parent closes the pipe, or dies
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    job = Job.model_validate_json(sys.stdin.readline())
    sys.stdout = sys.stderr = _Forgiving()
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        job()
    except Busy:
        return BUSY
    except Exception as error:
        failure.write_text(cause(error), encoding="utf-8")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1])))
