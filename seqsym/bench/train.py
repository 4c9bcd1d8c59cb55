"""The training loop."""

import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqsym.bench.checkpoint import Progress, load_checkpoint, save_checkpoint
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.log import logging
from seqsym.bench.step import Stepper, kernels
from seqsym.console import notice
from seqsym.plugins import explained
from seqsym.scores.model import ScoredModel

LOG_EVERY = 50
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_PATIENCE = 50
"""Training goes on for at least this many times as long as the last save took."""
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR2")
"""The last is Slurm's warning that a job's time is running out."""


class Diverged(Exception):
    def __init__(self, state: Progress) -> None:
        self.state = state


def train(scored: ScoredModel, config: Config, data: RunData, folder: Path) -> Progress:
    """Train from the folder's checkpoint, or from the start, to the last step."""
    model, training, device = scored.model, config.training, scored.device
    stepper = Stepper(model.train(), training)
    state = load_checkpoint(folder, stepper)
    if state.step:
        notice(f"Resuming at step {state.step:,}.")
    batches = data.batches(
        config.seed, training.batch_size, range(state.step, training.steps), device
    )
    losses: defaultdict[str, list[Tensor]] = defaultdict(list)  # on the device, so no step waits
    started, next_save = time.monotonic() - state.seconds, time.monotonic() + CHECKPOINT_SECONDS

    with (
        _held_signals() as signals,
        kernels(training, device),
        logging(stepper, scored, config, data, folder, state) as log,
    ):
        for frames in batches:
            with explained(f"Step {state.step + 1:,} of training"):
                for name, term in stepper(frames, state.step).items():
                    losses[name].append(term)
            state.step += 1
            log.bar.advance()

            finished = state.step == training.steps
            logs = finished or state.step % LOG_EVERY == 0
            saves = finished or bool(signals) or time.monotonic() > next_save
            if logs or saves:
                for name, terms in losses.items():
                    kept = state.terms.setdefault(name, []) if name else state.losses
                    kept += torch.stack(terms).tolist()
                losses.clear()
                state.seconds, state.compiled = time.monotonic() - started, bool(stepper.compiled)
                if not math.isfinite(sum(state.losses)) or (saves and not _finite(model)):
                    raise Diverged(state)
            if logs:
                log.write(state, frames)
            if saves:
                began = time.monotonic()
                save_checkpoint(folder, stepper, state)
                took = time.monotonic() - began
                next_save = began + max(CHECKPOINT_SECONDS, CHECKPOINT_PATIENCE * took)
                if signals:
                    notice(f"Stopped at step {state.step:,}. The same command goes on from there.")
                    break
    stepper.swap_average()
    return state


def _finite(model: Any) -> bool:
    return all(parameter.isfinite().all() for parameter in model.parameters())


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Hold the signals to stop back until the block ends. A second one takes effect at once."""
    caught: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [n for n in signal.Signals if n.name in STOP_SIGNALS and in_main_thread]
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def hold(number: int, _frame: object) -> None:
        caught.append(number)
        restore()

    for number in before:
        signal.signal(number, hold)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt  # if the handler returned, training is still unfinished
