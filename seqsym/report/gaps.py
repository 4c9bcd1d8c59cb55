"""This module says whether the gap between two rows is more than noise."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from seqsym.bench.result import PAIR_ERRORS, Result
from seqsym.scores.errors import CLIP
from seqsym.scores.score import Column
from seqsym.sources.source import Integers

CONFIDENCE = 0.95


class Noise(NamedTuple):
    """This is one source of noise in a difference of means."""

    standard_error: float
    freedom: int
    """The standard error was estimated with this many degrees of freedom."""
    source: str


def gap(
    names: tuple[str, str], rows: tuple[Sequence[Result], Sequence[Result]], column: Column
) -> str:
    """Describe, in a few sentences, the difference of two rows in one of the headline errors.

    The noise from seeds and that from the draw of the test sequences are added, and the interval is
    Student's, with the Welch–Satterthwaite degrees of freedom.
    """
    from scipy import stats  # This import takes half a second, and most tables have one row.

    runs = [[run for run in row if column.read(run.metrics) is not None] for row in rows]
    seeds = [[float(column.read(run.metrics) or 0) for run in row] for row in runs]
    noises = [Noise(float(stats.sem(s)), len(s) - 1, "seeds") for s in seeds if len(s) > 1]
    left_out = []
    if single := [name for name, values in zip(names, seeds, strict=True) if len(values) == 1]:
        left_out.append(
            f"With one seed of {' and of '.join(single)}, it leaves out how much training varies "
            "from seed to seed, which is often more."
        )
    if isinstance(draw := _noise_of_the_draw(runs, column), Noise):
        noises.append(draw)
    else:
        left_out.append(f"It leaves out the draw of {draw}.")

    difference = fmean(seeds[0]) - fmean(seeds[1])
    head = f"In {column.title} error, {names[0]} minus {names[1]} is {difference:.2f}"
    if not (variance := sum(noise.standard_error**2 for noise in noises)):
        why = f", since it leaves out the draw of {draw}" if isinstance(draw, str) else ""
        return f"{head}. An interval needs more seeds{why}."
    freedom = variance**2 / sum(noise.standard_error**4 / noise.freedom for noise in noises)
    low, high = stats.t.interval(CONFIDENCE, freedom, difference, variance**0.5)
    verdict = "within the noise" if low <= 0 <= high else "more than that noise"
    over = " and ".join(dict.fromkeys(noise.source for noise in noises))
    interval = f"{CONFIDENCE:.0%} interval of {low:.2f} to {high:.2f} over {over}"
    return " ".join([f"{head}, with a {interval}: {verdict}.", *left_out])


def _noise_of_the_draw(runs: Sequence[Sequence[Result]], column: Column) -> Noise | str:
    """Return the noise from the draw of the test sequences, or words on why it is not known.

    Both rows are scored on the same sequences, so this is the noise of their differences. The two
    sequences of a pair are not independent, and nor are the windows of one clip. Each pair or clip
    is therefore one cluster, and the standard error is the cluster-robust one.
    """
    each = [[run.pair_errors().get(column.key) for run in row] for row in runs]
    counts = {0 if errors is None else len(errors) for row in each for errors in row}
    if len(counts) > 1 or not (count := min(counts)):
        return "the test pairs, whose errors are not at hand"
    first, second = (np.mean(np.array(row, float), axis=0) for row in each)
    if "clips" not in runs[0][0].data.sources:
        clusters, unit = np.arange(count) // 2, "pairs"
    elif (clips := _clips_of_windows([run for row in runs for run in row], count)) is None:
        return "the test clips, which `seqsym eval` on one of the runs would record"
    else:
        clusters, unit = np.unique(clips, return_inverse=True)[1], "clips"
    totals = np.bincount(clusters, first - second - np.mean(first - second))
    if (size := len(totals)) < 2:
        return f"the test {unit}, of which there is only one"
    error = np.sqrt(np.square(totals).sum() * size / (size - 1)) / count
    return Noise(float(error), size - 1, f"{size:,} test {unit}")


def _clips_of_windows(runs: Sequence[Result], count: int) -> Integers | None:
    """Return the clip that each of `count` scored windows counts for, if some run records that."""
    for run in runs:
        with np.load(run.folder / PAIR_ERRORS, allow_pickle=False) as arrays:
            if CLIP in arrays:
                # A model that remembers contexts is scored only on the first of each pair.
                return arrays[CLIP][:: len(arrays[CLIP]) // count][:count]
    return None
