"""Retrieval shows which factors of motion a model has learnt, and which it has not."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.sequences import Factors, Generator, as_floats
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Column, Metrics, Panel, Scores, Splits, dig, score
from seqsym.sources.source import Integers

CANDIDATES = 16
DRAWS = 128
"""This many velocities are drawn for each sequence, so that enough of them are different."""


def _panels(runs: Sequence[Metrics]) -> list[Panel]:
    chances = {
        n: v for run in runs for n, v in (dig(run, ("test", "retrieval_chance")) or {}).items()
    }
    levels = {f"{chance:.2f}" for chance in chances.values()}
    each = ", ".join(f"{chance:.2f} for {name}" for name, chance in chances.items())
    by_chance = each if len(levels) > 1 else next(iter(levels), "0.21")
    about = (
        "From the last context frame and the transition of another object that moves alike, the "
        f"model must pick the true next frame among {CANDIDATES} that differ in one factor's "
        "velocity alone. Each column is the mean reciprocal rank: 1 is perfect, and chance is "
        f"{by_chance}."
    )
    brief = (
        "Retrieval: mean reciprocal rank of the true next frame among others that differ in one "
        f"velocity; chance is {by_chance}."
    )
    columns = [
        Column(
            f"retrieval_{name}",
            name,
            ("test", "retrieval", name),
            better="higher",
            decimals=3,
            most=1,
            brief=(brief,),
            full_title=f"retrieval, {name}",
        )
        for name in chances
    ]
    return [Panel("retrieval", "retrieval", about, columns)]


@score(panels=_panels)
def retrieval(model: ScoredModel, splits: Splits) -> Scores | None:
    if not (model.can("rollout") or model.can("act")):
        return None
    scores = Scores()
    if not isinstance(pairs := splits("retrieval"), Generator) or model.remembers:
        why = (
            "the same rollout gave two answers"
            if model.remembers
            else "it needs frames rendered to order"
        )
        return scores.skip("retrieval", why)
    indices = np.arange(len(pairs) // 2 * 2)
    guesses = _guesses(model, pairs, indices) if len(indices) else None
    if guesses is None or not guesses.isfinite().all():
        return None

    last = pairs.from_frame(pairs.draw(indices), model.context - 1)
    others = pairs.from_frame(pairs.draw(2 * np.arange(DRAWS * len(indices)) + len(pairs)), 0)
    step = copy(pairs)
    step.length = 2
    found, chance = {}, {}
    for name, velocity in last.velocity.items():
        gained = last.acceleration[name] * (model.context - 1)
        drawn = others.velocity[name].reshape(len(indices), DRAWS) + gained[:, None]
        ranks = []
        for row in indices.tolist():
            candidates = _candidates(step, last, row, name, np.append(velocity[row], drawn[row]))
            if len(candidates.object) > 1:
                ranks.append(_reciprocal_rank(model, step, candidates, guesses[row]))
        if ranks:
            found[name], chance[name] = np.mean(ranks, axis=0).tolist()
    scores.add("test", retrieval=found or None, retrieval_chance=chance or None)
    return scores


def _guesses(model: ScoredModel, pairs: Generator, indices: Integers) -> Tensor:
    """Return each sequence's next frame, moved by its partner's transition."""
    order, guesses = [], []
    for half in (0, 1):
        for chunk in model.chunks(pairs, "retrieval", range(half, len(indices), 2)):
            moves = model.moves(pairs, chunk ^ 1)
            frame = model.last_shown(model.frames(pairs, chunk))
            order.append(chunk)
            guesses.append(model.rollout(frame, moves, 1).flatten(1))
    return torch.cat(guesses)[np.concatenate(order).argsort()]


def _candidates(
    step: Generator, last: Factors, row: int, name: str, velocities: Integers
) -> Factors:
    """Return copies of one sequence that differ in the velocity of the factor `name` alone.

    The first of `velocities` is the true one, and so is the first copy.
    """
    different = np.array(list(dict.fromkeys(velocities.tolist()))[: 2 * CANDIDATES])
    same = last.rows(np.full(len(different), row))
    varied = replace(same, velocity=same.velocity | {name: different})
    return varied.rows(np.flatnonzero(step.can_render(varied))[:CANDIDATES])


def _reciprocal_rank(
    model: ScoredModel, step: Generator, candidates: Factors, guess: Tensor
) -> tuple[float, float]:
    """Return the reciprocal rank of the first candidate, and the one that chance would give."""
    frames = as_floats(step.render(candidates, model.device)[:, 1])
    distances = (frames.flatten(1) - guess).square().sum(1)
    nearer, level = (
        int(some.sum()) for some in (distances < distances[0], distances == distances[0])
    )
    reciprocals = 1 / np.arange(1, len(distances) + 1)
    return float(reciprocals[nearer : nearer + max(1, level)].mean()), float(reciprocals.mean())
