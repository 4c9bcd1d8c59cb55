"""The hand-made method is checked against the true motion of the sample's digits."""

import pytest
import torch

import seqsym
from seqsym.baselines.method import frame_error
from seqsym.baselines.registration import Registration
from seqsym.generators.sequences import as_floats

MODEL = Registration(seqsym.Task(32, 3, 2, 1))


@pytest.mark.parametrize("split", ["val", "unseen-speed"])
def test_its_transition_is_the_true_motion(split):
    batch = seqsym.dataset("mnist", split, source="sample").batch(range(128))
    found = MODEL.transition(as_floats(batch.frames)[:, :2]).unbind(1)
    for (name, bound), speeds in zip(
        {"angle": 0.02, "hue": 0.001, "x": 0.8, "y": 0.8}.items(), found, strict=True
    ):
        assert (speeds - batch.velocity[name]).abs().quantile(0.9) < bound


def test_a_partners_transition_carries_a_digit_forward():
    frames = as_floats(seqsym.dataset("mnist", "val", source="sample").batch(range(256)).frames)
    moves = MODEL.transition(frames[torch.arange(256) ^ 1, :2])
    errors = frame_error(MODEL.rollout(frames[:, 1], moves, steps=2), frames[:, 2:4]).mean(0)
    assert errors[0] < 5.5
    assert errors[1] < 13


@pytest.mark.parametrize("fill", [torch.zeros, torch.ones, torch.rand])
def test_frames_of_another_kind_give_finite_predictions(fill):
    assert MODEL.predict(fill(3, 2, 3, 32, 32), steps=2).isfinite().all()
