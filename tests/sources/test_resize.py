import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqsym.sources.pictures import area, area_on_square, bilinear


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@given(st.integers(0, 99), st.integers(1, 28))
def test_bilinear_is_the_rounded_float_result(seed, size):
    images = noise(seed, 3, 28, 28)
    exact = torch.nn.functional.interpolate(
        torch.tensor(images)[None].double(), size, mode="bilinear"
    )
    assert np.abs(bilinear(images, size) - exact[0].numpy()).max() <= 0.5 + 1e-9


@given(st.integers(0, 99), st.integers(1, 45), st.integers(1, 12))
def test_area_is_the_rounded_mean_of_what_each_pixel_covers(seed, old, size):
    image = noise(seed, old, old, 3)
    fine = image.repeat(size, 0).repeat(size, 1)
    exact = fine.reshape(size, old, size, old, 3).mean((1, 3))
    assert np.abs(area(image, size) - exact).max() <= 0.5 + 1e-9


@given(st.integers(0, 99), st.integers(1, 45), st.integers(1, 45), st.integers(1, 28))
def test_area_on_square_is_area_of_the_padded_picture(seed, height, width, size):
    image = noise(seed, height, width, 3)
    lacking = [max(height, width) - side for side in (height, width)]
    padded = np.pad(image, [*((n // 2, n - n // 2) for n in lacking), (0, 0)])
    assert np.array_equal(area_on_square(image, size), area(padded, size))
