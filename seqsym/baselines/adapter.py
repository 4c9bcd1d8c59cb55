"""A model on NumPy arrays, made to look like one on tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqsym.baselines.method import can

CALLS = ("features", "transition", "matrix", "rollout", "predict")


class OnArrays:
    """Has just the calls that `model` has."""

    def __init__(self, model: Any) -> None:
        self.any_context = getattr(model, "any_context", False)
        for call in CALLS:
            if can(model, call) and hasattr(model, call):
                setattr(self, call, partial(_through_numpy, getattr(model, call)))


def _through_numpy(function: Callable[..., Any], *given: Any) -> Any:
    found = function(*(x.numpy().copy() if isinstance(x, Tensor) else x for x in given))
    # What is no array stays as it is, for the check of the calls to name.
    return torch.from_numpy(np.array(found)) if hasattr(found, "__array__") else found
