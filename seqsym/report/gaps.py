"""Whether the gap between two rows is more than noise."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from seqsym.bench.result import Result
from seqsym.scores.score import Column

CONFIDENCE = 0.95


def gap(
    names: tuple[str, str], rows: tuple[Sequence[Result], Sequence[Result]], column: Column
) -> str:
    """A few sentences on the difference of two rows in one of the headline errors.

    The noise from seeds and that from the draw of the test pairs are added, and the interval is
    Student's, with the Welch–Satterthwaite degrees of freedom. Both rows are scored on the same
    pairs, so the second is the noise of their differences pair by pair.
    """
    from scipy import stats  # which takes half a second, and most tables have one row

    runs = [[run for run in row if column.read(run.metrics) is not None] for row in rows]
    seeds = [[float(column.read(run.metrics) or 0) for run in row] for row in runs]
    noises = [(float(stats.sem(values)), len(values) - 1) for values in seeds if len(values) > 1]
    over, left_out = ["seeds"] if noises else [], []
    if single := [name for name, values in zip(names, seeds, strict=True) if len(values) == 1]:
        left_out.append(
            f"With one seed of {' and of '.join(single)}, it leaves out how much training varies "
            "from seed to seed, which is often more."
        )

    each = [[run.pair_errors().get(column.key) for run in row] for row in runs]
    counts = {0 if errors is None else len(errors) for row in each for errors in row}
    if len(counts) == 1 and (pairs := min(counts) // 2) > 1:
        first, second = (np.mean(np.array(row, float), axis=0) for row in each)
        by_pair = (first - second)[: 2 * pairs].reshape(pairs, 2).mean(1)
        noises.append((float(stats.sem(by_pair)), pairs - 1))
        over.append(f"{pairs:,} test pairs")
    else:
        left_out.append("It leaves out the draw of the test pairs, whose errors are not at hand.")

    difference = fmean(seeds[0]) - fmean(seeds[1])
    head = f"In {column.title} error, {names[0]} minus {names[1]} is {difference:.2f}"
    if not (variance := sum(error**2 for error, _ in noises)):
        return f"{head}. An interval needs more seeds, or the errors of the test pairs."
    freedom = variance**2 / sum(error**4 / degrees for error, degrees in noises)
    low, high = stats.t.interval(CONFIDENCE, freedom, difference, variance**0.5)
    verdict = "within the noise" if low <= 0 <= high else "more than that noise"
    interval = f"{CONFIDENCE:.0%} interval of {low:.2f} to {high:.2f} over {' and '.join(over)}"
    return " ".join([f"{head}, with a {interval}: {verdict}.", *left_out])
