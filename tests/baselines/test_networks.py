from itertools import product

import pytest
import torch

from seqsym import SeqsymError, Task
from seqsym.baselines.msp import MSP
from seqsym.baselines.networks.compact import centre_of_mass, shifted
from seqsym.baselines.networks.literal import literal
from seqsym.baselines.networks.resnet import UpBlock


@pytest.mark.parametrize(
    ("size", "channels", "width", "blocks", "parameters"),
    [
        (32, 3, 2, 3, 43_354_371),
        (32, 3, 4, 3, 101_241_347),
        (64, 3, 1, 3, 70_484_099),
        (96, 1, 1, 4, 86_099_969),
    ],
)
def test_the_papers_parameter_counts(size, channels, width, blocks, parameters):
    with torch.device("meta"):
        model = MSP(Task(size, channels, 2, 1, width, blocks))
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters


def test_our_blocks_equal_the_papers_description():
    ours = MSP(Task(16, 3, 2, 1, width=1, blocks=2), a=4, m=8).double()
    reference, frames = literal(ours), torch.rand(2, 3, 3, 16, 16, dtype=torch.double)
    losses = [model.loss(frames) for model in (ours, reference)]
    torch.testing.assert_close(*losses, rtol=1e-10, atol=0)
    sum(losses).backward()
    for mine, theirs in zip(ours.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, rtol=1e-6, atol=1e-8)


def test_position_channels_start_as_the_authors_do(shared):
    path = shared("reference/checkpoints/msp/snapshot_model_iter_5")
    theirs = torch.load(path, weights_only=True)["dec.net.1.pe.emb"]  # a few steps into training
    torch.testing.assert_close(UpBlock(8, 4, 16).position.data, theirs, rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    ("network", "size"), [("resnet", 32), *product(("small", "compact"), (8, 32, 64, 96, 128))]
)
def test_the_output_depends_on_the_input(network, size):
    model = MSP(Task(size, 3, 2, 1, width=0.5), network, a=4, m=16)
    decoded = model.decode(model.encode(torch.rand(2, 3, size, size)))
    assert decoded.shape == (2, 3, size, size)
    assert (decoded[0] - decoded[1]).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("width", "blocks", "cause"), [(0.3, 3, "32 groups"), (1, 6, "halved 6 times")]
)
def test_impossible_sizes_are_explained(width, blocks, cause):
    with pytest.raises(SeqsymError, match=cause):
        MSP(Task(32, 3, 2, 1, width, blocks))


def test_a_shift_is_torchs_bicubic_sampling():
    frames, by = torch.rand(4, 3, 16, 16), torch.rand(4, 2) - 0.5
    affine = torch.cat([torch.eye(2).expand(4, 2, 2), by.flip(1)[..., None]], dim=2)
    grid = torch.nn.functional.affine_grid(affine, frames.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(frames, grid, "bicubic", align_corners=False)
    torch.testing.assert_close(shifted(frames, by), expected)


def test_a_centred_network_sees_the_same_object_wherever_it_is():
    frames = torch.zeros(2, 3, 32, 32)
    frames[0, :, 4:12, 6:14] = frames[1, :, 20:28, 15:23] = torch.rand(3, 8, 8)
    assert centre_of_mass(shifted(frames, centre_of_mass(frames))).abs().max() < 0.005
    seen = MSP(Task(32, 3, 2, 1), "compact", centring=True).encoder.features(frames)
    torch.testing.assert_close(seen[0, :-2], seen[1, :-2], atol=0.01, rtol=0)
    assert (8 * (seen[1, -2:] - seen[0, -2:])).tolist() == pytest.approx([16, 9], abs=0.01)
