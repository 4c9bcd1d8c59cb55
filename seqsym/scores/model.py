"""The scores call a model through `ScoredModel`, which checks every answer that it gives."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsym.baselines.method import Task, as_matrices, can, evaluating, predict
from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.generators.actions import Actions
from seqsym.generators.draws import Draws
from seqsym.generators.sequences import Indices, Sequences, as_floats, index_array
from seqsym.global_state import as_set_by
from seqsym.plugins import explained
from seqsym.sources.source import Integers

BATCH_VALUES = 1 << 20
"""A batch of sequences has about this many pixel values. On a CPU, larger batches are slower."""


@dataclass
class ScoredModel:
    """This wraps a model, and offers a method's calls with the same arguments."""

    model: Any
    name: str
    context: int
    """The model is shown this many frames of each sequence."""
    device: torch.device
    most_frames: int | None = None
    """One call takes and gives at most this many frames, so that scoring needs no more memory than
    training did."""
    horizon: int | None = None
    """Errors are taken up to this many steps ahead. None means as far as each split goes."""
    remembers: bool = False
    """This becomes true once the model has given two different answers to the same rollout."""

    readout: Any = None
    """This module draws frames from the features of a model that has no decoder."""
    actions: Actions | None = None
    """These are the data's actions, for a model that is given the motion."""

    def can(self, call: str) -> bool:
        """Return whether the model has this call, or gets it from its readout.

        A model that is given the motion is scored by `act` and `features` alone.
        """
        if can(self.model, "act"):
            return call in ("act", "features") and can(self.model, call)
        return can(self.model, call) or (
            self.readout is not None and call in ("rollout", "predict")
        )

    @property
    def draws_frames(self) -> bool:
        return self.can("predict") or self.can("act")

    @property
    def needs_readout(self) -> bool:
        moves_features = all(map(self.can, ("features", "transition", "move_features")))
        return moves_features and not self.draws_frames

    def true_actions(self, sequences: Sequences, indices: Indices) -> Tensor:
        """Return the actions of these sequences, from the last context frame on."""
        if self.actions is None:
            raise SeqsymError(f"{self.name} needs actions, and this data has none.")
        return self.actions.of(sequences.batch(indices))[:, self.context - 1 :].to(self.device)

    def moves(self, sequences: Sequences, indices: Indices) -> Tensor:
        """Return what `rollout` takes for these sequences: their transitions, or their actions."""
        if self.can("act"):
            return self.true_actions(sequences, indices)
        return self.transition(self.shown(self.frames(sequences, indices)))

    def forecast(
        self, sequences: Sequences, indices: Indices, frames: Tensor, steps: int
    ) -> Tensor:
        """Predict what follows the context of these sequences, whose `frames` are at hand."""
        if self.can("act"):
            return self.rollout(self.last_shown(frames), self.moves(sequences, indices), steps)
        return self.predict(self.shown(frames), steps)

    def features(self, frame: Tensor) -> Tensor:
        return self._call("features", "B × D numbers", (None,), 1, frame)

    def move_features(self, features: Tensor, moves: Tensor) -> Tensor:
        return self._call("move_features", "B × D features", features.shape[1:], 1, features, moves)

    def transition(self, context: Tensor) -> Tensor:
        return self._call("transition", "one tensor with B first", None, context.shape[1], context)

    def matrices(self, context: Tensor) -> Tensor | None:
        """Return the matrices M that the model finds in these frames, or None if it has no M."""
        return self.matrices_in(self.transition(context)) if self.can("transition") else None

    def matrices_in(self, moves: Tensor) -> Tensor | None:
        if self.can("matrix"):
            moves = self._call("matrix", "B × a × a matrices", (None, None), 1, moves)
        return as_matrices(None, moves)

    def predict(self, context: Tensor, steps: int) -> Tensor:
        if self.readout is not None:
            return self.rollout(context[:, -1], self.transition(context), steps)
        return self._film("predict", steps, context.shape[1], context, steps)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int) -> Tensor:
        if self.can("act"):
            return self._film("act", steps, 1, frame, moves[:, :steps])
        if self.readout is None:
            return self._film("rollout", steps, 1, frame, moves, steps)
        features, drawn = self.features(frame), []
        for _ in range(steps):
            features = self.move_features(features, moves)
            drawn.append(self.readout(features))
        return torch.stack(drawn, dim=1)

    def _film(self, call: str, steps: int, shown: int, *given: Any) -> Tensor:
        shape = (steps, *given[0].shape[-3:])
        wanted = f"B × steps × C × H × W frames (here {_spelt((len(given[0]), *shape))})"
        frames = self._call(call, wanted, shape, shown + steps, *given)
        if frames.is_complex():
            raise SeqsymError(
                f"{self.name}.{call}() must give real numbers, and it gave complex ones. "
                "Take their real part, or their size."
            )
        return frames.float()

    def _call(
        self, call: str, wanted: str, shape: Sequence[int | None] | None, frames: int, *given: Any
    ) -> Tensor:
        """Make a call, in as many parts as memory needs, and check the shape of its answer.

        `shape` is that of the answer for one sequence, where None allows any size, or any shape.
        `wanted` says the same in words. The call takes and gives `frames` frames for a sequence.
        """
        own: Any = partial(predict, self.model) if call == "predict" else getattr(self.model, call)
        total = len(given[0])
        calls = max(1, min(-(-total * frames // (self.most_frames or total * frames)), total // 2))
        parts = (x.tensor_split(calls) if isinstance(x, Tensor) else [x] * calls for x in given)
        answers = []
        for some in zip(*parts, strict=True):
            # The method gets copies, since it may work in place and we use the frames again.
            with as_set_by(self.model), explained(f"{self.name}.{call}()"):
                found = own(*(x.clone() if isinstance(x, Tensor) else x for x in some))
            count = len(some[0])
            if not fits(found, (count, *(shape or [None] * (getattr(found, "ndim", 1) - 1)))):
                raise SeqsymError(
                    f"{self.name}.{call}() must give {wanted}, "
                    f"and for B = {count} it gave {described(found)}."
                )
            answers.append(found.to(self.device))
        return torch.cat(answers) if calls > 1 else answers[0]

    def future(self, frames: Tensor, horizon: int | None = None) -> Tensor:
        """Return the frames that follow the context, as far as the horizon that is scored."""
        return frames[:, self.context :][:, : horizon or self.horizon]

    def chunks(
        self, sequences: Sequences, title: str, indices: range | None = None
    ) -> Iterator[Integers]:
        """Yield a split's indices in shuffled batches, so that no model sees which are pairs."""
        chosen = index_array(range(len(sequences)) if indices is None else indices)
        shuffled = chosen[Draws(0, sequences.split.name, chosen).bits(title).argsort()]
        size = max(2, BATCH_VALUES // (sequences.length * prod(sequences.frame_shape)))
        with progress(f"Scoring {sequences.split.name}: {title}", len(shuffled)) as bar:
            for chunk in np.array_split(shuffled, max(1, len(shuffled) // size)):
                yield chunk
                bar.advance(len(chunk))

    def frames(self, sequences: Sequences, indices: Indices) -> Tensor:
        """Return sequences as a method takes them: floats in 0…1, B × T × C × H × W."""
        return as_floats(sequences.batch(indices, self.device).frames)

    def shown(self, frames: Tensor) -> Tensor:
        """Return a copy of the context frames. A view would let a model reach the later frames."""
        return frames[:, : self.context].clone()

    def last_shown(self, frames: Tensor) -> Tensor:
        return frames[:, self.context - 1].clone()


def most_frames(task: Task, batch_size: int) -> int:
    """Return how many frames one call may handle in scoring.

    With no gradients to keep, a frame takes under half the memory that it does in training.
    """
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
    """Allow or forbid TF32 arithmetic inside a `with` statement.

    torch has an older and a newer setting for this, and raises an error where the two disagree. So
    both are set, the older first, and both are put back as they were.
    """
    backends: Any = torch.backends
    matmuls, cudnn = [backends.cuda.matmul, backends.mkldnn.matmul], backends.cudnn
    parts = [*matmuls, cudnn.conv, cudnn.rnn, backends.mkldnn.conv, backends.mkldnn.rnn]
    newer = [part.fp32_precision for part in parts]
    # torch refuses to tell the older setting while the newer ones differ among themselves.
    for part in parts:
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
    """Seed torch, NumPy and `random` inside a `with` statement, and restore their states after."""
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
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Put the tensors' values back afterwards, since a model may change them even as it answers."""
    held = [(tensor, tensor.detach().clone()) for tensor in tensors]
    yield
    for tensor, before in held:
        tensor.data.copy_(before)


@contextmanager
def scoring(model: object) -> Iterator[None]:
    """Run a model in evaluation mode and full float32, with no gradients and a fixed seed."""
    mode = evaluating(model) if isinstance(model, nn.Module) else nullcontext()
    with seeded(0), mode, torch.no_grad(), tf32(False):
        yield
