"""Baselines that need no training. They show what a score is worth."""

import torch
from torch import Tensor

from seqsym.generators.sequences import Sequences, as_floats

UNTRAINED = ("black", "copy-last", "mean-frame")
MEAN_OVER = 4096
"""The training sequences whose frames make the mean frame."""


class CopyLast:
    def predict(self, context: Tensor, steps: int) -> Tensor:
        return context[:, -1:].expand(-1, steps, -1, -1, -1)


class Constant:
    def __init__(self, frame: Tensor) -> None:
        self.frame = frame

    def predict(self, context: Tensor, steps: int) -> Tensor:
        return self.frame.to(context).expand(len(context), steps, *context.shape[2:])


def untrained(train: Sequences) -> dict[str, CopyLast | Constant]:
    count = min(MEAN_OVER, len(train))
    sums = [as_floats(train.batch(chunk).frames).sum((0, 1)) for chunk in train.chunks(count)]
    mean = torch.stack(sums).sum(0) / (count * train.length)
    return {
        "black": Constant(torch.zeros(())),
        "copy-last": CopyLast(),
        "mean-frame": Constant(mean),
    }
