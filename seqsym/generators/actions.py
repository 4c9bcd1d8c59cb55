"""An action is the true motion from one frame to the next. Only a method with `act` gets them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from seqsym.generators.sequences import Batch, Sequences

NO_ACTIONS = (
    "the data has none that can be used. Clips need `actions` of finite numbers for every step, or "
    "else velocities and no `actions`; shards of clips need their --source too"
)
LOOKED_AT = 256
"""A factor moves if it does so in any of this many training sequences."""


@dataclass(frozen=True)
class Actions:
    """The actions of one dataset."""

    size: int
    """How many numbers an action has."""
    of: Callable[[Batch], Tensor]
    """Gives a batch's B × (T − 1) × size actions, as float32 on the CPU."""
    sha256: str | None = None
    """A user's recorded actions are no part of their source's hash, so they have their own."""


def from_labels(train: Sequences) -> Actions | None:
    """Return the actions that the velocities imply, or None if the labels have no moving factor."""
    batch = train.batch(range(min(LOOKED_AT, len(train))))
    moving = [name for name in batch.velocity if _changes(batch, name).any()]
    return Actions(len(moving), partial(_of_factors, moving)) if moving else None


def _of_factors(names: list[str], batch: Batch) -> Tensor:
    return torch.stack([_changes(batch, name) for name in names], dim=-1).float()


def _changes(batch: Batch, name: str) -> Tensor:
    """Return the change at each step of a factor that is start + velocity·t + acceleration·t²/2."""
    velocity, halfway = batch.velocity[name], torch.arange(batch.frames.shape[1] - 1) + 0.5
    acceleration = batch.acceleration.get(name, torch.zeros_like(velocity))
    return velocity[:, None] + acceleration[:, None] * halfway
