"""One run, from wherever it has got to, through to its pictures; here or in another process."""

import traceback
from pathlib import Path

import torch
from pydantic import BaseModel

from seqsym.bench.config import Config, Paths
from seqsym.bench.folder import open_run
from seqsym.bench.machine import choose_device
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES, Run
from seqsym.errors import SeqsymError
from seqsym.report.figures import draw_films


def carry_out(run: Run, device: torch.device, force: bool = False) -> Result:
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    result = run.execute(device, force)
    predicts = "prediction_error" in result.metrics.get("test", {})
    if predicts and not (run.folder / FIGURES / "predictions.png").exists():
        draw_films(run.subject(device), run.data, result)
    return result


class Job(BaseModel):
    """A run, in a form that can be sent."""

    config: Config
    folder: Path
    device: str | None
    force: bool = False

    def __call__(self) -> None:
        run = open_run(self.folder, Paths(), config=self.config)
        carry_out(run, choose_device(self.device), self.force)


def cause(error: Exception) -> str:
    """Why a run failed. An error that is not a known kind also shows where it came from."""
    if not isinstance(error, SeqsymError | OSError):
        traceback.print_exception(error)
    return str(error) if isinstance(error, SeqsymError) else f"{type(error).__name__}: {error}"
