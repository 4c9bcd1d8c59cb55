"""A trained model runs on one new clip, which is sized and scaled as its training clips were."""

from pathlib import Path

import numpy as np
import torch
from helpers import only_run, tiny_bench
from PIL import Image

import seqsym


def test_a_dim_clip_keeps_the_scale_the_stride_and_the_size_of_training(cli):
    deep = np.random.default_rng(0).integers(0, 60_000, (20, 12, 16, 16), np.uint16)
    np.save("clips.npy", deep)
    cli(tiny_bench(), "--dev --dataset clips --source clips.npy --set size=8 --set stride=2")
    Path("clips.npy").unlink()
    Path("new").mkdir()
    for number in range(10):
        Image.fromarray(np.full((24, 24), 257 * number, np.uint16)).save(f"new/{number}.png")

    printed = cli("predict", only_run(), "new --out found").stdout
    assert printed.split() == [
        str(Path("found", name)) for name in ("latents.npz", "predictions.gif")
    ]
    found = seqsym.predict(only_run(), "new")
    assert found.frames.shape == (5, 8, 8, 1)
    assert found.frames[:, 0, 0, 0].tolist() == [0, 2, 4, 6, 8]
    assert len(found.predicted) == 3
    assert Image.open("found/predictions.gif").n_frames == 5

    model, frames = seqsym.load(only_run()), torch.tensor(found.frames).movedim(-1, 1) / 255
    with np.load("found/latents.npz") as latents, torch.no_grad():
        np.testing.assert_allclose(latents["features"], model.features(frames), atol=1e-4)
        assert latents["transition"].shape == (16, 16)
        np.testing.assert_array_equal(latents["transition"], found.transition)

    for number in range(10):
        Image.new("L", (24, 24)).save(f"new/depth_{number}.bmp")
    assert "2 series" in cli.refuses("predict", only_run(), "new --out found")
    cli("predict", only_run(), "new --out found --set names={frame}.png")
    assert "size" in cli.refuses("predict", only_run(), "new --out found --set size=16")


def test_a_model_of_a_built_in_dataset_takes_a_gif_and_refuses_too_short_a_one(cli):
    cli(tiny_bench(), "--dev")
    first, *rest = (Image.new("RGB", (50, 40), (40 * n, 0, 0)) for n in range(3))
    first.save("three.gif", save_all=True, append_images=rest)
    assert seqsym.predict(only_run(), "three.gif", steps=7).predicted.shape == (7, 32, 32, 3)
    np.save("one.npy", np.zeros((1, 32, 32, 3), np.uint8))
    assert "the model needs 2" in cli.refuses("predict", only_run(), "one.npy --out found")
