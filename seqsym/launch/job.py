"""One run, from wherever it has got to, through to its pictures."""

import torch

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES, Run
from seqsym.report.figures import draw_films


def carry_out(run: Run, device: torch.device, force: bool = False) -> Result:
    result = run.execute(device, force)
    if result.status == "finished" and not (run.folder / FIGURES).exists():
        draw_films(run.subject(device), run.data, result)
    return result
