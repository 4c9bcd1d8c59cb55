import colorsys
import math

import numpy as np
import pytest
import torch
from helpers import needs_gpu
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

import seqsym
from seqsym.generators.fixed_point import ONE
from seqsym.generators.mnist import kernel
from seqsym.generators.mnist.backgrounds import load_backgrounds
from seqsym.generators.mnist.digits import load_digits
from seqsym.generators.mnist.render import render, shrink

DATASETS = ["mnist", "mnist-spin", "mnist-bg", "mnist-bg-4", "mnist-accel"]

UNITS = {"angle": 2 * np.pi / ONE, "hue": 1 / ONE, "x": 1 / ONE, "y": 1 / ONE}


def float_frame(digit, background, angle, hue, x, y):
    """Return a frame by its definition in float64, and each pixel's gap to the threshold."""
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


def noise_in_motion(seed, reach):
    """Return digits with ink of every level up to their edges, backgrounds, and random states."""
    random = np.random.default_rng(seed)
    ink = random.integers(256, size=(8, 24, 24)) * random.integers(2, size=(8, 24, 24))
    backgrounds = random.integers(256, size=(8, 32, 32, 3))
    turns = random.integers(-3 * ONE, 3 * ONE, size=(2, 8, 5))
    places = random.integers(-reach * ONE, reach * ONE + 1, size=(2, 8, 5))
    pixels = (torch.tensor(array, dtype=torch.uint8) for array in (ink, backgrounds))
    return *pixels, *map(torch.tensor, (*turns, *places))


@given(st.integers(0, 2**32), st.sampled_from([0, 10, 40, 10**6]), st.booleans())
def test_the_cpu_kernel_gives_the_bytes_of_the_definition(seed, reach, on_photos):
    digits, backgrounds, *states = noise_in_motion(seed, reach)
    inputs = (digits, backgrounds if on_photos else None, *states)
    assert torch.equal(kernel.render(*inputs), render(*inputs))


def test_no_sine_is_near_a_rounding_tie():
    sines = np.sin(np.arange(ONE) * (2 * np.pi / ONE)) * ONE
    assert np.abs(sines % 1 - 0.5).min() > 1e-6  # A float64 is accurate to 1e-11 here.


def test_rendering_uses_no_floats():
    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                dtypes.add(result.dtype)
            return result

    dtypes, inputs = set(), noise_in_motion(seed=0, reach=10)
    with Watch():
        render(*inputs)
    assert dtypes == {torch.uint8, torch.int32, torch.int64, torch.bool}


@needs_gpu
@pytest.mark.parametrize("name", DATASETS)
def test_gpu_frames_equal_cpu_frames(name):
    data = seqsym.dataset(name, "long", source="sample")
    assert torch.equal(data.batch(range(512), "cuda").frames.cpu(), data.batch(range(512)).frames)
