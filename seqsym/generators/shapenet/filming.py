"""A worker renders the models, and is replaced when it hangs, crashes or has rendered many."""

import base64
import math
import os
import re
import sys
import tempfile
import threading
from collections import deque
from ctypes.util import find_library
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.generators.shapenet.environment import OWN_PYTHON, PINS, kubric_python
from seqsym.generators.shapenet.mesh_layouts import BrokenModel, Model, mesh_file
from seqsym.generators.shapenet.meshes import write_sample
from seqsym.generators.shapenet.recipe import Render
from seqsym.sources.source import SAMPLE, Pixels
from seqsym.workers import Died, Worker

TIMEOUT = "SEQSYM_KUBRIC_TIMEOUT"
DEFAULT_TIMEOUT = 300
DARK = 8
"""A frame with no level above this is blank."""
START_SECONDS = 600.0
MODELS_PER_WORKER = 500
"""A Blender process slows down with every model that it loads, so it is replaced after this many.

One that had rendered 5,000 small sequences took three times as long as a new one.
"""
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
"""Blender needs these libraries even with no screen. Each is listed with its Debian package."""


class Blank(BrokenModel):
    """Nothing of a model shows in some frame."""


def renderer(device: str) -> "Renderer":
    """Return this process's renderer, which all splits share."""
    return _renderer(kubric_python(), device, os.getpid())


@cache
def _renderer(python: Path, device: str, _process: int) -> "Renderer":
    return Renderer(python, device)


class Renderer:
    def __init__(self, python: Path, device: str) -> None:
        self.python, self.device = python, device
        self._worker: _Blender | None = None
        self._lock = threading.Lock()

    def describe(self) -> dict[str, str]:
        hello = self._started().hello
        return {"kubric": hello["kubric"], "blender": hello["blender"], "device": self.device}

    def film(
        self, model: Model, poses: NDArray[np.float64], render: Render
    ) -> tuple[Pixels, list[str]]:
        """Return a frame for each quaternion, and a list of the files that the model lacks.

        Raise `BrokenModel` if the model cannot be rendered.
        """
        with self._lock, tempfile.TemporaryDirectory(prefix="seqsym-") as scratch:
            file = (
                write_sample(model.id, Path(scratch))
                if model.path == SAMPLE
                else mesh_file(model, Path(scratch))
            )
            request = {
                "file": str(file),
                "poses": poses.tolist(),
                "scratch": scratch,
                "size": render.size,
                "samples": render.samples,
            }
            # A crash may not be the model's fault, as when memory runs out, so it gets a second
            # try.
            answers = self._ask(request) or self._ask(request)
        if answers is None:
            raise BrokenModel("Blender crashed on it twice")
        *shots, last = answers
        if "error" in last:
            reason = last["error"].replace(f"{file.parent}{os.sep}", "").replace(scratch, "")
            raise BrokenModel(reason)
        pixels = np.frombuffer(b"".join(base64.b64decode(s["frame"]) for s in shots), np.uint8)
        frames = pixels.reshape(len(poses), render.size, render.size, 3)
        if frames.max(axis=(1, 2, 3)).min() <= DARK:
            raise Blank("it renders blank")
        return frames, last["flaws"]

    def _ask(self, request: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Return all the answers to a request, or None if the worker died."""
        seconds, worker = _timeout(), self._started()
        # The worker is taken back only once it has answered in full, since a half-read answer would
        # spoil the next request.
        self._worker = None
        try:
            worker.send(request)
            answers = [worker.receive(seconds)]
            while "frame" in answers[-1]:
                answers.append(worker.receive(seconds))
            worker.models += 1
            self._worker = worker if worker.models < MODELS_PER_WORKER else None
        except Died:
            return None
        except TimeoutError:
            raise BrokenModel(f"Blender hung on it for {seconds:g} s") from None
        finally:
            if self._worker is None:
                worker.kill()
        return answers

    def _started(self) -> "_Blender":
        _timeout()  # A bad value is refused before Blender takes its time to start.
        # Blender gets as many threads as torch has, which is all the cores in a single process, and
        # one in each of several workers.
        worker = self._worker or _Blender(self.python, self.device, torch.get_num_threads())
        if self.device != "cpu" and not worker.hello["gpus"]:
            raise SeqsymError(
                f"Cycles finds no {self.device} device here. Set render.device to cpu or another."
            )
        self._worker = worker
        return worker


class _Blender(Worker):
    def __init__(self, python: Path, device: str, threads: int) -> None:
        self.models = 0
        log = deque[str](maxlen=200)
        super().__init__(
            # The flag -E keeps Kubric's Python from reading our PYTHONPATH.
            [python, "-E", "-m", "worker", device, str(threads)],
            log.append,
            os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            cwd=Path(__file__).parent,
        )
        try:
            self.hello = self.receive(START_SECONDS)
        except (Died, TimeoutError):
            raise _cannot_start(python, "\n".join(log)) from None


def _timeout() -> float:
    text = os.environ.get(TIMEOUT) or str(DEFAULT_TIMEOUT)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise SeqsymError(f"{TIMEOUT} must be a number of seconds, not '{text}'.")
    return seconds


def _cannot_start(python: Path, log: str) -> SeqsymError:
    unloaded = re.search(r"lib([\w+-]+)\.so[.\d]*: cannot open shared object", log)
    if unloaded and sys.platform == "linux":
        # The loader names only the first missing library, so we look for the others too.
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
