"""What several test files use."""

import json
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from seqsym.bench import train

TINY_COUNTS = {"test": 8, "val": 8, "long": 4, "train": 16, "blocks": 8}
TINY_COUNTS |= {"probe-train": 20, "probe-test": 10}
TINY_SCORING = " ".join(f"--set counts.{split}={count}" for split, count in TINY_COUNTS.items())
TINY_RUN = f"--tier quick --device cpu --set batch_size=4 {TINY_SCORING}"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def idx_bytes(array):
    return struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def contents(folder):
    """Every visible file in a folder, by name."""
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def only_run(folder="runs"):
    (config,) = Path(folder).glob("*/config.json")
    return config.parent


def start(command):
    """`seqsym COMMAND` as a process of its own, in a process group of its own."""
    words = [sys.executable, "-m", "seqsym", *command.split()]
    pipe = subprocess.PIPE
    return subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, start_new_session=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextmanager
def crashing_at(last):
    """Training in this block saves a checkpoint at every step, and must crash at step `last`."""
    step = train.Stepper.__call__

    def crashing(self, frames, number):
        if number == last:
            raise MemoryError
        return step(self, frames, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "CHECKPOINT_SECONDS", 0)
        patch.setattr(train, "CHECKPOINT_PATIENCE", 0)
        patch.setattr(train.Stepper, "__call__", crashing)
        with pytest.raises(MemoryError):
            yield


def outcome(folder):
    """All of a run that does not depend on the clock."""
    run = only_run(folder)
    log = [
        json.loads(line) | {"seconds": 0} for line in (run / "log.jsonl").read_text().splitlines()
    ]
    return (
        read_json(run / "result.json")["metrics"],
        (run / "weights.safetensors").read_bytes(),
        log,
    )
