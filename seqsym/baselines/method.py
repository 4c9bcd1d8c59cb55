"""What a method is. Built-in methods and users' own use this same door."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

CALLS = ("features", "transition", "matrix", "rollout", "predict", "move_features")
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Task:
    """What a method is told about its dataset."""

    size: int
    """Frames are size × size."""
    channels: int
    """1 or 3."""
    context: int
    """Frames to infer the motion from."""
    predicted: int
    """Frames that follow them in a training sequence."""
    width: float = 1.0
    """The paper's width k for this dataset's networks."""
    blocks: int = 3
    """The paper's number of residual blocks for them."""

    def unless_two_plus_one(self) -> str | None:
        """The objection of a method that is defined for no other lengths."""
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

    docs/extending.md lists the optional extras, such as an optimiser of its own.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def predict(self: Any, context: Tensor, steps: int = 1) -> Tensor:
        """The next B × steps × C × H × W frames. By default, the rollout of the transition."""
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
    if call == "predict" and can(model, "transition") and can(model, "rollout"):
        return True
    own = getattr(model, call, None)
    return callable(own) and getattr(own, "__func__", None) is not Method.predict


def declarations(model: object) -> tuple[str, ...]:
    """What a model, or its class, says that it learns from besides the training frames."""
    declared = getattr(model, "declares", ())
    return (declared,) if isinstance(declared, str) else tuple(map(str, declared))


def predict(model: Any, context: Tensor, steps: int) -> Tensor:
    """`model.predict`, also for models that do not inherit its default."""
    if hasattr(model, "predict"):
        return model.predict(context, steps)
    return Method.predict(model, context, steps)


def frame_error(predicted: Tensor, truth: Tensor) -> Tensor:
    """The benchmark's error: squared, and summed over each frame's channels and pixels."""
    return (predicted - truth).square().sum((-3, -2, -1))


def in_float64(tensor: Tensor) -> Tensor:
    """On its own device; but Apple's has no float64, so from there it moves to the CPU."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def count_parameters(model: nn.Module) -> int:
    """A frozen copy of a part that is trained, such as a teacher, does not count."""

    def layout(module: nn.Module) -> list[tuple[str, torch.Size]]:
        return [(name, parameter.shape) for name, parameter in module.named_parameters()]

    def is_frozen(module: nn.Module) -> bool:
        return not any(parameter.requires_grad for parameter in module.parameters())

    trained = [layout(module) for module in model.modules() if not is_frozen(module)]
    # A copy of the whole model lies inside it, and was made before it had that part.
    trained.append([(n, p.shape) for n, p in model.named_parameters() if p.requires_grad])

    def copies(module: nn.Module) -> list[nn.Parameter]:
        if is_frozen(module):
            return list(module.parameters()) if layout(module) in trained else []
        return [parameter for child in module.children() for parameter in copies(child)]

    return sum(parameter.numel() for parameter in set(model.parameters()) - set(copies(model)))


def as_matrices(model: Any, moves: Tensor) -> Tensor | None:
    """The B × a × a matrices M in a model's transitions, if they have any."""
    matrices = model.matrix(moves) if can(model, "matrix") else moves
    square = matrices.ndim == 3 and matrices.shape[1] == matrices.shape[2]
    return matrices if square and not matrices.is_complex() else None


class OnArrays:
    """A model on NumPy arrays, made to look like one on tensors. It has just that one's calls."""

    def __init__(self, model: Any) -> None:
        self.any_context = getattr(model, "any_context", False)
        for call in CALLS:
            if can(model, call) and hasattr(model, call):
                setattr(self, call, partial(_through_numpy, getattr(model, call)))


def _through_numpy(function: Callable[..., Any], *given: Any) -> Any:
    found = function(*(x.numpy().copy() if isinstance(x, Tensor) else x for x in given))
    # What is no array stays as it is, for the check of the calls to name.
    return torch.from_numpy(np.array(found)) if hasattr(found, "__array__") else found
