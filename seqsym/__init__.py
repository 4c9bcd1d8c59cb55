"""The benchmark for learning symmetries from sequences."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqsym.errors import SeqsymError

if TYPE_CHECKING:
    from seqsym.api import check_method as check_method
    from seqsym.api import dataset as dataset
    from seqsym.api import evaluate as evaluate
    from seqsym.api import run as run
    from seqsym.baselines.method import Method as Method
    from seqsym.baselines.method import Task as Task
    from seqsym.bench.run import load as load
    from seqsym.leaderboard.verify import pretrained as pretrained
    from seqsym.predicting import predict as predict
    from seqsym.scores.diagonalize import block_diagonalize as block_diagonalize
    from seqsym.scores.score import score as score

# torch's threads wait for each other by spinning, for milliseconds on end. Beside other work, that
# can make a step a hundred times slower. OpenMP reads these when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

__version__ = "0.2.0"

# These names are imported on first use, so that `seqsym --help` does not wait for torch.
_HOMES = {
    "Method": "baselines.method",
    "Task": "baselines.method",
    "block_diagonalize": "scores.diagonalize",
    "check_method": "api",
    "dataset": "api",
    "evaluate": "api",
    "load": "bench.run",
    "predict": "predicting",
    "pretrained": "leaderboard.verify",
    "run": "api",
    "score": "scores.score",
}
__all__ = ["SeqsymError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "figures":
        return import_module("seqsym.figures")
    if name not in _HOMES:
        raise AttributeError(f"module 'seqsym' has no attribute {name!r}")
    return getattr(import_module(f"seqsym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
