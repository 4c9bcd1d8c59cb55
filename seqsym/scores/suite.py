"""Every score that a model's calls and the data at hand allow, and the layout of their tables."""

from collections.abc import Mapping, Sequence

from seqsym.plugins import Lookup
from seqsym.scores import blocks, errors, matrices, probes
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Metrics, Panel, Score, Scores, Splits

BUILT_IN = {
    "errors": errors.errors,  # first, while the model has seen nothing of the splits
    "probes": probes.probes,
    "structure": matrices.structure,
    "blocks": blocks.blocks,
    "laws": matrices.laws,
}
SCORES = Lookup(
    "score",
    "seqsym.scores",
    BUILT_IN,
    lambda found: isinstance(found, Score),
    "a function under @seqsym.score()",
    "--score FILE.py:name",
)


def score_model(
    model: ScoredModel, splits: Splits, chosen: Mapping[str, Score] = BUILT_IN
) -> Scores:
    scores = Scores()
    with scoring(model.model):
        for one in chosen.values():
            found = one.compute(model, splits) if all(map(model.can, one.needs)) else None
            if isinstance(found, Scores):
                for split, values in found.metrics.items():
                    scores.add(split, **values)
                scores.maps |= found.maps
    return scores


def panels(runs: Sequence[Metrics]) -> list[Panel]:
    """With the horizons and the factors that these runs have."""
    return [panel for one in BUILT_IN.values() if one.panels for panel in one.panels(runs)]
