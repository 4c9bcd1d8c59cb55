"""Naming the best settings of a search, on `val`."""

from collections.abc import Iterable, Iterator

from seqsym.bench.result import Result
from seqsym.report.columns import Column
from seqsym.report.tables import grouped, run_rows


def best_on_val(results: Iterable[Result]) -> Iterator[str]:
    """A sentence for each method that was run with several settings on the same data."""
    trained = [result for result in results if result.origin == "bench"]
    for rivals in grouped(trained, lambda result: (result.data.identity, result.method)):
        score = rivals[0].settings["select"]
        path = ("val", score, "mean" if score == "transition_probe" else 0)
        rows = list(run_rows(rivals, [Column("val", score, path)]))
        # Averaged over its good seeds alone, a setting that diverges would look better than it is.
        sound = [row for row in rows if row.values and all(r.metrics for r in row.results)]
        if len(rows) > 1 and sound:
            best = min(sound, key=lambda row: row.values["val"].mean)
            yield (
                f"Best on val of {rivals[0].dataset}: {best.name}, "
                f"with {score.replace('_', ' ')} {best.values['val'].mean:.4g}."
            )
        elif len(rows) > 1 and not any(row.values for row in rows):
            yield (
                f"{rivals[0].method} has no {score.replace('_', ' ')} on val, so none is named "
                "the best. Pick another score with `--set select=…`."
            )
