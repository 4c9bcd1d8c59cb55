"""Trying each of a model's calls on a few sequences, so that a mistake shows before the work."""

from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.code import explained
from seqsym.baselines.method import can, predict
from seqsym.errors import SeqsymError
from seqsym.scores.subject import Subject, scoring

SEQUENCES, STEPS = 5, 2
"""Unlike the sizes of the other axes, so that two swapped axes are noticed."""


def check_calls(subject: Subject, name: str, frames: Tensor) -> None:
    """Of the calls that the scores make, on whole training sequences."""
    model, count = subject.model, len(frames)
    if can(model, "rollout") and not can(model, "transition"):
        raise SeqsymError(f"{name} has rollout() but no transition() to give it moves. Add one.")
    if not any(can(model, call) for call in ("predict", "transition", "features")):
        raise SeqsymError(
            f"{name} has nothing to score. Add predict(), transition() or features()."
        )

    def tried(call: str, wanted: str, shape: tuple[int | None, ...] | None, *given: Any) -> Tensor:
        with explained(f"{name}.{call}()"):
            found = predict(model, *given) if call == "predict" else getattr(model, call)(*given)
        if not _fits(found, shape or (count, *[None] * (getattr(found, "ndim", 1) - 1))):
            raise SeqsymError(
                f"{name}.{call}() must give {wanted}, and for B = {count} it gave {_shape(found)}."
            )
        return found

    film = (count, STEPS, *frames.shape[2:])
    as_film = f"B × steps × C × H × W frames (here {' × '.join(map(str, film))})"
    with scoring(model):
        if can(model, "features"):
            tried("features", "B × D numbers", (count, None), frames[:, 0].clone())
        if can(model, "transition"):
            moves = tried("transition", "one tensor with B first", None, subject.shown(frames))
            if can(model, "matrix"):
                tried("matrix", "B × a × a matrices", (count, None, None), moves)
            if can(model, "rollout"):
                tried("rollout", as_film, film, subject.last_shown(frames), moves, STEPS)
        if can(model, "predict"):
            tried("predict", as_film, film, subject.shown(frames), STEPS)


def check_training(model: Any, name: str, frames: Tensor) -> None:
    if not can(model, "loss"):
        raise SeqsymError(f"{name} has no loss() to train on. Add one, or use seqsym.evaluate.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SeqsymError(f"{name} has no parameters to train. Use seqsym.evaluate to score it.")
    for call in filter(lambda call: can(model, call), ("loss", "warmup_loss")):
        with explained(f"{name}.{call}()"), torch.enable_grad():
            loss = getattr(model, call)(frames)
            if not _fits(loss, ()):
                raise SeqsymError(f"{name}.{call}() must give a scalar, not {_shape(loss)}.")
            if not loss.requires_grad:
                raise SeqsymError(f"{name}.{call}() has no gradient. Is something detached?")
            loss.backward()
    if can(model, "optimizer"):
        with explained(f"{name}.optimizer()"):
            optimizer = model.optimizer(1e-3)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise SeqsymError(f"{name}.optimizer() must give one torch optimiser.")
        with explained(f"A step of {name}'s optimiser"):
            optimizer.step()


def _fits(found: object, shape: tuple[int | None, ...]) -> bool:
    if not isinstance(found, Tensor) or found.ndim != len(shape):
        return False
    return all(wanted in (None, size) for wanted, size in zip(shape, found.shape, strict=True))


def _shape(found: object) -> str:
    if not isinstance(found, Tensor):
        return "None" if found is None else f"a {type(found).__name__}"
    return " × ".join(map(str, found.shape)) or "a scalar"
