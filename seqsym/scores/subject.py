"""A model as the scores see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsym.baselines.method import as_matrices, can
from seqsym.console import progress
from seqsym.generators.draws import Draws, Integers
from seqsym.generators.sequences import Indices, Sequences, as_floats, index_array

CPU_BATCH_VALUES = 1 << 20
"""Pixel values in one batch of sequences: on a CPU, larger batches are slower."""


@dataclass(frozen=True)
class Subject:
    model: Any
    context: int
    """How many frames it is shown."""
    device: torch.device

    def chunks(
        self, sequences: Sequences, title: str, indices: range | None = None
    ) -> Iterator[Integers]:
        """A split's indices in batches; shuffled, so that no model sees what is a pair."""
        chosen = index_array(range(len(sequences)) if indices is None else indices)
        shuffled = chosen[Draws(0, sequences.split.name, chosen).bits(title).argsort()]
        values = CPU_BATCH_VALUES * (1 if self.device.type == "cpu" else 16)
        size = max(2, values // (sequences.length * prod(sequences.frame_shape)))
        with progress(f"Scoring {sequences.split.name}: {title}", len(shuffled)) as bar:
            for chunk in np.array_split(shuffled, max(1, len(shuffled) // size)):
                yield chunk
                bar.advance(len(chunk))

    def frames(self, sequences: Sequences, indices: Indices) -> Tensor:
        return as_floats(sequences.batch(indices, self.device).frames)

    def shown(self, frames: Tensor) -> Tensor:
        """The context of whole sequences; a copy, as a view would carry their future with it."""
        return frames[:, : self.context].clone()

    def last_shown(self, frames: Tensor) -> Tensor:
        return frames[:, self.context - 1].clone()

    def matrices(self, frames: Tensor) -> Tensor | None:
        """The M that the model finds in these frames, if it is a model that has one."""
        if not can(self.model, "transition"):
            return None
        return as_matrices(self.model, self.model.transition(frames))


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """torch has two ways to say this. The newer can always be read; the older sets both."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    parts: list[Any] = [matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    before = [part.fp32_precision for part in parts]
    matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    if not allowed:  # else they would follow a setting for all backends
        for part in parts:
            part.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = (precision == "tf32" for precision in before[:2])
        for part, precision in zip(parts, before, strict=True):
            part.fp32_precision = precision


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Random numbers of its own for the block, which leave the caller's as they were."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.manual_seed(seed)
        yield


@contextmanager
def scoring(model: object) -> Iterator[None]:
    """Full float32, no gradients, evaluation mode, and the same random numbers every time."""
    was_training = isinstance(model, nn.Module) and model.training
    if isinstance(model, nn.Module):
        model.eval()
    try:
        with torch.no_grad(), tf32(False), seeded(0):
            yield
    finally:
        if isinstance(model, nn.Module):
            model.train(was_training)
