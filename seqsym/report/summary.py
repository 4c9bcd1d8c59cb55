"""What is printed when runs end."""

from collections.abc import Sequence

from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES
from seqsym.report.formats import render
from seqsym.report.search import best_on_val
from seqsym.report.tables import tables


def summary(results: Sequence[Result]) -> str:
    pictures = (result.folder / FIGURES / "predictions.png" for result in results)
    lines = [*best_on_val(results), *(f"Picture: {path}" for path in pictures if path.exists())]
    return "\n".join([render(tables(results), topics=("errors", "probes")), "", *lines]).rstrip()
