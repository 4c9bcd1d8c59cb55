"""Whether the disk has room for runs."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch

from seqsym.bench.run import Run
from seqsym.files import check_room
from seqsym.scores.subject import seeded

OTHER_BYTES = 10_000_000
"""A run's figures, predictions, log and result."""
CHECKPOINT_COPIES = 6
"""The weights and Adam's two moments, twice: the old checkpoint stays until the new is whole."""


def check_room_for(runs: Sequence[Run], at_once: int = 1) -> None:
    sizes = {kind: _weight_bytes(run) for kind, run in {run.kind: run for run in runs}.items()}
    weights = sorted(sizes[run.kind] for run in runs)
    needed = sum(weights) + OTHER_BYTES * len(runs) + CHECKPOINT_COPIES * sum(weights[-at_once:])
    if runs:
        check_room(runs[0].folder.parent, needed, "The runs", "Make room, or choose another --out.")


def _weight_bytes(run: Run) -> int:
    # Ours can be built from shapes alone, which costs nothing. A user's may need real numbers.
    with seeded(0), nullcontext() if run.method.code else torch.device("meta"):
        model = run.method.build(run.config.task, run.config.options)
    return sum(parameter.nbytes for parameter in model.parameters())
