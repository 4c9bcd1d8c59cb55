"""The training loop."""

import math
import signal
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqsym import ranks
from seqsym.baselines.method import start_training
from seqsym.bench.check import check_calls, check_resumed, trial_answers
from seqsym.bench.checkpoint import Progress, load_checkpoint, save_checkpoint, save_weights
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.log import logging
from seqsym.bench.optimizer import OwnSchedule
from seqsym.bench.step import Stepper, kernels
from seqsym.bench.stream import check_slices, inputs
from seqsym.console import notice
from seqsym.errors import cause
from seqsym.global_state import as_set_by
from seqsym.plugins import explained
from seqsym.scores.model import ScoredModel, seeded

LOG_EVERY = 50
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_PATIENCE = 50
"""Training goes on for at least this many times as long as the last save took."""
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR2")
"""These signals stop training after a save. The last is Slurm's warning that time is nearly up."""


class Diverged(Exception):
    def __init__(self, state: Progress) -> None:
        self.state = state


def train(scored: ScoredModel, config: Config, data: RunData, folder: Path) -> Progress:
    """Train from the folder's checkpoint, or from the start, and save the last step's weights.

    Where several processes train together, the leader's call sends the others to make it too.
    """
    if ranks.count() > 1 and ranks.rank() == 0:
        check_slices(config.training.batch_size)
        ranks.order((config, folder.resolve()))
    try:
        with as_set_by(scored.model):
            return _train(scored, config, data, folder)
    except Exception as error:
        if ranks.count() == 1 or isinstance(error, Diverged):
            raise
        if isinstance(error, OwnSchedule):
            if ranks.rank():  # The leader will order the run again.
                return Progress()
            raise
        # The other processes are in the middle of a step, so none can go on to another run.
        raise SystemExit(f"Error: {config.title}, rank {ranks.rank()}: {cause(error)}") from error


def _train(scored: ScoredModel, config: Config, data: RunData, folder: Path) -> Progress:
    model, training, device, leads = scored.model, config.training, scored.device, not ranks.rank()
    in_parts = training.model_copy(update={"accumulate": config.parts})
    stepper = Stepper(start_training(model), in_parts, together=ranks.count() > 1)
    state = load_checkpoint(folder, stepper)
    # A run that has started again for the method's sake goes on in that way.
    state.own_schedule |= stepper.optimization.own_schedule or training.schedule == "constant"
    stepper.optimization.own_schedule = state.own_schedule
    if state.step and leads:
        check_resumed(scored, data, state)
        notice(f"Resuming at step {state.step:,}.")
    steps, acts = range(state.step, training.steps), scored.can("act")
    stream = inputs(data, config.seed, training.batch_size, steps, device, acts, sliced=True)
    # The losses stay on the device until they are logged, so that no step waits for a GPU.
    losses: defaultdict[str, list[Tensor]] = defaultdict(list)
    started, next_save = time.monotonic() - state.seconds, time.monotonic() + CHECKPOINT_SECONDS

    with (
        _HeldSignals() as signals,
        kernels(training, device),
        logging(stepper, scored, config, data, folder, state)
        if leads
        else _own_noise(config, state) as log,
    ):
        for frames, *actions in stream:
            with explained(f"Step {state.step + 1:,} of training", unless=OwnSchedule):
                for name, term in stepper(frames, state.step, *actions).items():
                    losses[name].append(term)
            state.step += 1

            finished = state.step == training.steps
            logs = finished or state.step % LOG_EVERY == 0
            saves = ranks.order(finished or signals.caught or time.monotonic() > next_save)
            if logs or saves:
                _move_into(state, losses)
                state.seconds, state.compiled = time.monotonic() - started, bool(stepper.compiled)
                is_sound = math.isfinite(sum(state.losses)) and (not saves or _finite(model))
                if not ranks.order(is_sound):
                    raise Diverged(state)
            if log is None:
                continue
            log.bar.advance()
            if logs:
                log.write(state, frames)
                # Frames on a wrong scale may show only as they are learnt. So a user's model is
                # checked again at the log's entries 1, 2, 4, 8 and so on, which costs little.
                if config.has_own_code and (state.step // LOG_EVERY).bit_count() == 1:
                    with log.looking():
                        check_calls(scored, data)
            if saves:
                began = time.monotonic()
                if config.has_own_code:
                    state.answers = {device.type: trial_answers(scored, data)}
                save_checkpoint(folder, stepper, state)
                took = time.monotonic() - began
                next_save = began + max(CHECKPOINT_SECONDS, CHECKPOINT_PATIENCE * took)
                if signals.caught:
                    notice(f"Stopped at step {state.step:,}. The same command goes on from there.")
                    signals.let_through()
                    notice("The signal did not end this process, so training goes on.")
    if leads:
        with stepper.scored_weights():
            save_weights(model, folder)
    return state


def _move_into(state: Progress, losses: dict[str, list[Tensor]]) -> None:
    """Take the losses off the device, each as the mean over all processes."""
    for name, terms in losses.items():
        kept = state.terms.setdefault(name, []) if name else state.losses
        kept += ranks.mean(torch.stack(terms)).tolist()
    losses.clear()


def _finite(model: Any) -> bool:
    return all(parameter.isfinite().all() for parameter in model.parameters())


def _own_noise(config: Config, state: Progress) -> Any:
    """Seed a follower apart, so that dropout and the like differ from one slice to the next."""
    return seeded(hash((config.seed, ranks.rank(), state.step)) % 2**63)


class _HeldSignals:
    """Holds a signal to stop back until the run is saved. A second one takes effect at once."""

    def __enter__(self) -> "_HeldSignals":
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [n for n in signal.Signals if n.name in STOP_SIGNALS and in_main_thread]
        handlers = {number: signal.getsignal(number) for number in numbers}
        self._before = {n: handler for n, handler in handlers.items() if handler != signal.SIG_IGN}
        self._hold()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._restore()
        if self.caught and not error:
            signal.raise_signal(self.caught)

    def let_through(self) -> None:
        """Hand the signal to its own handler, which as a rule ends the process.

        Under Slurm, submitit's handler ignores SIGTERM. A pre-empted job must then keep running
        until Slurm ends it, since one that exits by itself counts as failed, and is not requeued.
        """
        signal.raise_signal(self.caught)
        self._hold()

    def _hold(self) -> None:
        def catch(number: int, _frame: object) -> None:
            self.caught = number
            self._restore()

        self.caught = 0
        for number in self._before:
            signal.signal(number, catch)

    def _restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
