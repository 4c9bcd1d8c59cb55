"""Scores of the transition matrices themselves."""

import torch
from torch import Tensor


def orthogonality(matrices: Tensor) -> float:
    """The mean of ‖I − M·Mᵀ‖²."""
    matrices = matrices.double()
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    return float((identity - matrices @ matrices.mT).square().sum((1, 2)).mean())
