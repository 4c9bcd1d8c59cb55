"""Tells whether a method draws its frames in 0…255 or −1…1, where the benchmark has 0…1.

A poor method on the right scale must still be scored, and an untrained decoder may give any
numbers. So each sign here is one that such methods do not show.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import can, predict, total
from seqsym.errors import SeqsymError
from seqsym.scores.model import seeded

SCALES = {"0…255": (0, 255), "−1…1": (-1, 1)}
"""Each of the other scales has these values for black and for white."""


def check_frames(name: str, drawn: Tensor, truth: Tensor) -> None:
    """Refuse frames that fill another scale's range, or that match the truth only on that scale."""
    low, high = map(float, drawn.aminmax())
    dark = _share(drawn < -0.5)
    fills = {
        "0…255": -high / 8 < low and high < 512 and _share(drawn > 16) > 0.01,
        # On black, most pixels are near −1. On anything else, the values stop there.
        "−1…1": (low > -1.5 and high < 1.5 and dark > 0.5)
        or (-1.001 < low < -0.9 and high < 1.001 and dark > 0.1),
    }
    error = (drawn - truth).square().mean()
    for scale, (black, white) in SCALES.items():
        rescaled = ((drawn - black) / (white - black) - truth).square().mean()
        if fills[scale] or rescaled < min(error / 4, 0.9 * truth.var()):
            raise _refusal(f"{name} gave values from {low:.3g} to {high:.3g}, as if", scale)


def check_loss(name: str, model: Any, context: int, given: Sequence[Tensor]) -> None:
    """Refuse a loss whose gradient is that of the squared error on another scale.

    That shows before any training has taken the frames there.
    """
    frames, *actions = given
    truth, trained = frames[:, context:], [p for p in model.parameters() if p.requires_grad]

    def gradient(loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        flat = torch.cat([part.flatten().real.float() for part in parts])
        return flat / flat.norm()

    def error(black: float, white: float) -> Tensor:
        with seeded(0):
            if actions:
                drawn = model.act(frames[:, context - 1], actions[0][:, context - 1 :])
            else:
                drawn = predict(model, frames[:, :context], truth.shape[1])
        return (drawn - black - (white - black) * truth).square().sum()

    # Among a handful of parameters, two gradients can point alike by chance.
    if not (actions or can(model, "predict")) or sum(map(Tensor.numel, trained)) < 10:
        return
    with suppress(RuntimeError):  # A method's predictions need not have a gradient.
        with seeded(0):
            own = gradient(total(model.loss(*given)))
        usual = (own - gradient(error(0, 1))).norm()
        for scale, ends in SCALES.items() if usual > 1e-3 else ():
            if (own - gradient(error(*ends))).norm() < min(1e-3, usual / 10):
                raise _refusal(f"{name}.loss() trains its predictions as if", scale)


def _share(marks: Tensor) -> float:
    return float(marks.float().mean())


def _refusal(sign: str, scale: str) -> SeqsymError:
    return SeqsymError(f"{sign} frames were in {scale}. They are in 0…1, so scale yours to that.")
