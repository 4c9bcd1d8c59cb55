"""Errors on fresh sequences show whether a model has learnt the public splits by heart."""

import math
from collections.abc import Iterator

from torch import Tensor

from seqsym.scores.errors import sequence_errors
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Metrics, Splits, dig
from seqsym.scores.suite import TOLERANCE

STANDARD_ERRORS = 4.5
"""Errors on two draws of a split agree within this many standard errors of their difference. By
the normal approximation, an honest model fails one such comparison in 150,000."""


def fresh_disagreements(
    reported: Metrics, model: ScoredModel, public: Splits, fresh: Splits
) -> Iterator[str]:
    """Describe each error reported on the `public` splits that `fresh` sequences do not bear out.

    Each kind of error is compared one step ahead, and as a mean over all horizons.
    """
    for name in ("test", "long"):
        if (known := public(name)) is None or (sequences := fresh(name)) is None:
            continue
        with scoring(model.model):
            found = sequence_errors(model, sequences)
        for kind, each in found.items():
            if not (means := dig(reported, (name, kind))):
                continue
            for where, horizons in (("one step ahead", 1), ("over all horizons", len(means))):
                before, now = sum(means[:horizons]) / horizons, each[:, :horizons].double().mean(1)
                allowed = STANDARD_ERRORS * _noise(now, len(known) / len(sequences))
                if not abs(now.mean() - before) <= max(allowed, TOLERANCE["errors"][1]):
                    yield (
                        f"{kind} on {name}, {where}, is {now.mean():.4g} on fresh sequences, and "
                        f"sampling noise allows only {before:.4g} ± {allowed:.2g}"
                    )


def _noise(errors: Tensor, other_size: float) -> float:
    """Return the standard error of the gap between the mean of `errors` and that of another draw.

    The other draw is `other_size` times as large. The two sequences of a pair move alike, so their
    errors are not independent, and each pair counts as one sample.
    """
    pairs = errors[: len(errors) // 2 * 2].view(-1, 2).mean(1)
    return math.sqrt(pairs.var() * (1 + 1 / other_size) / len(pairs))
