"""Trains each run on several devices at once: under torchrun, or with processes of our own."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seqsym import ranks
from seqsym.bench.config import Paths
from seqsym.bench.machine import choose_device
from seqsym.bench.run import Named, open_run
from seqsym.bench.train import STOP_SIGNALS, Diverged, train
from seqsym.errors import SeqsymError
from seqsym.scores.model import seeded
from seqsym.workers import PythonWorker, cores


def torchrun_device(name: str | None) -> torch.device | None:
    """Return this process's own device if torchrun has started several processes, or else None."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        return None
    if name not in (None, "cpu", "cuda"):
        raise SeqsymError(
            f"Under torchrun each process takes its own device, so --device cannot be {name}. "
            "Give cpu or cuda, and pick the GPUs with CUDA_VISIBLE_DEVICES."
        )
    return _device_of(choose_device(name).type, int(os.environ["LOCAL_RANK"]))


@contextmanager
def under_torchrun(device: torch.device | None) -> Iterator[bool]:
    """Give True in the process that leads. The others get False, once their work is done."""
    if device is None:
        yield True
        return
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with ranks.joined("env://", rank, count, device, for_good=True):
        if ranks.rank():
            _follow(device)
            yield False
        else:
            with _leading():
                yield True


@contextmanager
def with_followers(kind: str, count: int) -> Iterator[torch.device]:
    """Lead `count` processes in all, which this one starts, and give the leader's device."""
    device = _device_of(kind, 0) if count > 1 else choose_device(kind)
    if count <= 1:
        yield device
        return
    # A device that is lacking is reported before anything waits for it.
    _device_of(kind, count - 1)
    with tempfile.TemporaryDirectory() as folder:
        address, threads = Path(folder, "meeting").as_uri(), max(1, cores() // count)
        work = partial(_join_and_follow, address, kind, count)
        followers = [PythonWorker(work, threads, f"[rank {n}] ") for n in range(1, count)]
        try:
            for rank, follower in enumerate(followers, start=1):
                follower.begin(rank)
            with ranks.joined(address, 0, count, device), _leading():
                yield device
        finally:
            for follower in followers:
                follower.kill()


def _device_of(kind: str, number: int) -> torch.device:
    return choose_device(f"cuda:{number}" if kind == "cuda" else kind)


@contextmanager
def _leading() -> Iterator[None]:
    """Dismiss the followers at the end, unless an exit has left them in the middle of a step."""
    try:
        yield
    except Exception:
        ranks.order(None)
        raise
    ranks.order(None)


def _join_and_follow(address: str, kind: str, count: int, rank: int, _advance: Any) -> None:
    with ranks.joined(address, rank, count, device := _device_of(kind, rank)):
        _follow(device)


def _follow(device: torch.device) -> None:
    """Take part in training each run that the leader names. The leader decides when to stop."""
    with ExitStack() as afterwards:
        for number in (number for number in signal.Signals if number.name in STOP_SIGNALS):
            afterwards.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        while (order := ranks.order()) is not None:
            config, folder = order
            run = open_run(folder, Paths(), Named(), config)
            with seeded(config.seed), suppress(Diverged):
                train(run.untrained(device), config, run.data, folder)
