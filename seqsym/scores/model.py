"""A model as the scores see it: every answer that it gives is checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsym.baselines.method import as_matrices, can, predict
from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.generators.draws import Draws
from seqsym.generators.sequences import Indices, Sequences, as_floats, index_array
from seqsym.plugins import explained
from seqsym.sources.source import Integers

BATCH_VALUES = 1 << 20
"""Pixel values in one batch of sequences. On a CPU, larger batches are slower."""
TRIAL_SEQUENCES, TRIAL_STEPS = 5, 2
"""Unlike the sizes of the other axes, so that two swapped axes are noticed."""


@dataclass
class ScoredModel:
    model: Any
    name: str
    context: int
    """How many frames it is shown."""
    device: torch.device

    def can(self, call: str) -> bool:
        return can(self.model, call)

    def features(self, frame: Tensor) -> Tensor:
        return self._call("features", "B × D numbers", (None,), frame)

    def transition(self, context: Tensor) -> Tensor:
        return self._call("transition", "one tensor with B first", None, context)

    def matrices(self, context: Tensor) -> Tensor | None:
        """The M that the model finds in these frames, if it is a model that has one."""
        if not self.can("transition"):
            return None
        moves = self.transition(context)
        if self.can("matrix"):
            moves = self._call("matrix", "B × a × a matrices", (None, None), moves)
        return as_matrices(None, moves)

    def predict(self, context: Tensor, steps: int) -> Tensor:
        return self._film("predict", steps, context)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int) -> Tensor:
        return self._film("rollout", steps, frame, moves)

    def _film(self, call: str, steps: int, *given: Tensor) -> Tensor:
        shape = (steps, *given[0].shape[-3:])
        wanted = f"B × steps × C × H × W frames (here {_spelt((len(given[0]), *shape))})"
        return self._call(call, wanted, shape, *given, steps)

    def _call(
        self, call: str, wanted: str, shape: tuple[int | None, ...] | None, *given: Any
    ) -> Tensor:
        """`shape` is that of one sequence's answer, with None for any size or any shape."""
        with explained(f"{self.name}.{call}()"):
            own = partial(predict, self.model) if call == "predict" else getattr(self.model, call)
            found = own(*given)
        count = len(given[0])
        if not fits(found, (count, *(shape or [None] * (getattr(found, "ndim", 1) - 1)))):
            raise SeqsymError(
                f"{self.name}.{call}() must give {wanted}, "
                f"and for B = {count} it gave {described(found)}."
            )
        return found

    def try_calls(self, frames: Tensor) -> None:
        """Make each call once, on whole training sequences, so that a mistake shows early."""
        if self.can("rollout") and not self.can("transition"):
            raise SeqsymError(
                f"{self.name} has rollout() but no transition() to give it moves. Add one."
            )
        if not any(map(self.can, ("predict", "transition", "features"))):
            raise SeqsymError(
                f"{self.name} has nothing to score. Add predict(), transition() or features()."
            )
        with scoring(self.model):
            if self.can("features"):
                self.features(frames[:, 0].clone())
            self.matrices(self.shown(frames))
            if self.can("rollout"):
                moves = self.transition(self.shown(frames))
                self.rollout(self.last_shown(frames), moves, TRIAL_STEPS)
            if self.can("predict"):
                self.predict(self.shown(frames), TRIAL_STEPS)

    def chunks(
        self, sequences: Sequences, title: str, indices: range | None = None
    ) -> Iterator[Integers]:
        """A split's indices in batches; shuffled, so that no model sees what is a pair."""
        chosen = index_array(range(len(sequences)) if indices is None else indices)
        shuffled = chosen[Draws(0, sequences.split.name, chosen).bits(title).argsort()]
        size = max(2, BATCH_VALUES // (sequences.length * prod(sequences.frame_shape)))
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


def fits(found: object, shape: tuple[int | None, ...]) -> bool:
    if not isinstance(found, Tensor) or found.ndim != len(shape):
        return False
    return all(wanted in (None, size) for wanted, size in zip(shape, found.shape, strict=True))


def described(found: object) -> str:
    if not isinstance(found, Tensor):
        return "None" if found is None else f"a {type(found).__name__}"
    return _spelt(found.shape) or "a scalar"


def _spelt(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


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
