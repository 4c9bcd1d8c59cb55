"""Every score that a model's calls and the data at hand allow, and the layout of their tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext

from seqsym.plugins import Lookup, Plugin, explained
from seqsym.scores import blocks, errors, matrices, probes, retrieval
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Column, Metrics, OwnScore, Panel, Score, Scores, Splits, dig, finite

BUILT_IN = {
    "errors": errors.errors,  # first, while the model has seen nothing of the splits
    "unseen": errors.unseen,
    "retrieval": retrieval.retrieval,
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


GLOSSARY = {
    "context": "The first few frames of a sequence, from which a method must infer its motion.",
    "latent": "What a method's encoder makes of one frame.",
    "transition": "What a method reads from the context: its own account of the motion.",
    "M": "A transition that is a matrix, which carries one frame's latent to the next.",
    "U": "One change of basis, found afterwards, that should split every M into small blocks.",
    "partner": "The other sequence of a test pair: another object that moves in the same way.",
    "stranger": "A sequence of another pair, which moves in another way.",
    "baselines": "Predictions that need no training: a black frame, a copy of the last context "
    "frame, and the mean of the training frames. A method that does not beat them has "
    "learnt little.",
}
"""The words that the scores' definitions use."""
OWN = "own"
"""Where the scores that give plain numbers stand in `metrics`, beside the splits."""
TOLERANCE = {
    "errors": (0.01, 0.005),
    "horizons": (0.01, 0.005),
    "unseen": (0.01, 0.005),
    "probes": (0.0, 0.02),
    "retrieval": (0.0, 0.02),
    OWN: (0.01, 0.005),
}
"""Relative and absolute: within these, two scorings of one model agree."""


def score_model(
    model: ScoredModel,
    splits: Splits,
    extra: Iterable[Plugin[Score]] = (),
    built_in: Iterable[str] = BUILT_IN,
) -> Scores:
    scores = Scores()
    with scoring(model.model):
        for plugin in (*map(SCORES.find, built_in), *(one for one in extra if one.code)):
            name, one = plugin.name, plugin.value
            if not all(map(model.can, one.needs)):
                continue
            with explained(f"The score {name}") if plugin.code else nullcontext():
                found = one.compute(model, splits)
                if isinstance(found, Scores):
                    scores.update(found)
                elif found is not None:
                    numbers = (
                        {str(k): float(v) for k, v in found.items()}
                        if isinstance(found, Mapping)
                        else float(found)
                    )
                    scores.metrics.setdefault(OWN, {})[name] = finite(numbers)
                    sha256 = plugin.code.sha256 if plugin.code else None
                    scores.own[name] = OwnScore(about=one.about, better=one.better, sha256=sha256)
    return scores


def panels(runs: Sequence[Metrics], own: Mapping[str, OwnScore] | None = None) -> list[Panel]:
    """With the horizons and the factors that these runs have."""
    found = [panel for one in BUILT_IN.values() if one.panels for panel in one.panels(runs)]
    for name, words in (own or {}).items():
        values = [dig(run, (OWN, name)) for run in runs]
        keys = dict.fromkeys(key for value in values if isinstance(value, dict) for key in value)
        columns = [Column(f"{name}_{k}", k, (OWN, name, k), "", words.better, 3) for k in keys]
        columns = columns or [Column(name, name, (OWN, name), "", words.better, 3)]
        found.append(Panel(OWN, name, words.about, columns))
    return found


def disagreements(
    first: Metrics, second: Metrics, own: Mapping[str, OwnScore] | None = None
) -> Iterator[str]:
    """Each score of the first that the second does not bear out, of ours and of these `own`."""
    for panel in (*panels([first, second], own), errors.VAL_ERRORS):
        for column in panel.columns if panel.topic in TOLERANCE else ():
            before, now = column.read(first), column.read(second)
            relative, absolute = TOLERANCE[panel.topic]
            if before is not None and (
                now is None or not math.isclose(before, now, rel_tol=relative, abs_tol=absolute)
            ):
                here = "absent" if now is None else f"{now:.4g}"
                yield f"{column.key} is {here} here, and was {before:.4g}"
