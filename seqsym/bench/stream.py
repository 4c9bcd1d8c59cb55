"""The stream of training batches. A step's batch depends only on the seed and on the step."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from seqsym import ranks
from seqsym.bench.data import RunData
from seqsym.errors import SeqsymError
from seqsym.generators.draws import Epochs
from seqsym.generators.sequences import Batch, as_floats

BYTES_AT_ONCE = {"cpu": 4 << 20, "cuda": 64 << 20, "mps": 16 << 20}
"""Batches are made many at a time, which spreads the cost of a call and of a copy to the GPU."""

Item = TypeVar("Item")
Made = TypeVar("Made")


def batches(
    data: RunData, seed: int, size: int, steps: range, device: torch.device
) -> Iterator[Tensor]:
    """Yield the frames of each step's whole batch."""
    return (frames for frames, *_ in inputs(data, seed, size, steps, device))


def inputs(
    data: RunData,
    seed: int,
    size: int,
    steps: range,
    device: torch.device,
    with_actions: bool = False,
    sliced: bool = False,
) -> Iterator[tuple[Tensor, ...]]:
    """Yield the arguments of a method's loss at each step: the frames, and perhaps their actions.

    With `sliced`, they are just this process's slice of the batch.
    """
    streams = data.manifest is None and data.fresh is not None
    sequences = (
        data.fresh.split("train", seed) if streams and data.fresh else data.required("train")
    )
    shuffled = None if streams else Epochs(seed, len(sequences))
    rows = np.arange(size).reshape(ranks.count(), -1)[ranks.rank()] if sliced else np.arange(size)
    batch_bytes = len(rows) * sequences.length * prod(sequences.frame_shape)
    at_once = max(1, BYTES_AT_ONCE[device.type] // batch_bytes)

    def render(first: int) -> Batch:
        places = (size * np.arange(first, min(first + at_once, steps.stop))[:, None] + rows).ravel()
        return sequences.batch(shuffled(places) if shuffled else places)

    # On a CPU, rendering ahead would only take a core from the step itself.
    for chunk in (map if device.type == "cpu" else ahead)(render, steps[::at_once]):
        length = data.recipe.context + data.recipe.predicted
        given = [map(as_floats, chunk.frames[:, :length].to(device).split(len(rows)))]
        if with_actions and data.actions:
            actions = data.actions.of(chunk)[:, : length - 1].to(device)
            given.append(map(Tensor.contiguous, actions.split(len(rows))))
        yield from zip(*given, strict=True)


def check_slices(batch_size: int) -> None:
    if batch_size % ranks.count():
        raise SeqsymError(
            f"A batch of {batch_size} does not make {ranks.count()} equal slices, one for each "
            "process. Change `batch_size`, or the number of processes."
        )


def ahead(make: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """Work like `map`, but make each result in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        ready = None
        for item in items:
            following = thread.submit(make, item)
            if ready:
                yield ready.result()
            ready = following
        if ready:
            yield ready.result()
