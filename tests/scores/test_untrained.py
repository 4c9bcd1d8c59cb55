"""blurred-last is checked against a plain implementation of its definition."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import seqsym
from seqsym.baselines.untrained import untrained
from seqsym.generators.sequences import as_floats


class Grey:
    """These are the same sequences with one channel, where two of the pictures are repeated."""

    def __init__(self, sequences):
        self.sequences = sequences

    def __getattr__(self, name):
        return getattr(self.sequences, name)

    def __len__(self):
        return len(self.sequences)

    def batch(self, indices):
        batch = self.sequences.batch(indices)
        return batch._replace(frames=batch.frames[..., :1])


@pytest.mark.parametrize("grey", [False, True])
def test_blurred_last_is_the_least_squares_mix_and_its_last_weights_serve_beyond(grey):
    train, val = (
        (Grey if grey else lambda same: same)(
            seqsym.dataset("mnist-leaves", split, source="sample", count=12, length=4)
        )
        for split in ("train", "val")
    )
    frames = as_floats(val.batch(range(12)).frames)
    last = frames[:, 1].double().numpy()
    mean = as_floats(train.batch(range(12)).frames).mean((0, 1)).numpy()

    def blur(some, sigma):
        return gaussian_filter(some, (0, 0, sigma, sigma), mode="nearest")

    pictures = [last, *(blur(last, sigma) for sigma in (1, 2, 4, 8)), mean]
    pictures += [blur(last.mean(1, keepdims=True), sigma) for sigma in (2, 4)]
    inputs = np.stack([picture.ravel() for picture in np.broadcast_arrays(*pictures)], axis=1)
    predicted = untrained(train, val)["blurred-last"].predict(frames[:, :2], steps=3)
    for step, fitted_at in enumerate((2, 3, 3)):
        weights = np.linalg.lstsq(inputs, frames[:, fitted_at].numpy().ravel(), rcond=None)[0]
        expected = (inputs @ weights).clip(0, 1)
        np.testing.assert_allclose(predicted[:, step].flatten(), expected, atol=1e-3)
