"""A method with `act` gets the true actions, and no other method does."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, only_run, own_method, read_json, tiny_bench
from torch import nn

import seqsym
from seqsym.baselines.lie import GAIN, LieM, exponential
from seqsym.baselines.method import is_given_the_motion
from seqsym.bench.find_data import find_data
from seqsym.bench.stream import inputs


@pytest.mark.parametrize(
    ("dataset", "moving"),
    [
        ("mnist-spin", "angle hue"),
        ("mnist", "angle hue x y"),
        ("mnist-accel", "angle hue"),
        ("solids", "x y z"),
    ],
)
def test_an_action_is_each_moving_factors_change(dataset, moving):
    data = find_data(dataset, "quick")
    _, actions = next(inputs(data, 3, 4, range(1, 2), torch.device("cpu"), with_actions=True))
    batch = seqsym.dataset(dataset, seed=3, source="sample").batch(range(4, 8))
    t = torch.arange(batch.frames.shape[1])
    assert data.task.actions == actions.shape[2] == len(moving.split())
    for column, name in enumerate(moving.split()):
        gained = batch.acceleration.get(name, torch.zeros(4))[:, None] * t**2 / 2
        values = batch.velocity[name][:, None] * t + gained
        torch.testing.assert_close(actions[..., column], values.diff().float())


def test_only_a_class_that_defines_the_call_is_given_the_motion():
    class Acts(nn.Module):
        def act(self, frame, actions): ...

    class Activates(nn.Module):
        def act(self, x): ...

    class Shares(nn.Module):
        act = nn.ReLU()

    class Helps(nn.Module):
        def act(self, latent, g): ...
        def loss(self, frames): ...

    holds = nn.Module()
    holds.act = lambda frame, actions: frame
    models = Acts(), Activates(), Shares(), Helps(), holds
    assert list(map(is_given_the_motion, models)) == [True, False, False, False, False]


def sliding_clips(actions_times=1):
    """Each clip is a dot that jumps at random, so that only its actions tell where it goes next."""
    jumps = np.random.default_rng(0).integers(-3, 4, (40, 5, 1))
    places = np.concatenate([np.zeros((40, 1), int), jumps[..., 0].cumsum(1)], axis=1) % 8
    frames = 255 * np.eye(8, dtype=np.uint8)[places][:, :, None].repeat(8, axis=2)
    np.savez("clips.npz", frames=frames, actions=actions_times * jumps)


class Slides:
    def act(self, frame, actions):
        moved = zip(frame, actions[..., 0].cumsum(1).round().astype(int), strict=True)
        return np.stack([[np.roll(one, by, -1) for by in path] for one, path in moved])


def test_a_model_that_follows_a_clips_actions_is_exact_and_has_no_rank(capsys):
    sliding_clips()
    result = seqsym.evaluate(
        Slides(), "clips", source="clips.npz", tier="quick", settings=TINY | {"size": 8}
    )
    test = result.metrics["test"]
    assert test["prediction_error"] == test["equivariance_error"] == [0] * 4
    assert test["unrelated_error"][0] > 8
    assert result.declares == ["actions"]
    assert "Given the motion:" in capsys.readouterr().out


def test_a_stranger_is_never_another_window_of_the_same_clip():
    speeds = np.arange(20)[:, None] + 1
    frames = 255 * np.eye(24, dtype=np.uint8)[speeds * np.arange(20) % 24]
    np.savez("clips.npz", frames=frames[:, :, None].repeat(24, axis=2), velocity=speeds)
    settings = TINY | {"size": 24}
    found = seqsym.evaluate(Slides(), "clips", source="clips.npz", tier="quick", settings=settings)
    assert found.metrics["test"]["prediction_error"][0] == 0
    assert found.metrics["test"]["unrelated_error"][0] == 48


def test_shards_of_clips_need_their_source_for_its_actions(cli):
    sliding_clips()
    np.savez("clips.npz", **dict(np.load("clips.npz")), velocity=np.arange(40.0)[:, None])
    cli("generate clips --source clips.npz --set size=8 --count 8 --out shards")
    assert "--source too" in cli.refuses(tiny_bench("lie-m"), "--data shards --dry-run")
    cli(tiny_bench("lie-m"), "--data shards --source clips.npz --dry-run")


def test_other_actions_make_another_run_but_only_for_a_method_that_gets_them(cli):
    def folders():
        said = cli(
            tiny_bench("lie-m,msp"), "--dataset clips --source clips.npz --set size=8 --dry-run"
        )
        return [line.split()[-1] for line in said.stdout.splitlines()[:2]]

    sliding_clips()
    before = folders()
    sliding_clips(actions_times=2)
    assert [old == new for old, new in zip(before, folders(), strict=True)] == [False, True]


def test_data_with_no_actions_is_refused(cli):
    np.save("clips.npy", np.random.default_rng(0).integers(0, 256, (20, 5, 8, 8), np.uint8))
    said = cli.refuses(tiny_bench("lie-m"), "--dataset clips --source clips.npy --set size=8")
    assert "it needs actions" in said


def test_lie_m_trains_and_gets_the_errors_the_control_and_retrieval(cli):
    cli(tiny_bench("lie-m"), "--dataset mnist --set accumulate=2")
    test = read_json(only_run() / "result.json")["metrics"]["test"]
    assert test["equivariance_error"] == test["prediction_error"] != test["unrelated_error"]
    assert test["retrieval"].keys() == {"angle", "hue", "x", "y"}
    assert {"predictions.png", "swapped.png"} <= {p.name for p in only_run().glob("figures/*")}
    cli("eval", only_run())
    assert "other actions" in cli.refuses("eval", only_run(), "--set hue=off")


def test_an_act_of_the_wrong_shape_is_named_before_training(cli):
    mine = own_method(
        "def act(s, x, actions): return x", "def loss(s, x, a): return super().loss(x)"
    )
    assert "Mine.act() must give B × steps" in cli.refuses(tiny_bench(mine))
    assert not Path("runs").exists()


def test_lie_m_learns_planted_rotations_that_do_not_commute():
    class OnLatents(LieM):
        def encode(self, frames):
            return frames[..., 0, :, :]

        def decode(self, latents):
            return latents[..., None, :, :]

    def turn(axis, angle):
        first, second = (axis + 1) % 3, (axis + 2) % 3
        matrix = torch.eye(3).repeat(len(angle), 1, 1)
        matrix[:, first, first] = matrix[:, second, second] = angle.cos()
        matrix[:, second, first], matrix[:, first, second] = angle.sin(), -angle.sin()
        return matrix

    angles, latents = 1.6 * torch.rand(64, 3) - 0.8, torch.randn(64, 3, 5)
    step = turn(2, angles[:, 2]) @ turn(1, angles[:, 1]) @ turn(0, angles[:, 0])
    frames = torch.stack([latents, step @ latents, step @ step @ latents], dim=1)[:, :, None]
    model = OnLatents(seqsym.Task(8, 1, 2, 1, actions=3), network="small", a=3, m=5)
    adam = torch.optim.Adam([model.generators], 0.02)
    for _ in range(200):
        adam.zero_grad()
        model.loss(frames, angles[:, None].expand(-1, 2, -1)).backward()
        adam.step()
    torch.testing.assert_close(
        exponential(angles, GAIN * model.generators), step, atol=1e-2, rtol=0
    )
