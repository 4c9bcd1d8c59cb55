"""These helpers serve several test files."""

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
from seqsym.bench.result import Result

TINY_COUNTS = {"test": 8, "val": 8, "long": 4, "train": 16, "blocks": 8}
TINY_COUNTS |= {"probe-train": 20, "probe-test": 10}
TINY_SCORING = " ".join(f"--set counts.{split}={count}" for split, count in TINY_COUNTS.items())
TINY_RUN = f"--tier quick --device cpu --set batch_size=4 {TINY_SCORING}"
TINY = {f"counts.{split}": count for split, count in TINY_COUNTS.items()}
OWN_METHOD = """
import random, numpy as np, seqsym, torch

class Base(seqsym.Method):
    def __init__(self, task):
        super().__init__(task)
        self.gain = torch.nn.Parameter(torch.rand(()))
        self.start()
    def start(self): pass
    def draw(self, x, steps): return self.gain * x[:, -1:].repeat(1, steps, 1, 1, 1)
    def predict(self, x, steps=1): return self.draw(x, steps)
    def loss(self, x): return (self.draw(x[:, :2], 1) - x[:, 2:]).square().sum()

class Mine(Base):
"""

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def tiny_bench(method="msp", steps=2):
    """Return a `bench` command that takes a second or so. Flags that follow it win over its own."""
    return f"bench --method {method} --steps {steps} {TINY_RUN}"


def own_method(*lines):
    """Write a user's method that scales the last frame, with these lines added. Return its name."""
    Path("my.py").write_text(OWN_METHOD + "".join(f"    {line}\n" for line in lines))
    return "my.py:Mine"


def result(error=5.0, identity="a", standard_data=True, sources=(), fingerprints=(), **changes):
    """Make a result by hand, whose equivariance error is twice its prediction `error`."""
    fields = {
        "protocol_version": 1,
        "dataset": "mnist",
        "method": "msp",
        "tier": "quick",
        "seed": 1,
        "standard": True,
        "reasons": [],
        "metrics": {"test": {"prediction_error": [error, 99], "equivariance_error": [2 * error]}},
        "baselines": {"black": {"test": {"prediction_error": [1.0]}}},
        "data": {
            "identity": identity,
            "standard": standard_data,
            "sources": dict(sources),
            "fingerprints": dict(fingerprints),
        },
        "settings": {"lr": 1},
        "steps": 10,
        "training_sequences": 320,
        "parameters": 1_500_000,
        "training_seconds": 120,
        "hardware": "",
        "precision": "float32",
        "versions": {},
        "commit": None,
        "weights_sha256": None,
    }
    return Result(**fields | changes)


def idx_bytes(array):
    return struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def contents(folder):
    """Return every visible file in a folder, by name."""
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def only_run(folder="runs"):
    (config,) = Path(folder).glob("*/config.json")
    return config.parent


def start(command):
    """Start `seqsym COMMAND` as a process of its own, in a process group of its own."""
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

    def crashing(self, frames, number, *more):
        if number == last:
            raise MemoryError
        return step(self, frames, number, *more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "CHECKPOINT_SECONDS", 0)
        patch.setattr(train, "CHECKPOINT_PATIENCE", 0)
        patch.setattr(train.Stepper, "__call__", crashing)
        with pytest.raises(MemoryError):
            yield


def outcome(folder):
    """Return all of a run that does not depend on the clock."""
    run = only_run(folder)
    log = [
        json.loads(line) | {"seconds": 0} for line in (run / "log.jsonl").read_text().splitlines()
    ]
    return (
        read_json(run / "result.json")["metrics"],
        (run / "weights.safetensors").read_bytes(),
        log,
    )
