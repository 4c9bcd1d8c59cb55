"""A trained model runs on one new clip, which is sized and scaled as its training clips were."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import only_run, tiny_bench
from PIL import Image

import seqsym
from seqsym.files import PRESETS


def test_a_new_clip_keeps_the_scale_the_stride_and_the_size_of_training(cli):
    deep = np.random.default_rng(0).integers(0, 60_000, (20, 12, 16, 16), np.uint16)
    np.save("clips.npy", deep)
    cli(tiny_bench(), "--dev --dataset clips --source clips.npy --set size=8 --set stride=2")
    Path("clips.npy").unlink()
    Path("new").mkdir()
    for number in range(10):
        Image.fromarray(np.full((24, 24), 257 * (50 + number), np.uint16)).save(f"new/{number}.png")

    printed = cli("predict", only_run(), "new --out found").stdout
    assert printed.split() == [
        str(Path("found", name)) for name in ("latents.npz", "predictions.gif")
    ]
    found = seqsym.predict(only_run(), "new")
    assert found.frames.shape == (5, 8, 8, 1)
    assert found.frames[:, 0, 0, 0].tolist() == [50, 52, 54, 56, 58]
    assert len(found.predicted) == 3
    assert Image.open("found/predictions.gif").n_frames == 5

    model, frames = seqsym.load(only_run()), torch.tensor(found.frames).movedim(-1, 1) / 255
    with np.load("found/latents.npz") as latents, torch.no_grad():
        np.testing.assert_allclose(latents["features"], model.features(frames), atol=1e-4)
        assert latents["transition"].shape == (16, 16)
        np.testing.assert_array_equal(latents["transition"], found.transition)

    Path("new/7.png").unlink()
    assert len(seqsym.predict(only_run(), "new").predicted) == 2

    for number in range(10):
        Image.new("L", (24, 24)).save(f"new/depth_{number}.bmp")
    assert "2 series" in cli.refuses("predict", only_run(), "new --out found")
    cli("predict", only_run(), "new --out found --set names={frame}.png")
    assert "size" in cli.refuses("predict", only_run(), "new --out found --set size=16")


def test_a_model_of_a_built_in_dataset_takes_a_gif_and_refuses_too_short_a_one(cli):
    cli(tiny_bench(), "--dev")
    first, *rest = (Image.new("RGB", (50, 40), (40 * n + 40, 0, 0)) for n in range(3))
    first.save("three.gif", save_all=True, append_images=rest)
    assert seqsym.predict(only_run(), "three.gif", steps=7).predicted.shape == (7, 32, 32, 3)
    np.save("one.npy", np.zeros((1, 32, 32, 3), np.uint8))
    assert "the model needs 2" in cli.refuses("predict", only_run(), "one.npy --out found")


def test_a_readout_is_checked_and_without_it_no_earlier_picture_stays(cli):
    cli(tiny_bench(), "--dev --method", Path(f"{PRESETS}/example_jepa.py:JEPA"))
    np.save("new.npy", np.full((5, 32, 32, 3), 99, np.uint8))
    command, readout = (
        ("predict", only_run(), "new.npy --out found"),
        only_run() / "readout.safetensors",
    )
    cli(*command)
    assert Path("found/predictions.gif").exists()

    readout.write_bytes(readout.read_bytes()[:-4] + bytes(4))
    assert "not the file that result.json records" in cli.refuses(*command)
    readout.unlink()
    assert "draws no prediction, since the run lacks its readout" in cli(*command).stderr
    assert [path.name for path in Path("found").iterdir()] == ["latents.npz"]


def test_a_leaderboard_row_predicts_by_its_name_or_as_a_pretrained_model(cli):
    clip = seqsym.dataset("mnist", "test", source="sample").batch([0]).frames[0]
    np.save("clip.npy", clip.numpy())
    model = seqsym.pretrained("nft-compact")
    found = seqsym.predict(model, "clip.npy")
    with torch.no_grad():
        wanted = 255 * model.predict(clip[None, :2].movedim(-1, 2) / 255, 8)[0].movedim(1, -1)
    np.testing.assert_allclose(found.predicted, wanted.clamp(0, 255), atol=1)

    cli("predict nft-compact clip.npy --out found")
    np.testing.assert_array_equal(np.load("found/latents.npz")["transition"], found.transition)
    assert "only the scores" in cli.refuses("predict neural-m-compact clip.npy --out found")
    assert "@mnist-spin-paper" in cli.refuses("predict nft-two-step-compact clip.npy --out found")
    assert "Unknown folder" in cli.refuses("predict runs/none clip.npy --out found")
    with pytest.raises(seqsym.SeqsymError, match="how its training clips were read"):
        seqsym.predict(torch.nn.Linear(1, 1), "clip.npy")
