"""This score finds a transition's diagonal blocks, and the factors of motion that each follows."""

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.sequences import Factors, Generator
from seqsym.scores.diagonalize import MAX_SIZE, Basis, block_diagonalize, block_loss, in_basis
from seqsym.scores.matrices import M_IN_BRIEF, motion_matrices, split_matrices
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Column, Panel, Scores, Splits, score

PER_FACTOR = 256
"""Each factor is moved alone in this many sequences."""
OF_FACTOR, OF_BLOCK = 0.2, 1 / 3
"""A block follows a factor if the factor moves it by more than both of these shares. The first is a
share of the most that this factor moves any block, and the second of the most that any factor moves
this block."""
U_IN_BRIEF = "U is one change of basis that splits every M into blocks."

BLOCKS = Panel(
    "structure",
    "the blocks",
    "One change of basis U should split every transition matrix M into the same small blocks, one "
    "for each factor of motion. The block loss is 0 for a diagonal matrix, and grows as rows mix.",
    [
        Column(
            f"block_loss_{when}",
            f"block loss of {matrix}",
            ("blocks", "block_loss", when),
            brief=(M_IN_BRIEF, U_IN_BRIEF, "Block loss: how far a matrix is from diagonal."),
        )
        for when, matrix in (("before", "M"), ("after", "U·M·U⁻¹"))
    ],
)


@score(needs=["transition"], panels=lambda _: [BLOCKS])
def blocks(model: ScoredModel, splits: Splits) -> Scores | None:
    if not isinstance(generator := splits("blocks"), Generator):
        return None
    all_frames = getattr(model.model, "any_context", False)
    before = split_matrices(model, generator, all_frames)
    if before is None or before.shape[-1] > MAX_SIZE:
        return None
    basis = block_diagonalize(before)
    change, identity = basis.change_of_basis, torch.eye(before.shape[-1])
    after = in_basis(change, before)

    movement = _movement(model, generator, basis, all_frames) if generator.made_to_order else {}
    found = [
        {
            "rows": rows,
            "movement": {name: amounts[block] for name, amounts in movement.items()},
            "factors": [name for name in movement if _follows(movement, name, block)],
        }
        for block, rows in enumerate(basis.blocks)
    ]
    loss = {"before": float(block_loss(before).mean()), "after": float(block_loss(after).mean())}
    scores = Scores()
    scores.add("blocks", block_loss=loss, found=found)
    scores.add_maps(
        change_of_basis=change,
        before=(before - identity).abs().mean(0),
        after=(after - identity).abs().mean(0),
    )
    return scores


def _movement(
    model: ScoredModel, generator: Generator, basis: Basis, all_frames: bool
) -> dict[str, list[float]]:
    """Return, for each factor, how far each block moves when that factor moves alone."""

    def in_blocks(factors: Factors) -> Tensor:
        return in_basis(
            basis.change_of_basis, motion_matrices(model, generator, factors, all_frames)
        )

    drawn = generator.draw(np.arange(min(PER_FACTOR, len(generator))))
    still, movement = in_blocks(drawn.moving({})), {}
    for name, steps in drawn.velocity.items():
        alone = drawn.moving({name: steps})
        usable = np.flatnonzero(generator.can_render(alone) & (steps != 0))
        if len(usable):
            # A still sequence gives the identity for MSP, but need not for other methods.
            shift = (in_blocks(alone.rows(usable)) - still[usable]).square().mean(0)
            movement[name] = [
                float((shift[np.ix_(rows, rows)].sum() / len(rows)).sqrt()) for rows in basis.blocks
            ]
    return movement


def _follows(movement: dict[str, list[float]], name: str, block: int) -> bool:
    amount, by_any = movement[name][block], max(amounts[block] for amounts in movement.values())
    return amount > max(OF_FACTOR * max(movement[name]), OF_BLOCK * by_any, 1e-3)


def only_blocks(matrices: Tensor, change: Tensor, chosen: list[list[int]]) -> Tensor:
    """Return the matrices with every block but the `chosen` ones set to the identity."""
    change = change.cpu().double()
    split = in_basis(change, matrices.cpu().double())
    kept = torch.eye(len(change)).to(split).repeat(len(split), 1, 1)
    for rows in chosen:
        block = slice(rows[0], rows[-1] + 1)
        kept[:, block, block] = split[:, block, block]
    return in_basis(torch.linalg.inv(change), kept).to(matrices.dtype).to(matrices.device)
