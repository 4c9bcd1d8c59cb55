"""The method for rotation in 3D."""

import pytest
import torch
from helpers import TINY_RUN, only_run, read_json
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import seqsym
from seqsym.baselines.points import Points, best_rotation

ANGLES = st.tuples(*3 * [st.floats(-1.2, 1.2)])


def rotation(vector):
    return torch.from_numpy(Rotation.from_rotvec(vector).as_matrix()).float()[None]


def scattered(count):
    return torch.randn(1, count, 3, generator=torch.Generator().manual_seed(count))


@given(ANGLES, st.floats(0.1, 1))
def test_the_solve_finds_the_rotation_and_ignores_matches_with_no_weight(vector, depth_weight):
    start, weights = scattered(60), torch.ones(1, 60)
    end = start @ rotation(vector).mT
    end[:, :10], weights[:, :10] = scattered(10), 0
    found = best_rotation(start, end, weights, torch.tensor([1, 1, depth_weight]))
    torch.testing.assert_close(found, rotation(vector), atol=0.01, rtol=0)


@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("end", [scattered(9), -scattered(9).flip(1), torch.zeros(1, 9, 3)])
def test_any_matches_give_a_rotation(end, weight):
    found = best_rotation(scattered(9), end, torch.full((1, 9), weight), torch.ones(3))
    torch.testing.assert_close(found @ found.mT, torch.eye(3)[None], atol=1e-4, rtol=0)
    assert found.det().item() == pytest.approx(1, abs=1e-4)


def test_two_steps_draw_what_one_step_by_the_product_does():
    model, frame = Points(seqsym.Task(32, 3, 2, 1), channels=8), torch.rand(1, 3, 32, 32)
    turn = rotation((0.3, -0.5, 0.2))
    first, second = model.rollout(frame, turn, steps=2).unbind(1)
    torch.testing.assert_close(second, model.rollout(frame, turn @ turn)[:, 0], atol=1e-4, rtol=0)
    assert (first - second).abs().max() > 0.01


@pytest.mark.parametrize(
    ("size", "channels", "context", "predicted"), [(8, 1, 2, 1), (27, 3, 5, 5), (96, 1, 3, 2)]
)
def test_it_takes_any_frame_size_and_context(size, channels, context, predicted):
    model = Points(seqsym.Task(size, channels, context, predicted), channels=8)
    frames = torch.rand(4, context + predicted, channels, size, size)
    assert model.predict(frames[:, :context], predicted).shape == frames[:, context:].shape
    frames.requires_grad_()
    model.loss(frames).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert frames.grad[0].flatten(1).any(1)[: context + 1].all(), (
        "every frame of the context counts"
    )


def test_the_loss_is_of_the_frames_that_its_rollouts_predict():
    model, frames = Points(seqsym.Task(16, 1, 2, 1), channels=8), torch.rand(4, 3, 1, 16, 16)
    moves = model.transition(frames[:, :2])
    from_first, from_second = (model.rollout(frames[:, t], moves, 2) for t in (0, 1))
    drawn = torch.stack([*from_second[:2, 0], from_first[2, 0], from_first[3, 1]])
    error = (drawn - frames[range(4), [2, 2, 1, 2]]).square().sum() / 4
    torch.testing.assert_close(model.loss(frames), error)


def test_blank_frames_give_a_finite_gradient():
    model = Points(seqsym.Task(32, 3, 2, 1), channels=8)
    model.loss(torch.zeros(4, 3, 3, 32, 32)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_it_gets_the_scores_of_a_matrix(cli):
    cli(f"bench --method points --dataset solids --steps 2 --set channels=8 {TINY_RUN}")
    metrics = read_json(only_run() / "result.json")["metrics"]
    assert {"equivariance_error", "prediction_error"} <= metrics["test"].keys()
    assert {"laws", "blocks"} <= metrics.keys()
