"""The suite computes every score that a model and its data allow, and lays out their tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from seqsym.errors import SeqsymError
from seqsym.plugins import Lookup, Plugin, explained
from seqsym.scores import blocks, errors, later, matrices, probes, retrieval
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Column, Metrics, OwnScore, Panel, Score, Scores, Splits, dig, finite

BUILT_IN = {
    "errors": errors.errors,  # The errors come first, while the model has seen none of the splits.
    "later": later.later,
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
    "test": "The split of sequences that the main scores are taken on.",
    "val": "A split like test, but made of training's objects. Settings are tuned on it alone.",
    "long": "A split for errors far ahead. Its sequences are others than test's, and are longer "
    "where the data allows. A digit then crosses the frame more slowly, so its errors differ.",
    "baselines": "Predictions that need no training and see no motion: a black frame, a copy of "
    "the last context frame, the mean of the training frames, and the best blur of the last "
    "context frame. A method that does not beat them has learnt little.",
}
"""The glossary explains the words that the scores' definitions use."""
OWN = "own"
"""A result's metrics hold the user's own scores under this key, beside the splits."""
TOLERANCE = {
    "errors": (0.01, 0.005),
    "horizons": (0.01, 0.005),
    "unseen": (0.01, 0.005),
    "probes": (0.0, 0.02),
    "retrieval": (0.0, 0.02),
    OWN: (0.01, 0.005),
}
"""Two scorings agree within the relative or the absolute tolerance of each panel's topic."""
ROW_KEYS = (
    *("dataset", "tier", "method", "kind", "standard", "reasons", "remarks", "seeds", "diverged"),
    *("parameters", "training_seconds", "training_sequences", "network", "best"),
)
"""In CSV and JSON these keys describe a row, so no score's column may have one of them."""


def score_model(
    model: ScoredModel,
    splits: Splits,
    extra: Iterable[Plugin[Score]] = (),
    built_in: Iterable[str] = BUILT_IN,
) -> Scores:
    """Compute the `built_in` scores and then the user's `extra` ones, where the model has them."""
    scores = Scores()
    with scoring(model.model):
        for one in (BUILT_IN[name] for name in built_in):
            found = one.compute(model, splits) if all(map(model.can, one.needs)) else None
            if isinstance(found, Scores):
                scores.update(found)
        for plugin in extra:
            if plugin.code:
                name, one = plugin.name, plugin.value
                sha256 = plugin.code.sha256
                scores.own[name] = OwnScore(about=one.about, better=one.better, sha256=sha256)
                if all(map(model.can, one.needs)):
                    scores.update(_own_score(name, one, model, splits))
    return scores


def _own_score(name: str, one: Score, model: ScoredModel, splits: Splits) -> Scores:
    with explained(f"The score {name}"):
        found = one.compute(model, splits)
        if found is None:
            return Scores()
        if isinstance(found, Mapping):
            return Scores({OWN: {name: finite({str(k): float(v) for k, v in found.items()})}})
        if not isinstance(found, Scores):
            return Scores({OWN: {name: finite(float(found))}})
    for column in _columns([*panels([found.metrics]), errors.VAL_ERRORS]):
        if dig(found.metrics, column.path[:2]) is not None:
            raise SeqsymError(
                f"The score {name} gives {column.path[1]} on {column.path[0]}, which is a built-in "
                "score. Give its numbers other names."
            )
    return replace(found, pairs={})


def panels(runs: Sequence[Metrics], own: Mapping[str, OwnScore] | None = None) -> list[Panel]:
    """Lay out the built-in scores and the user's `own`, for these runs' horizons and factors.

    A user's column whose key is taken gets `own_` before it, so that it never replaces another.
    """
    found = [panel for one in BUILT_IN.values() if one.panels for panel in one.panels(runs)]
    taken = {*ROW_KEYS, *(key for c in _columns(found) for key in (c.key, f"{c.key}_std"))}

    def free(key: str) -> str:
        while taken & {key, f"{key}_std"}:
            key = f"own_{key}"
        taken.update([key, f"{key}_std"])
        return key

    for name, words in (own or {}).items():
        # A score may give a number for one run, and a dict of numbers for another.
        values = [run[OWN][name] for run in runs if name in run.get(OWN, {})]
        paths = dict.fromkeys(
            path
            for value in values
            for path in ([(name, key) for key in value] if isinstance(value, dict) else [(name,)])
        )
        columns = [
            Column(
                free("_".join(path)),
                path[-1],
                (OWN, *path),
                better=words.better,
                decimals=3,
                brief=(f"{name}: {words.about}",) if words.about else (),
                full_title=", ".join(path),
            )
            for path in paths
        ]
        found.append(Panel(OWN, name, words.about, columns))
    return found


def disagreements(
    first: Metrics, second: Metrics, own: Mapping[str, OwnScore] | None = None
) -> Iterator[str]:
    """Describe each score of `first` that `second` does not bear out.

    The built-in scores are compared, and those of the user's that `own` names.
    """
    for panel in (*panels([first, second], own), errors.VAL_ERRORS):
        for column in panel.columns if panel.topic in TOLERANCE else ():
            before, now = column.read(first), column.read(second)
            relative, absolute = TOLERANCE[panel.topic]
            if before is not None and (
                now is None or not math.isclose(before, now, rel_tol=relative, abs_tol=absolute)
            ):
                here = "absent" if now is None else f"{now:.4g}"
                yield f"{column.key} is {here} here, and was {before:.4g}"


def _columns(some: Iterable[Panel]) -> list[Column]:
    return [column for panel in some for column in panel.columns]
