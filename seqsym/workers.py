"""Workers are child processes that answer requests, and that never outlive their parent.

A request and an answer are each a line of JSON. Writing shards, running on several devices and
rendering with Kubric all go through `Worker`. A pool such as loky's would not do: its workers
outlive a parent that is killed, and it cannot start Kubric's own Python.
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
    """Return how many cores this process may use, which a scheduler may hold below the total."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """One child process, to which we send requests and from which we get answers.

    Its program must end when its standard input closes. That happens however the parent ends, so no
    worker is left behind.
    """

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
            # Ctrl-C then reaches only the parent, which dismisses its workers.
            start_new_session=True,
        )
        self.kill = weakref.finalize(self, _kill, process, os.getpid())
        self._answers: SimpleQueue[str] = SimpleQueue()
        _relay(process.stdout, self._answers.put, partial(self._answers.put, ""))
        self._logging = _relay(process.stderr, log, lambda: None)

    def send(self, request: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):  # If the worker has died, `receive` will report it.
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
        """Ask the worker to end. If it is training, it first saves a checkpoint."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()


def _relay(stream: Any, take: Callable[[str], object], end: Callable[[], None]) -> threading.Thread:
    """Start a thread that hands each line of a stream to `take`, and then calls `end`."""

    def relay() -> None:
        with stream:
            for line in stream:
                take(line.decode(errors="replace").rstrip())
        end()

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    return thread


def _kill(process: Any, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the parent must not kill the parent's worker.
        process.kill()
        process.wait()
        with suppress(OSError):
            process.stdin.close()


class PythonWorker(Worker):
    """Calls `function(item, advance)` on one item after another.

    The function reports progress by calling `advance` with a number, which is sent to the parent.
    """

    def __init__(self, function: Callable[..., object], threads: int, label: str) -> None:
        env = {"OMP_NUM_THREADS": str(threads), **os.environ, "PYTHONUTF8": "1"}
        command = [sys.executable, "-P", "-m", __name__]
        super().__init__(command, lambda line: notice(f"{label}{line}"), env)
        self.send([sys.path, plugins.loaded_files(), _packed(function)])

    def begin(self, item: object) -> None:
        """Set the worker to work on an item, and do not wait for it."""
        self.send(_packed(item))

    def __call__(self, item: object, advance: Callable[[int], object] = int) -> None:
        self.begin(item)
        while isinstance(answer := self.receive(), int):
            advance(answer)
        if answer:
            raise _unpacked(answer, {})


class Pool:
    """A pool dismisses all its workers on Ctrl-C, or when one of the loops that feed them fails."""

    def __init__(self) -> None:
        self._workers = weakref.WeakSet[PythonWorker]()
        self.stopped = False

    def start(self, function: Callable[..., object], threads: int, label: str = "") -> PythonWorker:
        self._workers.add(worker := PythonWorker(function, threads, label))
        if self.stopped:
            worker.dismiss()
        return worker

    def serve(self, loops: Sequence[Callable[[], None]]) -> None:
        """Run each loop in a thread of its own, and wait until all end or one fails."""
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
    # Unpickling is safe here, because the text comes only from our own parent or child.
    return plugins.unpickle(base64.b64decode(text), files)


class _Forgiving:
    """Stands in for a worker's standard error, and ignores a failure to write.

    If the parent has died, nothing reads that stream, and a run must still save its checkpoint.
    """

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(2, text.encode(errors="replace"))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(sys.__stderr__, name)


def _main(requests: IO[bytes], answers: IO[str]) -> None:
    # What the function prints goes to standard error, so it is not taken for an answer.
    os.dup2(2, 1)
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
