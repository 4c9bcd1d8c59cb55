"""A model as the scores see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from seqsym.console import progress
from seqsym.generators.draws import Draws, Integers
from seqsym.generators.sequences import Sequences, as_floats, index_array

CPU_BATCH_VALUES = 1 << 20
"""Pixel values in one batch of sequences: on a CPU, larger batches are slower."""


@dataclass(frozen=True)
class Subject:
    model: Any
    context: int
    """How many frames it is shown."""
    device: torch.device

    def batches(
        self, sequences: Sequences, title: str, count: int | None = None
    ) -> Iterator[tuple[Integers, Tensor]]:
        """Indices and float frames of a split, shuffled, so that no model sees what is a pair."""
        indices = index_array(range(min(len(sequences), count or len(sequences))))
        order = Draws(0, sequences.split.name, indices).bits(f"order for {title}").argsort()
        values = CPU_BATCH_VALUES * (1 if self.device.type == "cpu" else 16)
        size = max(2, values // (sequences.length * prod(sequences.frame_shape)))
        with progress(f"Scoring {sequences.split.name}: {title}", len(order)) as bar:
            for first in range(0, len(order), size):
                chosen = order[first : first + size]
                yield chosen, as_floats(sequences.batch(chosen, self.device).frames)
                bar.advance(len(chosen))

    def shown(self, frames: Tensor) -> Tensor:
        """The context of whole sequences; a copy, as a view would carry their future with it."""
        return frames[:, : self.context].clone()


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


@contextmanager
def scoring(model: object) -> Iterator[None]:
    """Full float32, no gradients, evaluation mode, and the same random numbers every time."""
    was_training = isinstance(model, nn.Module) and model.training
    if isinstance(model, nn.Module):
        model.eval()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.no_grad(), tf32(False), torch.random.fork_rng(devices):
            torch.manual_seed(0)
            yield
    finally:
        if isinstance(model, nn.Module):
            model.train(was_training)
