import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqsym import Task
from seqsym.baselines.msp import MSP, least_squares


@given(st.integers(0, 999), st.integers(2, 5))
def test_least_squares_finds_the_matrix_behind_a_series(seed, frames):
    torch.manual_seed(seed)
    moves, first = torch.randn(3, 4, 4).double() / 2, torch.randn(3, 4, 16).double()
    series = torch.stack([moves.matrix_power(t) @ first for t in range(frames)], dim=1)
    torch.testing.assert_close(least_squares(series), moves)


def test_least_squares_weighs_all_pairs_alike():
    series = torch.randn(4, 3, 10).double()
    before, after = torch.cat(list(series[:-1]), dim=1), torch.cat(list(series[1:]), dim=1)
    torch.testing.assert_close(least_squares(series), after @ torch.linalg.pinv(before))


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_collapsed_latent_gives_finite_values_and_gradients(level):
    series = torch.full((2, 2, 4, 16), level, requires_grad=True)
    moves = least_squares(series)
    torch.testing.assert_close(moves @ series[:, 0], series[:, 1])
    moves.sum().backward()
    assert series.grad.isfinite().all()


def test_a_still_sequence_has_the_identity_for_its_transition():
    model, frames = (
        MSP(Task(32, 3, 2, 1), "small", m=64),
        torch.rand(2, 1, 3, 32, 32).repeat(1, 2, 1, 1, 1),
    )
    torch.testing.assert_close(
        model.transition(frames), torch.eye(16).expand(2, -1, -1), atol=1e-4, rtol=0
    )


def test_prediction_is_the_rollout_of_the_transition():
    model, context = MSP(Task(32, 3, 2, 1), "small", m=64), torch.rand(2, 2, 3, 32, 32)
    rolled = model.rollout(context[:, -1], model.transition(context), steps=3)
    torch.testing.assert_close(model.predict(context, steps=3), rolled, atol=1e-4, rtol=0)
