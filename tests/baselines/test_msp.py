import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqsym import Task
from seqsym.baselines.isometry import Isometry, nearest_rotation
from seqsym.baselines.msp import MSP, least_squares
from seqsym.baselines.nft import NFT, multipliers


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


def planted(turns, sizes, frames=3):
    """Latents whose complex rows each frame multiplies by sizes·exp(i·turns), and their M."""
    blocks = [
        [
            r * torch.tensor([[t.cos(), -t.sin()], [t.sin(), t.cos()]])
            for t, r in zip(*row, strict=True)
        ]
        for row in zip(turns, sizes, strict=True)
    ]
    moves = torch.stack([torch.block_diag(*row) for row in blocks])
    first = torch.randn(*moves.shape[:2], 12)
    return torch.stack([moves.matrix_power(t) @ first for t in range(frames)], dim=1), moves


@given(st.integers(0, 999), st.integers(2, 4))
def test_nft_finds_planted_phases_and_sizes(seed, frames):
    torch.manual_seed(seed)
    turns, sizes = 3 * torch.randn(2, 4), 0.5 + torch.rand(2, 4)
    latents, moves = planted(turns, sizes, frames)
    free, unit = (NFT(Task(8, 1, 2, 1), unit, network="small", a=8, m=12) for unit in (False, True))
    torch.testing.assert_close(free.fit(latents), moves)
    torch.testing.assert_close(unit.fit(latents), planted(turns, torch.ones(2, 4))[1])


def test_nfts_multiplier_is_its_definition_on_any_latents():
    latents = torch.randn(2, 3, 4, 5)
    z = torch.complex(latents[:, :, 0::2], latents[:, :, 1::2])
    c = (z[:, 1:] * z[:, :-1].conj()).sum((1, 3)) / z[:, :-1].abs().square().sum((1, 3))
    torch.testing.assert_close(multipliers(latents)[..., 0], torch.view_as_real(c))
    assert multipliers(0 * latents).isfinite().all()


@pytest.mark.parametrize("decodes", [True, False])
def test_nft_decodes_its_context_unless_told_not_to(decodes):
    model = NFT(Task(8, 1, 2, 1), decode_context=decodes, network="small", m=4)
    frames = torch.rand(2, 3, 1, 8, 8)
    assert (model.loss(frames) == model.warmup_loss(frames)) == decodes


@given(st.integers(0, 999))
def test_isometry_finds_a_planted_rotation_within_the_blocks_of_its_kernel(seed):
    torch.manual_seed(seed)
    model = Isometry(Task(8, 1, 2, 1), network="small", a=6, m=12)
    latents, moves = planted(3 * torch.randn(2, 3), torch.ones(2, 3))
    for eigenvalues in ([1.0] * 6, [1.0, 1, 40, 40, 80, 80]):
        model.eigenvalues.data = torch.tensor(eigenvalues)
        torch.testing.assert_close(model.fit(latents), moves, atol=1e-4, rtol=0)
    mixed = model.fit(torch.randn(5, 2, 6, 12))
    torch.testing.assert_close(mixed @ mixed.mT, torch.eye(6).expand(5, 6, 6))
    assert mixed[:, :2, 2:].abs().max() < 1e-6
    assert torch.linalg.det(mixed).min() > 0.99


def test_the_nearest_rotation_has_its_true_gradient_also_at_equal_singular_values():
    matrices = torch.stack([torch.eye(4), torch.randn(4, 4), -torch.randn(4, 4).flip(0)]).double()
    assert torch.autograd.gradcheck(nearest_rotation, matrices.requires_grad_())


def test_isometrys_laplacian_drives_its_eigenvalues_apart():
    model = Isometry(Task(8, 1, 2, 1), network="small", a=4, m=8)
    model.loss(torch.rand(2, 3, 1, 8, 8))["laplacian"].backward()
    assert model.eigenvalues.grad[0] > 0 > model.eigenvalues.grad[-1]
