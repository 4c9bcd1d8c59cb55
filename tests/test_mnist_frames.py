import colorsys
import math

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

import seqsym
from seqsym.generators.mnist import UNITS
from seqsym.generators.mnist_render import ONE, render, shrink
from seqsym.sources.backgrounds import load_backgrounds
from seqsym.sources.mnist import load_digits

DATASETS = ["mnist", "mnist-spin", "mnist-bg", "mnist-bg-4", "mnist-accel"]


def float_frame(digit, background, angle, hue, x, y):
    """The frame's definition in float64, and each pixel's distance from the threshold."""
    centres = (np.arange(24) + 0.5) * 28 / 24 - 0.5
    small = map_coordinates(digit / 255, np.meshgrid(centres, centres, indexing="ij"), order=1)
    v, u = np.mgrid[:32, :32]
    sin, cos = math.sin(angle), math.cos(angle)
    zoom = 1 + 2 * sin / math.sqrt(2048)
    p, q = (u - 16) * zoom - x, (v - 16) * zoom - y
    grey = map_coordinates(
        np.pad(small, 4), [16 - p * sin + q * cos, 16 + p * cos + q * sin], order=1
    )
    rgb = grey[..., None] * colorsys.hsv_to_rgb(hue % 1, 1, 1)
    margin = rgb.sum(-1, keepdims=True) - 0.3
    return np.minimum(rgb * 255 + (margin < 0) * background, 255), np.abs(margin[..., 0]) * 255


def test_frames_match_the_authors(shared):
    reference = np.load(shared("reference/mnist_frames.npz"))
    steps = [
        torch.tensor(reference[name] / unit).round().long()[:, None] for name, unit in UNITS.items()
    ]
    ours = render(shrink(reference["digit"]), torch.tensor(reference["background"]), *steps)[:, 0]
    off = np.abs(ours.numpy().astype(int) - reference["frame"]).max(-1) > 1
    assert off.mean() < 1e-4
    for n in np.flatnonzero(off.any((1, 2))):
        _, margin = float_frame(*(reference[key][n] for key in ["digit", "background", *UNITS]))
        assert margin[off[n]].max() < 1


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(("split", "part"), [("train", "train"), ("test", "test")])
def test_labels_are_what_was_rendered(name, split, part):
    digits, photos = load_digits("sample"), load_backgrounds("sample").images[part]
    batch = seqsym.dataset(name, split, source="sample").batch([0, 1, 999_999_999])
    kept = np.flatnonzero((digits.labels[part] == 4) | (name == "mnist-bg")).tolist()
    for frames, labels in zip(batch.frames.numpy(), batch.labels(), strict=True):
        row = labels["object"]
        assert labels["label"] == digits.labels[part][row]
        background = photos[kept.index(row) % len(photos)] if "bg" in name else 0
        for t, frame in enumerate(frames):
            state = {
                key: start + labels["velocity"][key] * t + labels["acceleration"][key] * t * t / 2
                for key, start in labels["start"].items()
            }
            expected, margin = float_frame(digits.images[part][row], background, **state)
            assert np.abs(frame - expected)[margin > 1.5].max() < 1.1


def test_a_digit_far_outside_leaves_no_trace():
    white = torch.full((1, 24, 24), 255, dtype=torch.uint8)
    zero, x = torch.zeros(1, 4, dtype=torch.long), torch.tensor([[0, 40, 2**15, -(2**16)]]) * ONE
    assert render(white, None, zero, zero, x, zero).flatten(2).amax(2).tolist() == [[255, 0, 0, 0]]


def test_no_sine_is_near_a_rounding_tie():
    sines = np.sin(np.arange(ONE) * (2 * np.pi / ONE)) * ONE
    assert np.abs(sines % 1 - 0.5).min() > 1e-6  # float64 is good to 1e-11 here


def test_rendering_uses_no_floats():
    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                dtypes.add(result.dtype)
            return result

    dtypes, data = set(), seqsym.dataset("mnist-bg", source="sample")
    with Watch():
        data.render(data.draw(np.arange(4)))
    assert dtypes == {torch.uint8, torch.int32, torch.int64, torch.bool}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", DATASETS)
def test_gpu_frames_equal_cpu_frames(name):
    data = seqsym.dataset(name, "long", source="sample")
    assert torch.equal(data.batch(range(512), "cuda").frames.cpu(), data.batch(range(512)).frames)
