"""The compact network on bright and large frames, and the background path on photos."""

import runpy

import numpy as np
import pytest
import torch
from helpers import only_run, read_json, tiny_bench

import seqsym
from seqsym.baselines.method import frame_error
from seqsym.baselines.msp import MSP
from seqsym.baselines.networks.background import MotionBackground
from seqsym.baselines.networks.compact import CompactNetwork
from seqsym.bench.log import read_log
from seqsym.generators.sequences import as_floats


@pytest.mark.parametrize(("size", "fold", "level"), [(32, 1, 0.04), (64, 2, 0.6), (96, 3, 0.76)])
def test_the_decoder_starts_at_the_mean_level_and_at_the_full_size(size, fold, level):
    model = MSP(seqsym.Task(size, 3, 2, 1), "compact", m=32, mean_level=level, frame_fold=fold)
    frames = model.predict(torch.rand(2, 2, 3, size, size))
    assert frames.shape == (2, 1, 3, size, size)
    assert frames.mean().item() == pytest.approx(level, abs=0.05)


@pytest.mark.parametrize(("level", "recovers"), [(0.76, True), (0, False)])
def test_a_pixel_that_is_stuck_at_white_still_has_a_gradient(level, recovers):
    decoder = CompactNetwork(seqsym.Task(8, 1, 2, 1), mean_level=level).decoder(4, 1)
    bias = decoder.convs[-2].bias
    bias.data.fill_(50)
    frames = decoder(torch.randn(2, 4))
    assert (frames == 1).all()
    (frames - 0.5).square().sum().backward()
    assert (bias.grad > 0.01).all() == recovers


def test_a_fold_that_does_not_divide_the_frame_is_refused(cli):
    assert "multiple of 24" in cli.refuses(tiny_bench(), "--set frame_fold=3")


def test_rooms_with_a_bright_floor_and_wall_are_learnt_at_the_size_of_3dshapes(cli):
    rooms = np.empty((64, 4, 64, 64, 3), np.uint8)
    wall, floor = np.random.default_rng(0).integers(140, 256, (2, 64, 1, 1, 1, 3))
    rooms[:, :, :40], rooms[:, :, 40:] = wall, floor
    for t in range(4):
        rooms[:, t, 28 - t : 44, 24 - t : 40 + t] = 255, 0, 0
    np.save("rooms.npy", rooms)
    command = f"{tiny_bench(steps=60)} --dataset clips --source rooms.npy --set size=64 --dev"
    cli(command, "--set batch_size=8 --set warmup=1")
    frames = torch.from_numpy(rooms).movedim(-1, 2) / 255
    predicted = seqsym.load(only_run()).predict(frames[:, :2])
    assert (
        frame_error(predicted, frames[:, 2:3]).mean()
        < 0.7 * frame_error(frames.mean(), frames).mean()
    )


def test_the_mask_learns_to_find_the_digit_on_real_photos(shared):
    sources = {"source": shared("data/mnist"), "backgrounds": shared("data/imagenette-64.zip")}
    photos = as_floats(seqsym.dataset("mnist-bg-4", **sources).batch(range(512)).frames)
    path = MotionBackground(3)
    adam = torch.optim.Adam(path.parameters(), 5e-3)
    for batch in photos.split(4):
        adam.zero_grad()
        sum(path.losses(batch).values()).backward()
        adam.step()

    frames = as_floats(seqsym.dataset("mnist-bg-4", "test", **sources).batch(range(32)).frames)
    is_ink = (frames.amin(2) == 0) & (frames.amax(2) > 0.5)
    found = path.mask(frames)[:, :, 0] > 0.5
    assert found[is_ink].float().mean() > 0.8
    is_near_ink = torch.max_pool2d(is_ink.float(), 3, stride=1, padding=1) > 0
    assert found[~is_near_ink].float().mean() < 0.1


def test_training_adds_the_masks_own_loss(cli):
    cli(tiny_bench(), "--dataset mnist-leaves --dev")
    (entry,) = read_log(only_run())
    assert entry["background_mask"] > 0
    assert entry["loss"] == pytest.approx(entry["method"] + entry["background_mask"])


@pytest.mark.slow
def test_300_steps_on_real_smallnorb_score_under_50(cli, shared, monkeypatch):
    monkeypatch.setattr("sys.argv", ["unpack", "norb"])
    runpy.run_path(str(shared("data/smallnorb/unpack")))
    cli("bench --method msp --dataset smallnorb --source norb --device cpu --steps 300 --dev")
    val = read_json(only_run() / "result.json")["metrics"]["val"]
    assert max(val["prediction_error"][0], val["equivariance_error"][0]) < 50


@pytest.mark.slow
def test_mnist_bg_needs_no_setting_but_its_real_sources(cli, shared):
    sources = "--source", shared("data/mnist"), "--backgrounds", shared("data/imagenette-64.zip")
    cli("bench --method msp --dataset mnist-bg --device cpu --steps 150 --dev", *sources)
    assert read_json(only_run() / "result.json")["metrics"]["val"]["prediction_error"][0] < 60
