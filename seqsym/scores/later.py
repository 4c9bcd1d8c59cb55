"""The later error shows whether a transition holds the motion, on data that has no pairs."""

from collections.abc import Sequence

import numpy as np

from seqsym.baselines.method import frame_error
from seqsym.scores.errors import ON_TEST, of_other_clips
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Column, Metrics, Panel, Scores, Splits, score

LATER = Column(
    "later_error",
    "later",
    ("test", "later_error"),
    "The error of a sequence's last frame, when the frame before it is moved by the transition of "
    "the sequence's own context. It means something only where the motion is steady.",
    brief=(ON_TEST, "Later: of a sequence's last frame, by the transition of its first frames."),
)
OTHER_CLIP = Column(
    "later_unrelated_error",
    "another clip's",
    ("test", "later_unrelated_error"),
    "The same with the transition of another clip. If the later error is not well under this, the "
    "transition does not hold the motion.",
    better=None,
    brief=(*LATER.brief, "Another clip's: the same, by another clip's transition."),
)
PANEL = Panel(
    "errors",
    "the same motion, later on",
    "Data with no pairs has no equivariance error, and gets these errors instead.",
    (LATER, OTHER_CLIP),
)


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    """Tables of data with pairs go without this panel. The manual, which has no runs, gets it."""
    return [PANEL] if not runs or any(LATER.read(run) is not None for run in runs) else []


@score(needs=["rollout"], panels=_panels)
def later(model: ScoredModel, splits: Splits) -> Scores | None:
    test, scores = splits("test"), Scores()
    if test is None or test.split.paired:
        return None
    if test.length < model.context + 2:
        return scores.skip("later error", "it needs test sequences of two frames past the context")
    strangers = of_other_clips(test)
    givers = {LATER.key: np.arange(len(test))}
    givers |= {} if strangers is None else {OTHER_CLIP.key: strangers}

    sums = dict.fromkeys(givers, 0.0)
    for indices in model.chunks(test, "later"):
        before, last = model.frames(test, indices)[:, -2:].unbind(1)
        for key, giver in givers.items():
            moves = model.transition(model.shown(model.frames(test, giver[indices])))
            moved = model.rollout(before.clone(), moves, 1)[:, 0]
            sums[key] += float(frame_error(moved, last).sum())
    scores.add("test", **{key: total / len(test) for key, total in sums.items()})
    return scores
