"""What a method is. Built-in methods and users' own use this same door."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

CALLS = ("features", "transition", "matrix", "rollout", "predict", "move_features", "act")
Class = TypeVar("Class", bound=type)
Loss = Tensor | Mapping[str, Tensor]


@dataclass(frozen=True)
class Task:
    """What a method is told about its dataset."""

    size: int
    """Frames are size × size."""
    channels: int
    """A frame has 1 channel or 3."""
    context: int
    """A method infers the motion from this many frames."""
    predicted: int
    """This many frames follow the context in a training sequence."""
    width: float = 1.0
    """The paper's networks for this dataset have this width k."""
    blocks: int = 3
    """The paper's networks for this dataset have this many residual blocks."""
    actions: int = 0
    """An action has this many numbers. It is 0 if the data has no actions."""

    def unless_two_plus_one(self) -> str | None:
        """Return the objection of a method that is defined only for 2 + 1 frames, if it has one."""
        if (self.context, self.predicted) == (2, 1):
            return None
        return f"it is defined only for 2 + 1 frames, not {self.context} + {self.predicted}"


class Method(nn.Module):
    """A learner. Frames are floats in 0…1, B × T × C × H × W.

    Define whichever of these the method can do; each score asks for what it needs.

        loss(frames)                  of whole sequences: a scalar, or a dict of named scalars
        features(frame)               B × C × H × W -> B × D, for the probes
        transition(context)           any tensor with B first; B × a × a is read as M
        rollout(frame, moves, steps)  B × steps × C × H × W, from one frame and a transition alone
        predict(context, steps)       B × steps × C × H × W
        move_features(features, moves)  B × D: the next frame's, for a method with no decoder
        act(frame, actions)           B × steps × C × H × W, for a method that is given the motion

    docs/extending.md lists the optional extras, such as an optimiser of its own.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def predict(self: Any, context: Tensor, steps: int = 1) -> Tensor:
        """Predict B × steps × C × H × W frames. By default this rolls the transition out."""
        return self.rollout(context[:, -1], self.transition(context), steps)


def gpu_ready(cls: Class) -> Class:
    """Declares that a method or a network works with channels-last weights, and in a CUDA graph.

    A subclass does not inherit this, since its own code may not.
    """
    cls.gpu_ready = cls  # type: ignore[attr-defined]
    return cls


def is_gpu_ready(model: nn.Module) -> bool:
    parts = [type(model), *([type(model.nets)] if hasattr(model, "nets") else [])]
    return all(getattr(cls, "gpu_ready", None) is cls for cls in parts)


def can(model: object, call: str) -> bool:
    """Whether a model has a call, counting `predict` where it follows from the other two."""
    if call == "act":
        return is_given_the_motion(model)
    if call == "predict" and can(model, "transition") and can(model, "rollout"):
        return True
    own = getattr(model, call, None)
    return callable(own) and getattr(own, "__func__", None) is not Method.predict


def is_given_the_motion(model: object) -> bool:
    """Whether a model's class, or this class, defines `act(frame, actions)`.

    The name `actions`, there or in `loss`, tells it from a helper such as `act(latent, g)`.
    """
    if isinstance(model, OnArrays):
        return hasattr(model, "act")
    cls = model if isinstance(model, type) else type(model)
    act = inspect.getattr_static(cls, "act", None)
    if not inspect.isfunction(act):
        return False
    arguments = inspect.signature(act).parameters.values()
    needed = [a.name for a in arguments if a.default is a.empty and a.kind < a.VAR_POSITIONAL]
    loss = inspect.getattr_static(cls, "loss", None)
    of_loss = list(inspect.signature(loss).parameters) if inspect.isfunction(loss) else []
    return len(needed) == 3 and "actions" in (needed[2], *of_loss[2:3])


def start_training(model: Any) -> Any:
    """Put a model in training mode, except the parts that were frozen and put in evaluation mode.

    Such a part is as a rule pretrained, and training mode would overwrite its batch norms.
    """
    kept = {
        inner: inner.training
        for part in model.modules()
        if not part.training and part.state_dict()
        if not any(parameter.requires_grad for parameter in part.parameters())
        for inner in part.modules()
    }
    model.train()
    _set_modes(kept)
    return model


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode for a block, and then each of its parts back as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        _set_modes(modes)


def _set_modes(modes: Mapping[nn.Module, bool]) -> None:
    """Set each module's mode, from the outside in.

    This calls `train`, in which a layer may do work: an adapter takes itself out of its weight.
    """
    for module, training in modes.items():
        if module.training != training:
            module.train(training)


def total(loss: Loss) -> Tensor:
    return reduce(torch.add, loss.values()) if isinstance(loss, Mapping) else loss


def declarations(model: object) -> tuple[str, ...]:
    """List what a model, or its class, says that it learns from besides the training frames."""
    declared = getattr(model, "declares", ())
    words = [declared] if isinstance(declared, str) else list(map(str, declared))
    return tuple(dict.fromkeys([*words, *(["actions"] if is_given_the_motion(model) else [])]))


def predict(model: Any, context: Tensor, steps: int) -> Tensor:
    """Call `model.predict`, or its default for a model that does not inherit that."""
    if hasattr(model, "predict"):
        return model.predict(context, steps)
    return Method.predict(model, context, steps)


def frame_error(predicted: Tensor, truth: Tensor) -> Tensor:
    """Return the benchmark's error: squared, and summed over each frame's channels and pixels."""
    return (predicted - truth).square().sum((-3, -2, -1))


def in_float64(tensor: Tensor) -> Tensor:
    """Convert a tensor to float64. Apple's GPU lacks that, so from there it moves to the CPU."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def count_parameters(model: nn.Module) -> int:
    """Count a model's parameters, less any frozen copy of a trained part, such as a teacher."""

    def layout(module: nn.Module) -> list[tuple[str, torch.Size]]:
        return [(name, parameter.shape) for name, parameter in module.named_parameters()]

    def is_frozen(module: nn.Module) -> bool:
        return not any(parameter.requires_grad for parameter in module.parameters())

    trained = [layout(module) for module in model.modules() if not is_frozen(module)]
    # A teacher made by `deepcopy(self)` has the layout of the model's trained parameters, so that
    # layout is added too.
    trained.append([(n, p.shape) for n, p in model.named_parameters() if p.requires_grad])

    def copies(module: nn.Module) -> list[nn.Parameter]:
        if is_frozen(module):
            return list(module.parameters()) if layout(module) in trained else []
        return [parameter for child in module.children() for parameter in copies(child)]

    return sum(parameter.numel() for parameter in set(model.parameters()) - set(copies(model)))


def as_matrices(model: Any, moves: Tensor) -> Tensor | None:
    """Return the B × a × a matrices M in a model's transitions, if they have any."""
    matrices = model.matrix(moves) if can(model, "matrix") else moves
    square = matrices.ndim == 3 and matrices.shape[1] == matrices.shape[2]
    return matrices if square and not matrices.is_complex() else None


class OnArrays:
    """Makes a model on NumPy arrays look like one on tensors, with just the calls that it has."""

    def __init__(self, model: Any) -> None:
        self.any_context = getattr(model, "any_context", False)
        for call in CALLS:
            if can(model, call) and hasattr(model, call):
                setattr(self, call, partial(_through_numpy, getattr(model, call)))


def _through_numpy(function: Callable[..., Any], *given: Any) -> Any:
    found = function(*(x.numpy().copy() if isinstance(x, Tensor) else x for x in given))
    # An answer that is no array stays as it is, so that the check of the calls can describe it.
    return torch.from_numpy(np.array(found)) if hasattr(found, "__array__") else found
