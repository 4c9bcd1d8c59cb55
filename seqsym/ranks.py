"""The processes that train one run together, each on its own slice of every batch.

The process of rank 0 leads: it alone plans, writes and scores. The others follow its orders. With
only one process, every function here does nothing.
"""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

PATIENCE = timedelta(days=7)
"""A follower waits this long for an order, since the leader may be scoring in the meantime."""


@dataclass
class _Team:
    rank: int = 0
    count: int = 1
    orders: Any = None
    """Orders go through this process group, on the CPU, so that they never wait for a GPU."""
    in_step: bool = False


_team = _Team()


def rank() -> int:
    return _team.rank


def count() -> int:
    return _team.count


@contextmanager
def joined(
    address: str, rank: int, count: int, device: torch.device, for_good: bool = False
) -> Iterator[None]:
    """Meet the other processes at an address that `init_process_group` understands.

    Processes cannot meet twice at torchrun's address, so there they join `for_good`.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    if not (for_good and dist.is_initialized()):
        dist.init_process_group(backend, address, world_size=count, rank=rank)
        if for_good:
            atexit.register(dist.destroy_process_group)
    _team.rank, _team.count = rank, count
    _team.orders = dist.new_group(backend="gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        group = _team.orders if for_good else None  # None stands for every group.
        _team.rank, _team.count, _team.orders = 0, 1, None
        dist.destroy_process_group(group)


def order(value: Any = None) -> Any:
    """Send the leader's value to every follower, and return it in all the processes."""
    if count() == 1:
        return value
    box = [value]
    dist.broadcast_object_list(box, src=0, group=_team.orders)
    return box[0]


def mean(tensor: Tensor) -> Tensor:
    """Average a tensor that has no gradient over the processes, in place."""
    if count() > 1:
        dist.all_reduce(tensor)
        tensor /= count()
    return tensor


@contextmanager
def in_step() -> Iterator[None]:
    """Mark the block as a training step, which every process takes, so that `gathered` may act."""
    _team.in_step = True
    try:
        yield
    finally:
        _team.in_step = False


def gathered(rows: Tensor) -> Tensor:
    """Join this process's rows of a batch with those of the other processes, in the batch's order.

    A loss that compares the sequences of a batch calls this first, and then has the value and the
    gradient that it has in one process. Outside a training step, the rows come back as they are.
    """
    return _gathered(rows) if _team.in_step else rows


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _gathered(rows: Tensor) -> Tensor:
    own = rows.detach().contiguous()
    slices = [torch.empty_like(own) for _ in range(count())]
    dist.all_gather(slices, own)
    # Each process finds the gradient through its own rows. Those shares should be added, but they
    # will be averaged, so each is scaled up here.
    slices[rank()] = own + count() * (rows - own)
    return torch.cat(slices)
