"""The baselines predict with no training and see no motion, so they show what a score is worth."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.sequences import Sequences, as_floats

BLURRED_LAST = "blurred-last"
UNTRAINED = ("black", "copy-last", "mean-frame", BLURRED_LAST)
MEAN_OVER = 4096
"""The mean frame is the mean of the frames of this many training sequences."""
FITTED_OVER = 1024
"""The weights of blurred-last are fitted to at most this many sequences."""
COLOUR_BLURS, GREY_BLURS = (1, 2, 4, 8), (2, 4)
"""blurred-last mixes Gaussian blurs of these widths, in pixels, of the frame and of its grey."""


class CopyLast:
    def predict(self, context: Tensor, steps: int) -> Tensor:
        return context[:, -1:].expand(-1, steps, -1, -1, -1)


@dataclass
class Constant:
    frame: Tensor

    def predict(self, context: Tensor, steps: int) -> Tensor:
        return self.frame.to(context).expand(len(context), steps, *context.shape[2:])


@dataclass
class BlurredLast:
    """This predicts a mix of the last context frame, six blurs of it, and the mean frame."""

    mean_frame: Tensor
    weights: Tensor
    """Each horizon has a row of eight weights. The last row also serves all further horizons."""

    @classmethod
    def fitted(cls, mean_frame: Tensor, sequences: Sequences) -> "BlurredLast":
        """Find the weights that have the least squared error on these sequences."""
        context, grams, products = sequences.recipe.context, [], []
        for chunk in sequences.chunks(min(FITTED_OVER, len(sequences))):
            frames = as_floats(sequences.batch(chunk).frames)
            pictures = _pictures(frames[:, context - 1], mean_frame).flatten(2).double()
            grams.append((pictures @ pictures.mT).sum(0))
            products.append((pictures @ frames[:, context:].flatten(2).double().mT).sum(0))
        # Grey frames have two of the pictures twice, so the equations need the pseudo-inverse.
        inverse = torch.linalg.pinv(torch.stack(grams).sum(0), rtol=1e-12, hermitian=True)
        return cls(mean_frame, (inverse @ torch.stack(products).sum(0)).T.float())

    def predict(self, context: Tensor, steps: int) -> Tensor:
        weights = self.weights[torch.arange(steps).clamp(max=len(self.weights) - 1)]
        pictures = _pictures(context[:, -1], self.mean_frame)
        return (weights @ pictures.flatten(2)).clamp(0, 1).unflatten(2, context.shape[2:])


def _pictures(frames: Tensor, mean_frame: Tensor) -> Tensor:
    """Return the eight pictures that blurred-last mixes for each frame, as B × 8 × C × H × W."""

    def blurred(some: Tensor, sigma: float) -> Tensor:
        height, width = some.shape[-2:]
        return _blur_matrix(height, sigma) @ some @ _blur_matrix(width, sigma).T

    blurs = [blurred(frames, sigma) for sigma in COLOUR_BLURS]
    greys = [blurred(frames.mean(1, keepdim=True), sigma) for sigma in GREY_BLURS]
    return torch.stack(torch.broadcast_tensors(frames, *blurs, *greys, mean_frame), dim=1)


@cache
def _blur_matrix(size: int, sigma: float) -> Tensor:
    """Return the matrix that blurs a line of pixels, whose ends are repeated outwards."""
    from scipy.ndimage import gaussian_filter1d  # This import is slow, and most commands skip it.

    return torch.from_numpy(gaussian_filter1d(np.eye(size), sigma, axis=0, mode="nearest")).float()


def untrained(train: Sequences, val: Sequences) -> dict[str, CopyLast | Constant | BlurredLast]:
    """Return the baselines by name. blurred-last is fitted to `val`."""
    count = min(MEAN_OVER, len(train))
    sums = [as_floats(train.batch(chunk).frames).sum((0, 1)) for chunk in train.chunks(count)]
    mean = torch.stack(sums).sum(0) / (count * train.length)
    return {
        "black": Constant(torch.zeros(())),
        "copy-last": CopyLast(),
        "mean-frame": Constant(mean),
        BLURRED_LAST: BlurredLast.fitted(mean, val),
    }
