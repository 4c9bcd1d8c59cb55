"""Child processes that answer requests, a line of JSON each way, and never outlive their parent.

Shards, runs on several devices and Kubric all go through `Worker`.
"""

import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from seqsym import plugins
from seqsym.console import notice
from seqsym.errors import SeqsymError, cause


class Died(SeqsymError):
    """A worker ended without an answer."""


def cores() -> int:
    """The cores that this process may use, which under a scheduler are not all the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """Its program must end when its standard input closes, as that does however we end."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Callable[[str], object],
        env: Mapping[str, str],
        cwd: Path | None = None,
    ) -> None:
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env=env,
            start_new_session=True,  # Ctrl-C is the parent's to pass on
        )
        self.kill = weakref.finalize(self, _kill, process, os.getpid())
        self._answers: SimpleQueue[str] = SimpleQueue()
        _relay(process.stdout, self._answers.put, partial(self._answers.put, ""))
        self._logging = _relay(process.stderr, log, lambda: None)

    def send(self, request: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):  # `receive` will tell that it has died
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, seconds: float | None = None) -> Any:
        try:
            return json.loads(self._answers.get(timeout=seconds))
        except Empty:
            raise TimeoutError from None
        except ValueError:
            self.dismiss()
            self._logging.join(5)
            self.kill()
            status = self._process.returncode
            raise Died(f"Its process ended with status {status}, perhaps out of memory.") from None

    def dismiss(self) -> None:
        """Ask it to end. A run first saves its checkpoint."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()


def _relay(stream: Any, take: Callable[[str], object], end: Callable[[], None]) -> threading.Thread:
    def relay() -> None:
        with stream:
            for line in stream:
                take(line.decode(errors="replace").rstrip())
        end()

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    return thread


def _kill(process: Any, owner: int) -> None:
    if os.getpid() == owner:  # a fork must leave its parent's worker alone
        process.kill()
        process.wait()
        with suppress(OSError):
            process.stdin.close()


class PythonWorker(Worker):
    """Calls one function of ours, as `function(item, advance)`, on one item after another."""

    def __init__(self, function: Callable[..., object], threads: int, label: str) -> None:
        env = {"OMP_NUM_THREADS": str(threads), **os.environ, "PYTHONUTF8": "1"}
        command = [sys.executable, "-P", "-m", __name__]
        super().__init__(command, lambda line: notice(f"{label}{line}"), env)
        self.send([sys.path, plugins.loaded_files(), _packed(function)])

    def __call__(self, item: object, advance: Callable[[int], object] = int) -> None:
        self.send(_packed(item))
        while isinstance(answer := self.receive(), int):
            advance(answer)
        if answer:
            raise _unpacked(answer, {})


class Pool:
    """Workers that are all dismissed when one of the loops that serve them fails, or on Ctrl-C."""

    def __init__(self) -> None:
        self._workers = weakref.WeakSet[PythonWorker]()
        self.stopped = False

    def start(self, function: Callable[..., object], threads: int, label: str = "") -> PythonWorker:
        self._workers.add(worker := PythonWorker(function, threads, label))
        if self.stopped:
            worker.dismiss()
        return worker

    def serve(self, loops: Sequence[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(len(loops)) as threads:
            try:
                for loop in as_completed([threads.submit(loop) for loop in loops]):
                    loop.result()
            finally:
                self.stopped = True
                for worker in list(self._workers):
                    worker.dismiss()


def _packed(value: object) -> str:
    return base64.b64encode(pickle.dumps(value)).decode()


def _unpacked(text: str, files: Mapping[str, str]) -> Any:
    return plugins.unpickle(base64.b64decode(text), files)  # only from our own parent or child


class _Forgiving:
    """Output that may have lost its reader. That must not keep a run from saving itself."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(2, text.encode(errors="replace"))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(sys.__stderr__, name)


def _main(requests: IO[bytes], answers: IO[str]) -> None:
    os.dup2(2, 1)  # what the function prints is no answer
    sys.stdout = sys.stderr = _Forgiving()
    lines: SimpleQueue[str] = SimpleQueue()
    _relay(requests, lines.put, partial(os.kill, os.getpid(), signal.SIGTERM))

    def answer(value: int | str | None) -> None:
        with suppress(OSError):
            print(json.dumps(value), file=answers, flush=True)

    sys.path[:], files, packed = json.loads(lines.get())
    while True:
        item = json.loads(lines.get())
        try:
            if packed:
                function, packed = _unpacked(packed, files), None
            function(_unpacked(item, files), answer)
        except Exception as error:
            known = isinstance(error, SeqsymError | OSError)
            answer(_packed(error if known else SeqsymError(cause(error))))
        else:
            answer(None)


if __name__ == "__main__":
    _main(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w"))
