"""This is the transition probe's ridge regression. It forms one Gram matrix for all penalties."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0)
HELD_OUT = 0.2
"""This share of the rows, at the end, is held out to choose each target's ridge penalty."""
ROWS, COLUMNS = 2048, 512
"""The features are taken in parts of this many rows and columns, which bounds the memory."""


class Fit(NamedTuple):
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]
    held_out: NDArray[np.float64]
    """These are the guesses for the held-out rows, from the fit to the other rows."""


def ridge(features: NDArray[Any], targets: NDArray[np.float64], device: torch.device) -> Fit:
    """Fit a ridge regression to the standardised features. Its weights apply to the raw ones.

    Each target gets the ridge penalty that does best on the held-out rows, and is then fitted to
    all of the rows.
    """
    device = device if device.type == "cuda" else torch.device("cpu")  # Apple GPUs lack float64.
    raw, y = torch.from_numpy(features).to(device), torch.from_numpy(targets).to(device)
    count, cut = len(raw), round(len(raw) * (1 - HELD_OUT))
    mean = sum((rows.double().sum(0) for rows in raw.split(ROWS)), y.new_zeros(())) / count
    squares = sum(((rows - mean).square().sum(0) for rows in raw.split(ROWS)), y.new_zeros(()))
    scale = torch.where(raw.amin(0) < raw.amax(0), (squares / count).sqrt(), 1)
    # With more features than rows, only the space that the rows span matters.
    span = torch.linalg.qr(((raw - mean) / scale).T).Q if raw.shape[1] > count else None

    def standard(rows: Tensor) -> Tensor:
        x = (
            rows.double().sub_(mean).div_(scale)
            if rows.dtype != mean.dtype
            else (rows - mean) / scale
        )
        return x if span is None else x @ span

    size = min(raw.shape)
    gram, products, sums = y.new_zeros(size, size), y.new_zeros(size, y.shape[1]), y.new_zeros(size)

    def add(part: slice) -> None:
        for rows, truth in zip(raw[part].split(ROWS), y[part].split(ROWS), strict=True):
            x = standard(rows)
            for first in range(0, size, COLUMNS):  # Cholesky reads only the lower half.
                last = first + COLUMNS
                gram[first:last, :last].addmm_(x[:, first:last].T, x[:, :last])
            products.addmm_(x.T, truth)
            sums.add_(x.sum(0))

    def solve(penalty: float, rows: int) -> tuple[Tensor, Tensor]:
        """Return the weights and the offset for the first `rows`, which must have been added."""
        centre, level = sums / rows, y[:rows].mean(0)
        centred = gram.addr(sums, centre, alpha=-1)
        centred.diagonal().add_(penalty)
        lower = torch.linalg.cholesky(centred)
        half = torch.linalg.solve_triangular(lower, products - sums.outer(level), upper=False)
        weights = torch.linalg.solve_triangular(lower.T, half, upper=True)
        return weights, level - centre @ weights

    add(slice(cut))
    trials = [solve(penalty, cut) for penalty in PENALTIES]
    weights, offsets = (torch.stack(some) for some in zip(*trials, strict=True))
    guesses = torch.cat([standard(rows) @ weights for rows in raw[cut:].split(ROWS)], dim=1)
    guesses += offsets[:, None]
    best = (guesses - y[cut:]).square().mean(1).argmin(0)
    held_out = guesses.take_along_dim(best[None, None], dim=0)[0]

    add(slice(cut, None))
    chosen = torch.zeros_like(products)
    for number in best.unique().tolist():
        chosen = torch.where(best == number, solve(PENALTIES[number], count)[0], chosen)
    chosen = (chosen if span is None else span @ chosen) / scale[:, None]
    return Fit(*(part.cpu().numpy() for part in (chosen, y.mean(0) - mean @ chosen, held_out)))
