"""The warm-up: the first steps of training, in which a method may have another loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqsym.baselines.predictor import Predictor


@contextmanager
def warming_up(model: Any) -> Iterator[str]:
    """Adapt a model for a step of the warm-up, and give the name of the call that has its loss.

    That call is `warmup_loss`, unless a subclass has overridden `loss` alone. Then its `loss` must
    count from the first step, and the built-in loss that it builds on becomes the warm-up's.
    """
    written = (vars(cls) for cls in type(model).__mro__)
    newest = next((own for own in written if own.get("warmup_loss") or own.get("loss")), None)
    if newest and newest.get("warmup_loss"):
        yield "warmup_loss"
    elif isinstance(model, Predictor):
        vars(model)["_objective"] = model.warmup_loss
        try:
            yield "loss"
        finally:
            del vars(model)["_objective"]
    else:
        yield "loss"
