"""What training will cost, counted without doing it."""

import json
from functools import cache

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from seqsym.baselines.method import Task
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.plan import Work


def step_flops(model: nn.Module, task: Task, batch_size: int) -> int:
    """Of one forward and backward pass."""
    shape = (batch_size, task.context + task.predicted, task.channels, task.size, task.size)
    frames = torch.zeros(shape, device=next(model.parameters()).device)
    with FlopCounterMode(display=False) as counter:
        model.loss(frames).backward()  # type: ignore[operator]
    return counter.get_total_flops()


def training_flops(work: Work) -> int | None:
    """None for a method that cannot be run on shapes alone, without numbers."""
    step = _step_flops(work.method, work.task, json.dumps(work.options), work.training.batch_size)
    return step and step * work.training.steps


@cache
def _step_flops(method: MethodSpec, task: Task, options: str, batch_size: int) -> int | None:
    try:
        with torch.device("meta"):
            return step_flops(method.build(task, json.loads(options)), task, batch_size)
    except Exception:
        return None
