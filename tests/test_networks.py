import pytest
import torch

from seqsym import SeqsymError, Task
from seqsym.baselines.literal import literal
from seqsym.baselines.msp import MSP
from seqsym.baselines.resnet import UpBlock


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
    ("network", "size"), [("resnet", 32), *(("small", s) for s in (32, 64, 96, 128))]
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
