"""A model as the scores see it: every answer that it gives is checked."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsym.baselines.method import Task, as_matrices, can, predict
from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.generators.draws import Draws
from seqsym.generators.sequences import Indices, Sequences, as_floats, index_array
from seqsym.plugins import explained
from seqsym.sources.source import Integers

BATCH_VALUES = 1 << 20
"""Pixel values in one batch of sequences. On a CPU, larger batches are slower."""
TRIAL_SEQUENCES = 5
"""Unlike the sizes of the other axes, so that two swapped axes are noticed."""


@dataclass
class ScoredModel:
    """It has a method's calls, with the same arguments."""

    model: Any
    name: str
    context: int
    """How many frames it is shown."""
    device: torch.device
    most_frames: int | None = None
    """That one call may take and give, so that scoring fits in the memory that training did."""
    horizon: int | None = None
    """The furthest step that is scored, if not the last that a split has."""
    remembers: bool = False
    """Whether it has been caught giving two answers to one rollout."""
    warned: bool = False

    def can(self, call: str) -> bool:
        """Whether the model has this call."""
        return can(self.model, call)

    def features(self, frame: Tensor) -> Tensor:
        return self._call("features", "B × D numbers", (None,), 1, frame)

    def move_features(self, features: Tensor, moves: Tensor) -> Tensor:
        return self._call("move_features", "B × D features", features.shape[1:], 1, features, moves)

    def transition(self, context: Tensor) -> Tensor:
        return self._call("transition", "one tensor with B first", None, context.shape[1], context)

    def matrices(self, context: Tensor) -> Tensor | None:
        """The M that the model finds in these frames, if it is a model that has one."""
        return self.matrices_in(self.transition(context)) if self.can("transition") else None

    def matrices_in(self, moves: Tensor) -> Tensor | None:
        if self.can("matrix"):
            moves = self._call("matrix", "B × a × a matrices", (None, None), 1, moves)
        return as_matrices(None, moves)

    def predict(self, context: Tensor, steps: int) -> Tensor:
        return self._film("predict", steps, context.shape[1], context)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int) -> Tensor:
        return self._film("rollout", steps, 1, frame, moves)

    def _film(self, call: str, steps: int, shown: int, *given: Tensor) -> Tensor:
        shape = (steps, *given[0].shape[-3:])
        wanted = f"B × steps × C × H × W frames (here {_spelt((len(given[0]), *shape))})"
        frames = self._call(call, wanted, shape, shown + steps, *given, steps)
        if frames.is_complex():
            raise SeqsymError(
                f"{self.name}.{call}() must give real numbers, and it gave complex ones. "
                "Take their real part, or their size."
            )
        frames = frames.float()
        # A decoder with no bound strays a little, or far ahead; the next frame shows its scale.
        low, high = map(float, frames[:, 0].aminmax())
        if not self.warned and (high > 16 or float((frames[:, 0] < -0.2).float().mean()) > 0.05):
            self.warned = True
            notice(
                f"Warning: {self.name}.{call}() gave values from {low:.3g} to {high:.3g}. "
                "Frames are in 0…1, not 0…255 or −1…1. They are scored as they are."
            )
        return frames

    def _call(
        self, call: str, wanted: str, shape: Sequence[int | None] | None, frames: int, *given: Any
    ) -> Tensor:
        """`shape` and `frames` are of one sequence. None is any size, or any shape."""
        own: Any = partial(predict, self.model) if call == "predict" else getattr(self.model, call)
        total = len(given[0])
        calls = max(1, min(-(-total * frames // (self.most_frames or total * frames)), total // 2))
        parts = (x.tensor_split(calls) if isinstance(x, Tensor) else [x] * calls for x in given)
        answers = []
        for some in zip(*parts, strict=True):
            # Copies, since a method may work in place, and the same frames are used again.
            with explained(f"{self.name}.{call}()"):
                found = own(*(x.clone() if isinstance(x, Tensor) else x for x in some))
            count = len(some[0])
            if not fits(found, (count, *(shape or [None] * (getattr(found, "ndim", 1) - 1)))):
                raise SeqsymError(
                    f"{self.name}.{call}() must give {wanted}, "
                    f"and for B = {count} it gave {described(found)}."
                )
            answers.append(found.to(self.device))
        return torch.cat(answers) if calls > 1 else answers[0]

    def try_calls(self, frames: Tensor, lengths: Iterable[int]) -> None:
        """Make each call as scoring will, on splits of these lengths, so a mistake shows early."""
        if not self.can("transition") and (
            mover := next(filter(self.can, ("rollout", "move_features")), None)
        ):
            raise SeqsymError(
                f"{self.name} has {mover}() but no transition() to give it moves. Add one."
            )
        if not any(map(self.can, ("predict", "transition", "features"))):
            raise SeqsymError(
                f"{self.name} has nothing to score. Add predict(), transition() or features()."
            )
        context, last = self.shown(frames), self.last_shown(frames)
        with scoring(self.model):
            features = self.features(last) if self.can("features") else None
            if self.can("transition"):
                self.matrices_in(moves := self.transition(context))
            if features is not None and self.can("move_features"):
                self.move_features(features, moves)
            for steps in dict.fromkeys([2, 1, *(length - self.context for length in lengths)]):
                if self.can("rollout"):
                    self.rollout(last, moves, steps)
                if self.can("predict"):
                    self.predict(context, steps)
            if getattr(self.model, "any_context", False):
                longest = torch.arange(next(iter(lengths))) % frames.shape[1]
                self.matrices(frames[:, longest])

    def future(self, frames: Tensor, horizon: int | None = None) -> Tensor:
        """The frames of whole sequences that are scored."""
        return frames[:, self.context :][:, : horizon or self.horizon]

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
        """Sequences as a method takes them: floats in 0…1, B × T × C × H × W."""
        return as_floats(sequences.batch(indices, self.device).frames)

    def shown(self, frames: Tensor) -> Tensor:
        """The context of whole sequences; a copy, as a view would carry their future with it."""
        return frames[:, : self.context].clone()

    def last_shown(self, frames: Tensor) -> Tensor:
        return frames[:, self.context - 1].clone()


def most_frames(task: Task, batch_size: int) -> int:
    """With no gradients to keep, a frame takes under half the memory that it does in training."""
    return max(64, 2 * batch_size * (task.context + task.predicted))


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
    """torch has an older and a newer way to say this, and raises where the two disagree.

    So both are set, the older first, and both are put back as they were.
    """
    backends: Any = torch.backends
    matmuls, cudnn = [backends.cuda.matmul, backends.mkldnn.matmul], backends.cudnn
    parts = [*matmuls, cudnn.conv, cudnn.rnn, backends.mkldnn.conv, backends.mkldnn.rnn]
    newer = [part.fp32_precision for part in parts]
    for part in parts:  # so that the older setting can be read, whatever the user has mixed
        part.fp32_precision = "ieee"
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    cudnn.allow_tf32 = allowed
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        cudnn.allow_tf32 = newer[2] == "tf32"
        for part, precision in zip(parts, newer, strict=True):
            part.fp32_precision = precision


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch, NumPy and `random` for the block, and leaves the caller's as they were."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    python, numpy = random.getstate(), np.random.get_state()
    apple = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    try:
        with torch.random.fork_rng(devices):
            torch.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if apple is not None:
            torch.mps.set_rng_state(apple)


@contextmanager
def scoring(model: object) -> Iterator[None]:
    """Full float32, no gradients, evaluation mode, and the same random numbers every time."""
    modes = {m: m.training for m in model.modules()} if isinstance(model, nn.Module) else {}
    if isinstance(model, nn.Module):
        model.eval()
    try:
        with torch.no_grad(), tf32(False), seeded(0):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
