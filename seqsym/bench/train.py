"""The training loop."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import is_gpu_ready
from seqsym.bench.checkpoint import Progress, load_checkpoint, save_checkpoint
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.step import Stepper, kernels
from seqsym.console import Bar, duration, notice, progress
from seqsym.files import write_file
from seqsym.scores.matrices import orthogonality
from seqsym.scores.model import ScoredModel, scoring

LOG = "log.jsonl"
LOG_EVERY = 50
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_PATIENCE = 50
"""Training goes on for at least this many times as long as the last save took."""
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR2")
"""The last is Slurm's warning that a job's time is running out."""


class Diverged(Exception):
    def __init__(self, state: Progress) -> None:
        self.state = state


def train(
    model: Any, config: Config, data: RunData, folder: Path, device: torch.device
) -> Progress:
    """Train from the folder's checkpoint, or from the start, to the last step."""
    training = config.training
    stepper = Stepper(model.train(), training, device.type == "cuda" and is_gpu_ready(model))
    state = load_checkpoint(folder, model, stepper.optimizer)
    if state.step:
        notice(f"Resuming at step {state.step:,}.")
    batches = data.batches(
        config.seed, training.batch_size, range(state.step, training.steps), device
    )
    losses: list[Tensor] = []  # kept on the device, so that a step never waits for it
    started, next_save = time.monotonic() - state.seconds, time.monotonic() + CHECKPOINT_SECONDS

    with (
        kernels(training, device),
        progress("Training", training.steps, state.step) as bar,
        _held_signals() as signals,
    ):
        for frames in batches:
            losses.append(stepper(frames, state.step))
            state.step += 1
            bar.advance()

            finished = state.step == training.steps
            logs = finished or state.step % LOG_EVERY == 0
            saves = finished or bool(signals) or time.monotonic() > next_save
            if logs or saves:
                state.losses += torch.stack(losses).tolist()
                state.seconds = time.monotonic() - started
                state.compiled = stepper.compiled is not None
                losses.clear()
                if not math.isfinite(sum(state.losses)) or (saves and not _finite(model)):
                    raise Diverged(state)
            if logs:
                _log(state, stepper, frames[:, : config.task.context], folder, bar)
            if saves:
                began = time.monotonic()
                save_checkpoint(folder, model, stepper.optimizer, state)
                took = time.monotonic() - began
                next_save = began + max(CHECKPOINT_SECONDS, CHECKPOINT_PATIENCE * took)
                if signals:
                    notice(f"Stopped at step {state.step:,}. The same command goes on from there.")
                    break
    return state


def _finite(model: Any) -> bool:
    return all(parameter.isfinite().all() for parameter in model.parameters())


def _watched(model: Any, context: Tensor) -> dict[str, float]:
    """What the log follows besides the loss, on one training batch."""
    with scoring(model):
        matrices = ScoredModel(
            model, type(model).__name__, context.shape[1], context.device
        ).matrices(context)
    if matrices is None or not matrices.isfinite().all():
        return {}
    return {"orthogonality": orthogonality(matrices)}


def _log(state: Progress, stepper: Stepper, context: Tensor, folder: Path, bar: Bar) -> None:
    loss, steps = sum(state.losses) / len(state.losses), stepper.training.steps
    rate = stepper.peaks[0] * stepper.training.rate(state.step - 1)
    entry = {"step": state.step, "loss": loss, "lr": rate, "seconds": state.seconds}
    state.log.append(entry | _watched(stepper.model, context))
    write_file(folder / LOG, "".join(f"{json.dumps(entry)}\n" for entry in state.log))

    bar.advance(0, note=f"loss {loss:.2f}")
    passed_a_tenth = 10 * state.step // steps > 10 * (state.step - len(state.losses)) // steps
    if passed_a_tenth and not bar.visible:
        left = duration(state.seconds / state.step * (steps - state.step))
        notice(f"  step {state.step:,} of {steps:,}, loss {loss:.2f}, {left} left")
    state.losses.clear()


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
