"""Counts what runs will cost in time and disk without doing them, as `bench --dry-run` shows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from seqsym.baselines.method import Task, can, total
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.checkpoint import checkpoints
from seqsym.bench.run import Run, has_something_to_train
from seqsym.files import check_disk
from seqsym.global_state import as_set_by
from seqsym.scores.model import seeded

OTHER_BYTES = 10_000_000
"""A run's figures, predictions, log and result take at most this much room."""
CHECKPOINT_COPIES = 6
"""A checkpoint holds the weights and Adam's two moments, and stays until the next one is whole."""


def step_flops(model: nn.Module, task: Task, batch_size: int) -> int:
    """Count the operations of one forward and backward pass."""
    shape = (batch_size, task.context + task.predicted, task.channels, task.size, task.size)
    frames = torch.zeros(shape, device=next(model.parameters()).device)
    actions = [frames.new_zeros(batch_size, shape[1] - 1, task.actions)] * can(model, "act")
    with FlopCounterMode(display=False) as counter:
        total(model.loss(frames, *actions)).backward()  # type: ignore[operator]
    return counter.get_total_flops()


def training_flops(run: Run) -> int | None:
    """Count a run's operations, or return None if its method cannot be run on shapes alone."""
    config = run.config
    step = _step_flops(
        run.method, config.task, json.dumps(config.options), config.training.batch_size
    )
    return step and step * config.training.steps


@cache
def _step_flops(method: MethodSpec, task: Task, options: str, batch_size: int) -> int | None:
    try:
        with torch.device("meta"), as_set_by(model := method.build(task, json.loads(options))):
            return step_flops(model, task, batch_size)
    except Exception:
        return None


def check_disk_for(runs: Sequence[Run], at_once: int = 1) -> None:
    sizes = {kind: _weight_bytes(run) for kind, run in {run.kind: run for run in runs}.items()}
    weights = sorted(sizes[run.kind] for run in runs)
    needed = sum(weights) + OTHER_BYTES * len(runs) + CHECKPOINT_COPIES * sum(weights[-at_once:])
    if runs:
        check_disk(runs[0].folder.parent, needed, "The runs", "Make room, or choose another --out.")


def _weight_bytes(run: Run) -> int:
    return sum(parameter.nbytes for parameter in built(run).parameters())


def built(run: Run) -> nn.Module:
    # A built-in model can be made from shapes alone, at no cost. A user's may need real numbers.
    with (
        seeded(0),
        nullcontext() if run.config.has_own_code else torch.device("meta"),
    ):
        return run.method.build(run.config.task, run.config.options)


def dry_run(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a line for each run: its state, its cost, whether it is standard, and its folder."""
    # This also refuses a model that cannot be built.
    kinds = {run.kind: run for run in runs}
    trains = {kind: has_something_to_train(built(run)) for kind, run in kinds.items()}
    width = max(len(run.title) for run in runs)
    for run in runs:
        state = "begun" if checkpoints(run.folder) else "to do"
        state = "no source" if run.data.missing else "done" if run.finished else state
        training, reasons = run.config.training, run.departures()
        cost = f"{training.steps:>7,} steps  {training.sequences:>9,} sequences"
        cost += f"  {_amount(training_flops(run)):>12}"
        cost = cost if trains[run.kind] else "nothing to train".ljust(len(cost))
        verdict = f"not standard ({'; '.join(reasons)})" if reasons else "standard"
        folder = "" if run.data.missing else run.folder
        yield f"{state:<9}  {run.title:<{width}}  {cost}  {verdict}  {folder}".rstrip()

    left = [run for run in runs if not run.finished]
    to_train = [run for run in left if trains[run.kind]]
    flops = [training_flops(run) for run in to_train]
    amount = ("over " if None in flops else "") + _amount(sum(filter(None, flops)))
    steps = sum(run.config.training.steps for run in to_train)
    yield f"\n{len(runs) - len(left)} of {len(runs)} done. Left: {steps:,} steps, {amount}."
    if missing := dict.fromkeys(run.config.dataset for run in runs if run.data.missing):
        yield (
            f"Sources are missing for {', '.join(missing)}. A real run downloads them; "
            "`seqsym list` names them, and `seqsym fetch` gets them now."
        )


def _amount(flops: int | None) -> str:
    if flops is None:
        return "cost unknown"
    return f"{flops / 1e15:,.1f} PFLOP" if flops >= 1e15 else f"{flops / 1e12:,.1f} TFLOP"
