"""What runs will cost in time and disk, counted without doing them; and `bench --dry-run`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from seqsym.baselines.method import Task
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.checkpoint import CHECKPOINT
from seqsym.bench.run import Run
from seqsym.bench.step import total
from seqsym.files import check_disk
from seqsym.scores.model import seeded

OTHER_BYTES = 10_000_000
"""A run's figures, predictions, log and result."""
CHECKPOINT_COPIES = 6
"""The weights and Adam's two moments, twice: the old checkpoint stays until the new is whole."""


def step_flops(model: nn.Module, task: Task, batch_size: int) -> int:
    """Of one forward and backward pass."""
    shape = (batch_size, task.context + task.predicted, task.channels, task.size, task.size)
    frames = torch.zeros(shape, device=next(model.parameters()).device)
    with FlopCounterMode(display=False) as counter:
        total(model.loss(frames)).backward()  # type: ignore[operator]
    return counter.get_total_flops()


def training_flops(run: Run) -> int | None:
    """None for a method that cannot be run on shapes alone, without numbers."""
    config = run.config
    step = _step_flops(
        run.method, config.task, json.dumps(config.options), config.training.batch_size
    )
    return step and step * config.training.steps


@cache
def _step_flops(method: MethodSpec, task: Task, options: str, batch_size: int) -> int | None:
    try:
        with torch.device("meta"):
            return step_flops(method.build(task, json.loads(options)), task, batch_size)
    except Exception:
        return None


def check_disk_for(runs: Sequence[Run], at_once: int = 1) -> None:
    sizes = {kind: _weight_bytes(run) for kind, run in {run.kind: run for run in runs}.items()}
    weights = sorted(sizes[run.kind] for run in runs)
    needed = sum(weights) + OTHER_BYTES * len(runs) + CHECKPOINT_COPIES * sum(weights[-at_once:])
    if runs:
        check_disk(runs[0].folder.parent, needed, "The runs", "Make room, or choose another --out.")


def _weight_bytes(run: Run) -> int:
    # Ours can be built from shapes alone, which costs nothing. A user's may need real numbers.
    with (
        seeded(0),
        nullcontext() if run.method.code or run.method.network else torch.device("meta"),
    ):
        model = run.method.build(run.config.task, run.config.options)
    return sum(parameter.nbytes for parameter in model.parameters())


def dry_run(runs: Sequence[Run]) -> Iterator[str]:
    """A line for each run: how far it is, its cost, whether it is standard, and its folder."""
    for run in {run.kind: run for run in runs}.values():
        _weight_bytes(run)  # which refuses a model that cannot be built
    width = max(len(run.title) for run in runs)
    for run in runs:
        state = "begun" if (run.folder / CHECKPOINT).exists() else "to do"
        state = "no source" if run.data.missing else "done" if run.finished else state
        training, reasons = run.config.training, run.departures()
        cost = f"{training.steps:>7,} steps  {training.sequences:>9,} sequences"
        cost += f"  {_amount(training_flops(run)):>12}"
        verdict = f"not standard ({'; '.join(reasons)})" if reasons else "standard"
        folder = "" if run.data.missing else run.folder
        yield f"{state:<9}  {run.title:<{width}}  {cost}  {verdict}  {folder}".rstrip()

    left = [run for run in runs if not run.finished]
    flops = [training_flops(run) for run in left]
    amount = ("over " if None in flops else "") + _amount(sum(filter(None, flops)))
    steps = sum(run.config.training.steps for run in left)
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
