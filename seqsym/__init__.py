"""The benchmark for learning symmetries from sequences."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqsym.errors import SeqsymError

if TYPE_CHECKING:
    from seqsym.api import dataset as dataset
    from seqsym.api import evaluate as evaluate
    from seqsym.api import run as run
    from seqsym.baselines.method import Method as Method
    from seqsym.baselines.method import Task as Task
    from seqsym.bench.run import load as load
    from seqsym.leaderboard.verify import pretrained as pretrained
    from seqsym.scores.diagonalize import block_diagonalize as block_diagonalize

__version__ = "0.1.0"

# Imported on first use, so that `seqsym --help` does not wait for torch.
_HOMES = {
    "Method": "baselines.method",
    "Task": "baselines.method",
    "block_diagonalize": "scores.diagonalize",
    "dataset": "api",
    "evaluate": "api",
    "load": "bench.run",
    "pretrained": "leaderboard.verify",
    "run": "api",
}
__all__ = ["SeqsymError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seqsym' has no attribute {name!r}")
    return getattr(import_module(f"seqsym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
