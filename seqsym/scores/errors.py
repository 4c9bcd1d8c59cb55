"""These scores are the errors of predicted frames, at each horizon."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from seqsym.baselines.method import frame_error
from seqsym.console import notice
from seqsym.generators.sequences import Sequences
from seqsym.scores.model import ScoredModel, seeded
from seqsym.scores.score import Column, Metrics, Panel, Scores, Splits, dig, score
from seqsym.sources.source import Integers

_SQUARED = "Errors are squared, summed over a frame, and one step ahead on {} unless stated."
ON_TEST = _SQUARED.format("test")
PREDICTION = Column(
    "prediction_error",
    "prediction",
    ("test", "prediction_error", 0),
    "The error of the next frame, predicted from the context frames.",
    brief=(ON_TEST,),
)
EQUIVARIANCE = Column(
    "equivariance_error",
    "equivariance",
    ("test", "equivariance_error", 0),
    "The same, when the last context frame is moved by the transition of its partner: another "
    "object that moves in the same way.",
    brief=(ON_TEST, "Equivariance: by the transition of another object that moves alike."),
)
FAR = Column(
    "far_error",
    "far",
    ("test", "equivariance_error"),
    "The mean of the equivariance error over all horizons. It shows whether a transition can be "
    "applied again and again.",
    over_horizons=True,
    brief=(*EQUIVARIANCE.brief, "Far: mean equivariance error over all steps."),
)
UNRELATED = Column(
    "unrelated_error",
    "unrelated",
    ("test", "unrelated_error", 0),
    "The error of the next frame with the transition of a stranger, which moves in another way. It "
    "is a control, and ranks nothing: an equivariance error near it is chance.",
    better=None,
    brief=(ON_TEST, "Unrelated: by another motion's transition."),
)
CLIP = "clip"
"""Beside the errors of each test sequence, this key holds the clip that it is a window of."""
_ERROR = "An error is the squared difference on a scale of 0 to 1, summed over a frame."
ERRORS = Panel(
    "errors",
    "",
    f"{_ERROR} These are on the test split.",
    (PREDICTION, EQUIVARIANCE, FAR, UNRELATED),
)
VAL_ERRORS = Panel(
    "errors",
    "",
    f"{_ERROR} These are on the val split.",
    [
        replace(c, path=("val", *c.path[1:]), brief=(_SQUARED.format("val"), *c.brief[1:]))
        for c in ERRORS.columns
    ],
)


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    return [
        ERRORS,
        _by_horizon(runs, "long", PREDICTION, shown=True),
        _by_horizon(runs, "test", EQUIVARIANCE, shown=True),
        _by_horizon(runs, "test", PREDICTION, shown=False),
        _by_horizon(runs, "test", UNRELATED, shown=False),
    ]


def _by_horizon(runs: Sequence[Metrics], split: str, error: Column, shown: bool) -> Panel:
    last = max((len(dig(run, (split, error.key)) or ()) for run in runs), default=0)
    columns = [
        Column(
            f"{split}_{error.key}_{steps}",
            "1 step" if steps == 1 else f"{steps} steps",
            (split, error.key, steps - 1),
            better=error.better,
            shown=shown and steps in (1, 2, 4, 8, last),
            brief=error.brief,
            full_title=f"{error.title}, step {steps}{'' if split == 'test' else f' of {split}'}",
        )
        for steps in range(1, last + 1)
    ]
    title = f"{error.title} error by horizon, on the {split} split"
    return Panel(
        "horizons", title, "The horizon is how many frames ahead the error is taken.", columns
    )


@score(panels=_panels)
def errors(model: ScoredModel, splits: Splits) -> Scores:
    scores = Scores()
    for name in ("test", "val", "long"):
        if (sequences := splits(name)) is None:
            continue
        each = sequence_errors(model, sequences)
        scores.add(name, **{kind: _mean(values) for kind, values in each.items()})
        if name == "test":
            scores.pairs = {kind: values[:, 0] for kind, values in each.items()}
            if each and sequences.recipe.family == "clips":
                scores.pairs[CLIP] = _clips(sequences)
            if model.can("rollout") and not sequences.split.paired:
                scores.skip("equivariance", "the data has no `group` of sequences that move alike")
            elif EQUIVARIANCE.key in each and UNRELATED.key not in each:
                scores.skip("unrelated control", "all test sequences move alike")
    return scores


def _clips(windows: Sequences) -> Tensor:
    """Return the clip that each window was cut from. Both of a pair get the first one's clip."""
    clips = torch.cat([torch.as_tensor(windows.batch(chunk).object) for chunk in windows.chunks()])
    return clips[torch.arange(len(clips)) // 2 * 2] if windows.split.paired else clips


_UNSEEN = {
    "object": "Unseen objects are of kinds that training never showed.",
    "speed": "Unseen speeds are 1 to 1.5 times training's largest.",
}
UNSEEN = Panel(
    "unseen",
    "objects and speeds that training never showed",
    "These are the prediction and equivariance errors one step ahead, on other kinds of object, "
    "and at speeds of 1 to 1.5 times training's largest.",
    [
        Column(
            f"unseen_{what}_{error.key}",
            f"{what}: {error.title}",
            (f"unseen-{what}", error.key, 0),
            brief=(*error.brief, meaning),
            full_title=f"{error.title}, unseen {what}",
        )
        for what, meaning in _UNSEEN.items()
        for error in (PREDICTION, EQUIVARIANCE)
    ],
)


@score(panels=lambda _: [UNSEEN])
def unseen(model: ScoredModel, splits: Splits) -> Scores:
    scores = Scores()
    for name in ("unseen-object", "unseen-speed"):
        if model.draws_frames and (sequences := splits(name)):
            each = sequence_errors(model, sequences, horizon=1)
            scores.add(
                name, **{k: _mean(each[k]) for k in (PREDICTION.key, EQUIVARIANCE.key) if k in each}
            )
    return scores


def sequence_errors(
    model: ScoredModel, sequences: Sequences, horizon: int | None = None
) -> dict[str, Tensor]:
    """Return each kind of error that the model can have, as sequences × horizons in index order."""
    if model.can("act"):
        return _errors_given_the_motion(model, sequences, horizon)
    found: dict[str, Tensor] = {}
    # Equivariance comes first, while the model has seen nothing of the split.
    if sequences.split.paired and len(sequences) > 1 and model.can("rollout"):
        found |= _equivariance_errors(model, sequences, horizon)
    if model.can("predict"):
        found[PREDICTION.key] = _prediction_errors(model, sequences, horizon)
    return found


def prediction_error(model: ScoredModel, sequences: Sequences) -> list[float]:
    return _mean(_prediction_errors(model, sequences, None))


def _prediction_errors(model: ScoredModel, sequences: Sequences, horizon: int | None) -> Tensor:
    chunks, errors = [], []
    for indices in model.chunks(sequences, "prediction"):
        frames = model.frames(sequences, indices)
        truth = model.future(frames, horizon)
        chunks.append(indices)
        errors.append(
            frame_error(model.forecast(sequences, indices, frames, truth.shape[1]), truth)
        )
    return _in_order(chunks, errors)


def _errors_given_the_motion(
    model: ScoredModel, sequences: Sequences, horizon: int | None
) -> dict[str, Tensor]:
    """Partners have the same actions, so the equivariance error is the prediction error."""
    found = {PREDICTION.key: _prediction_errors(model, sequences, horizon)}
    if sequences.split.length_like != "test":
        return found
    found[EQUIVARIANCE.key] = found[PREDICTION.key]
    next_pairs = (np.arange(len(sequences)) + 2) % len(sequences) if len(sequences) > 3 else None
    strangers = next_pairs if sequences.split.paired else of_other_clips(sequences)
    if sequences.split.paired and (motions := sequences.motions()) is not None:
        strangers = _next_unlike(motions)
    if strangers is not None:
        chunks, errors = list(model.chunks(sequences, "unrelated")), []
        for indices in chunks:
            frames = model.frames(sequences, indices)
            truth, others = model.future(frames, horizon), strangers[indices]
            errors.append(
                frame_error(model.forecast(sequences, others, frames, truth.shape[1]), truth)
            )
        found[UNRELATED.key] = _in_order(chunks, errors)
    return found


def of_other_clips(windows: Sequences) -> Integers | None:
    """Return for each window the next one that is of another clip, or None if there is one clip."""
    clips = torch.cat([torch.as_tensor(windows.batch(chunk).object) for chunk in windows.chunks()])
    return _next_unlike(clips.numpy())


def _next_unlike(kinds: Integers) -> Integers | None:
    changes = np.flatnonzero(kinds != np.roll(kinds, 1))
    if not len(changes):
        return None
    return changes[np.searchsorted(changes, np.arange(len(kinds)), side="right") % len(changes)]


def _equivariance_errors(
    model: ScoredModel, pairs: Sequences, horizon: int | None
) -> dict[str, Tensor]:
    """Return the errors of rollouts by the partner's transition, and by a stranger's.

    A model could do better than the transition it is given by remembering a sequence's own
    context. So the first of each pair is rolled out before the model has seen that context, and
    the second counts only if seeing it has made no difference to the first. Each rollout has a seed
    of its own, so that a model which samples gives the same answer again too.
    """
    chunks, errors, firsts = list[Integers](), list[Tensor](), 0
    # Pairs of one group move alike, so the stranger is then the second of a pair of another group.
    motions = pairs.motions()
    unlike = None if motions is None else _next_unlike(motions[: len(pairs) // 2 * 2])
    has_strangers = len(pairs) > 3 and (motions is None or unlike is not None)
    for place, half in enumerate(("first", "second")):
        firsts = len(chunks)
        for chunk in model.chunks(
            pairs, f"equivariance, {half} half", range(place, len(pairs) // 2 * 2, 2)
        ):
            chunks.append(chunk)
            errors.append(_rolled_out(model, pairs, chunk, horizon, unlike))
    again = _rolled_out(model, pairs, chunks[0], horizon, unlike)
    if not torch.allclose(again, errors[0], rtol=1e-3, atol=1e-5, equal_nan=True):
        chunks, errors, model.remembers = chunks[:firsts], errors[:firsts], True
        notice(
            f"The same rollout gave two answers, so equivariance on {pairs.split.name} is scored "
            "only on the half of the sequences whose own context the model had not seen. A method "
            "that samples must draw from the global generator of torch, NumPy or `random`."
        )
    partners, strangers = _in_order(chunks, errors).unbind(1)
    return {EQUIVARIANCE.key: partners} | ({UNRELATED.key: strangers} if has_strangers else {})


def _rolled_out(
    model: ScoredModel,
    pairs: Sequences,
    indices: Integers,
    horizon: int | None,
    unlike: Integers | None,
) -> Tensor:
    """Return the errors by the partner's transition and by a stranger's, as B × 2 × horizons."""
    frames, partners = model.frames(pairs, indices), model.frames(pairs, indices ^ 1)
    with seeded(int(indices[0])):
        truth, moves = model.future(frames, horizon), model.transition(model.shown(partners))
        others = moves.roll(1, 0) if unlike is None else model.moves(pairs, unlike[indices] + 1)
        errors = [
            frame_error(model.rollout(model.last_shown(frames), given, truth.shape[1]), truth)
            for given in (moves, others)
        ]
    return torch.stack(errors, dim=1)


def _in_order(chunks: list[Integers], errors: list[Tensor]) -> Tensor:
    return torch.cat(errors).cpu()[np.concatenate(chunks).argsort()]


def _mean(errors: Tensor) -> list[float]:
    return errors.double().mean(0).tolist()
