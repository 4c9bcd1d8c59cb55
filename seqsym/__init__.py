"""The benchmark for learning symmetries from sequences."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqsym.errors import SeqsymError

if TYPE_CHECKING:
    from seqsym.api import evaluate, run
    from seqsym.baselines.method import Method, Task
    from seqsym.bench.folder import load
    from seqsym.leaderboard.weights import pretrained
    from seqsym.scores.diagonalize import block_diagonalize
    from seqsym.shards.dataset import dataset

__version__ = "0.1.0"
__all__ = [
    "Method",
    "SeqsymError",
    "Task",
    "block_diagonalize",
    "dataset",
    "evaluate",
    "load",
    "pretrained",
    "run",
]

# Imported on first use, so that `seqsym --help` does not wait for torch.
_HOMES = {
    "Method": "baselines.method",
    "Task": "baselines.method",
    "block_diagonalize": "scores.diagonalize",
    "dataset": "shards.dataset",
    "evaluate": "api",
    "load": "bench.folder",
    "pretrained": "leaderboard.weights",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seqsym' has no attribute {name!r}")
    return getattr(import_module(f"seqsym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
