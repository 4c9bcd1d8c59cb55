import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import special_ortho_group

import seqsym
from seqsym.scores.diagonalize import block_loss


def planted(sizes, seed, rotations=False, noise=0.0, skew=10):
    """Return matrices with these blocks in a skewed basis, both with noise and without it."""
    random, a = np.random.default_rng(seed), sum(sizes)

    def block(size):
        if rotations and size > 1:
            return special_ortho_group.rvs(size, random_state=random)
        return random.normal(size=(size, size))

    left, right = special_ortho_group.rvs(a, 2, random_state=random)
    basis = left @ np.diag(np.geomspace(1, skew, a)) @ right
    family = np.stack([block_diag(*map(block, sizes)) for _ in range(200)])
    clean = basis @ family @ np.linalg.inv(basis)
    return clean + noise * random.normal(size=clean.shape), clean


def outside_blocks(basis, matrices):
    split = basis.change_of_basis @ matrices @ np.linalg.inv(basis.change_of_basis)
    whole = np.linalg.norm(split)
    for rows in basis.blocks:
        split[np.ix_(range(len(split)), rows, rows)] = 0
    return np.linalg.norm(split) / whole


def test_block_loss_is_the_authors(shared):
    reference = np.load(shared("reference/block_loss.npz"))
    ours = block_loss(torch.from_numpy(reference["matrices"]))
    np.testing.assert_allclose(ours, reference["loss"], rtol=1e-4, atol=1e-5)


@settings(max_examples=5)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.integers(0, 99), st.booleans())
def test_planted_blocks_are_recovered_exactly(sizes, seed, rotations):
    matrices, _ = planted(sizes, seed, rotations, skew=30)
    basis = seqsym.block_diagonalize(matrices)
    assert sorted(map(len, basis.blocks)) == sorted(sizes)
    assert outside_blocks(basis, matrices) < 1e-4


@pytest.mark.parametrize("rotations", [False, True])
def test_planted_blocks_are_recovered_under_noise(rotations):
    noisy, clean = planted([1, 2, 2, 3, 4, 4], 0, rotations, noise=0.02)
    basis = seqsym.block_diagonalize(noisy)
    assert sorted(map(len, basis.blocks)) == [1, 2, 2, 3, 4, 4]
    assert outside_blocks(basis, clean) < 0.05 < outside_blocks(basis, noisy)


def test_no_blocks_are_found_where_there_are_none():
    with torch.inference_mode():
        basis = seqsym.block_diagonalize(torch.randn(100, 6, 6))
    assert basis.blocks == [list(range(6))]
    assert basis.change_of_basis.dtype == torch.float32


def test_matrices_that_never_move_fall_apart():
    assert seqsym.block_diagonalize([np.eye(3)] * 4).blocks == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [
        (np.eye(3), "N × a × a"),
        ([np.eye(2), np.eye(3)], "N × a × a"),
        (np.full((2, 2, 2), np.nan), "finite"),
        (np.ones((2, 2, 2), complex), "real"),
        (np.ones((1, 129, 129)), "limit is 128"),
    ],
)
def test_bad_matrices_are_refused(matrices, cause):
    with pytest.raises(seqsym.SeqsymError, match=cause):
        seqsym.block_diagonalize(matrices)
