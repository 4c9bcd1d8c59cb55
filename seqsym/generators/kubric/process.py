"""One worker process, and the lines that go to and from it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import weakref
from ctypes.util import find_library
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from seqsym.errors import SeqsymError
from seqsym.sources.kubric import OWN_PYTHON, PINS

START_SECONDS = 600.0
LIBRARIES = {
    "GL": "libgl1",
    "SM": "libsm6",
    "ICE": "libice6",
    "X11": "libx11-6",
    "Xext": "libxext6",
    "Xfixes": "libxfixes3",
    "Xi": "libxi6",
    "Xrender": "libxrender1",
    "xkbcommon": "libxkbcommon0",
}
"""What Blender links to even with no screen, and the Debian package of each."""


class Died(Exception):
    """The worker ended without an answer."""


class Worker:
    def __init__(self, python: Path, device: str, threads: int) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-E", "-m", "worker", device, str(threads)],  # -E: not our PYTHONPATH
            cwd=Path(__file__).parent,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # so that Ctrl-C is never taken for a model's crash
        )
        self.stop = weakref.finalize(self, _stop, self._process, self._log, os.getpid())
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        relayed = (self._process.stdout, self._lines)
        threading.Thread(target=_relay, args=relayed, daemon=True).start()
        try:
            self.hello = self.receive(START_SECONDS)
        except (Died, TimeoutError):
            self._log.seek(0)
            raise _cannot_start(python, self._log.read().decode(errors="replace")) from None

    def send(self, request: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        self._log.truncate(0)
        with contextlib.suppress(OSError):  # `receive` will tell that it has died
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, seconds: float) -> dict[str, Any]:
        try:
            return json.loads(self._lines.get(timeout=seconds))
        except Empty:
            raise TimeoutError from None
        except ValueError:
            raise Died from None


def _relay(stream: IO[bytes], lines: "SimpleQueue[bytes]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(b"")


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a fork must leave its parent's worker alone
        process.kill()
        process.wait()
        log.close()
        with contextlib.suppress(OSError):
            assert process.stdin is not None
            process.stdin.close()


def _cannot_start(python: Path, log: str) -> SeqsymError:
    unloaded = re.search(r"lib([\w+-]+)\.so[.\d]*: cannot open shared object", log)
    if unloaded and sys.platform == "linux":
        # The loader names only the first, so look for the rest too.
        names = sorted({unloaded[1], *(name for name in LIBRARIES if not find_library(name))})
        packages = " ".join(LIBRARIES.get(name, f"lib{name.lower()}") for name in names)
        return SeqsymError(
            f"Blender needs system libraries that are missing: lib{', lib'.join(names)}. "
            f"On Debian or Ubuntu: sudo apt-get install {packages}"
        )
    errors = re.findall(r"^\w*Error: (.*)", log, re.MULTILINE)
    cause = (errors or log.strip().splitlines() or ["it gave no answer"])[-1]
    cure = (
        f"Install there the packages in {PINS} with --no-deps, or unset {OWN_PYTHON}."
        if os.environ.get(OWN_PYTHON)
        else f"Delete {python.parents[1]}, and run `seqsym fetch kubric`."
    )
    return SeqsymError(f"Kubric does not start in {python}: {cause}. {cure}")
