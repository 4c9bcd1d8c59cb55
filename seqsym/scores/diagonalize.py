"""This module block-diagonalises many matrices at once. docs/scores.md describes the search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from seqsym.errors import SeqsymError

MAX_SIZE = 128
COMPONENTS = 64
STARTS = 8
ROUNDS = ((250, 0.02), (150, 0.005))
"""Each round of the search takes this many steps of Adam, from this learning rate down to zero."""


@dataclass(frozen=True)
class Basis:
    """A change of basis splits a family of matrices into the same diagonal blocks."""

    change_of_basis: Any
    """This U makes each U·M·U⁻¹ block-diagonal. It is an array or a tensor, as each M was."""
    blocks: list[list[int]]
    """Each block is a list of row numbers. The blocks that move most come first."""


def block_loss(matrices: Tensor) -> Tensor:
    """Return the paper's measure of each matrix, which is 0 if diagonal and grows as rows mix."""
    shared = matrices.abs() @ matrices.abs().mT
    degrees = shared.sum(-1)
    return torch.where(degrees > 0, 1 - shared.diagonal(dim1=-2, dim2=-1) / degrees, 0).sum(-1)


def in_basis(change: Tensor, matrices: Tensor) -> Tensor:
    return change @ matrices @ torch.linalg.inv(change)


def block_diagonalize(matrices: Any, threshold: float = 0.5) -> Basis:
    """Find one change of basis that splits all the matrices into the same small blocks.

    Args:
        matrices: N × a × a real numbers, as an array or a tensor.
        threshold: Two rows share a block if the entries between them are this large, relative
            to each row's largest. Lower it for fewer and larger blocks.
    """
    # Gradients are needed here, whatever the caller has switched off.
    with torch.inference_mode(False), torch.enable_grad():
        family = _checked(matrices)
        family = family / family.abs().max().clamp_min(1e-300)
        change = _start(_components(family))
        for steps, rate in ROUNDS:
            change = _sparsify(_components(in_basis(change, family)), steps, rate) @ change
        blocks = _read_blocks(in_basis(change, family), threshold)
        change = _polish(_components(in_basis(change, family)), blocks) @ change

    change = change[np.concatenate(blocks)] / change.norm(dim=1).mean()
    ends = np.cumsum([len(block) for block in blocks]).tolist()
    rows = [list(range(end - len(block), end)) for block, end in zip(blocks, ends, strict=True)]
    if isinstance(matrices, Tensor):
        return Basis(change.to(matrices.device, torch.result_type(matrices, 1.0)), rows)
    return Basis(change.numpy(), rows)


def _checked(matrices: Any) -> Tensor:
    try:
        array = np.asarray(matrices.detach().cpu() if isinstance(matrices, Tensor) else matrices)
    except (ValueError, TypeError) as error:
        raise SeqsymError(f"The matrices must be one N × a × a array: {error}") from None
    if array.ndim != 3 or array.shape[1] != array.shape[2] or not array.size:
        raise SeqsymError(f"The matrices must be N × a × a, and their shape is {array.shape}.")
    if array.shape[1] > MAX_SIZE:
        raise SeqsymError(f"The matrices have {array.shape[1]} rows, and the limit is {MAX_SIZE}.")
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise SeqsymError("The matrices must hold real, finite numbers.")
    return torch.from_numpy(array.astype(np.float64))


def _traceless(family: Tensor) -> Tensor:
    """Take from each matrix its multiple of the identity, which is the same in every basis."""
    means = family.diagonal(dim1=1, dim2=2).mean(1)
    return family - means[:, None, None] * torch.eye(family.shape[1])


def _components(family: Tensor) -> Tensor:
    """Return the family's principal components: a few matrices in which the noise averages out."""
    _, weights, directions = torch.linalg.svd(_traceless(family).flatten(1), full_matrices=False)
    components = (weights[:, None] * directions)[:COMPONENTS].unflatten(1, family.shape[1:])
    return components / components.norm().clamp_min(1e-12)


def _spread(components: Tensor) -> Tensor:
    """Return the L1 norm of the entries off the diagonal, which is least where they are sparse."""
    sizes = (components.square().sum(0) + 1e-10).sqrt()
    return sizes.sum() - sizes.trace()


def _start(components: Tensor) -> Tensor:
    """Return a first change of basis, made of the eigenvectors of a random mixture of the matrices.

    Each such eigenvector lies within one block. A few mixtures are tried, and the best is kept.
    """
    draws, size = torch.Generator().manual_seed(0), components.shape[1]
    starts = [torch.eye(size, dtype=torch.double)]
    for weights in torch.randn(STARTS, len(components), 1, 1, generator=draws):
        values, vectors = torch.linalg.eig((weights * components).sum(0))
        real = torch.where(values.imag >= 0, vectors.real, vectors.imag)
        if torch.linalg.cond(real) < 1e8:
            starts.append(torch.linalg.inv(real))
    return min(starts, key=lambda start: float(_spread(in_basis(start, components))))


def _sparsify(components: Tensor, steps: int, rate: float) -> Tensor:
    change = torch.eye(components.shape[1], dtype=torch.double, requires_grad=True)
    adam = torch.optim.Adam([change], rate)
    for step in range(steps):
        adam.param_groups[0]["lr"] = rate * (1 - step / steps)
        adam.zero_grad()
        _spread(in_basis(change, components)).backward()
        adam.step()
    return change.detach()


def _read_blocks(family: Tensor, threshold: float) -> list[list[int]]:
    sizes = _traceless(family).square().mean(0)
    links = ((sizes + sizes.T) / 2).sqrt().fill_diagonal_(0)
    largest = torch.maximum(links.amax(1), family.std(0, correction=0).diagonal())
    strong = links >= threshold * torch.outer(largest, largest).sqrt()
    # Rows that never move hold only noise, in which some entries are the largest all the same.
    weak = links[~strong.clone().fill_diagonal_(True)]
    floor = max(
        3 * float(weak.median()) if len(weak) else 0, 0.01 * float(sizes.max().sqrt()), 1e-9
    )
    count, owners = connected_components((strong & (links > floor)).numpy())
    blocks = [np.flatnonzero(owners == block).tolist() for block in range(count)]
    return sorted(blocks, key=lambda rows: -float(largest[rows].mean()))


def _polish(components: Tensor, blocks: list[list[int]]) -> Tensor:
    """Return a small change of basis that removes, by least squares, what is outside the blocks."""
    size = components.shape[1]
    outside = torch.ones(size, size, dtype=torch.double)
    for rows in blocks:
        outside[np.ix_(rows, rows)] = 0
    nudge = torch.zeros_like(outside, requires_grad=True)
    search = torch.optim.LBFGS(
        [nudge], max_iter=60, tolerance_change=1e-16, line_search_fn="strong_wolfe"
    )

    def left_outside() -> Tensor:
        search.zero_grad()
        left = (outside * in_basis(torch.eye(size) + outside * nudge, components)).square().sum()
        left.backward()
        return left.detach()

    search.step(left_outside)
    return torch.eye(size) + outside * nudge.detach()
