"""The warm-up, for a subclass that overrides some of a built-in method's calls."""

import pytest
import torch

import seqsym
from seqsym.baselines.isometry import Isometry
from seqsym.baselines.method import total
from seqsym.baselines.msp import MSP, ReconstructionMSP
from seqsym.baselines.presets import Training
from seqsym.bench.step import Stepper


@pytest.mark.parametrize("base", [MSP, ReconstructionMSP, Isometry])
def test_a_subclasss_own_loss_counts_in_the_warm_up_which_it_keeps(base):
    class Penalised(base):
        def loss(self, frames):
            return total(super().loss(frames)) + 1000

    model, frames = (
        Penalised(seqsym.Task(8, 1, 2, 1), network="small", m=32),
        torch.rand(2, 3, 1, 8, 8),
    )
    stepper = Stepper(model, Training(steps=2, batch_size=2, lr=1, schedule="constant"))
    assert stepper.gradients(frames, True)[""] == total(model.warmup_loss(frames)) + 1000
    assert stepper.gradients(frames, False)[""] == total(base.loss(model, frames)) + 1000
    assert total(base.loss(model, frames)) != total(model.warmup_loss(frames))


def test_a_subclasss_own_predict_counts_in_the_warm_up():
    class Brighter(MSP):
        def predict(self, context, steps=1):
            return super().predict(context, steps) + 10

    model, frames = (
        Brighter(seqsym.Task(8, 1, 2, 1), network="small", m=32),
        torch.rand(2, 3, 1, 8, 8),
    )
    drawn = torch.cat([model.decode(model.encode(frames[:, :2])), model.predict(frames[:, :2])], 1)
    torch.testing.assert_close(model.warmup_loss(frames), (drawn - frames).square().sum() / 6)


def test_the_warm_up_sets_nothing_on_a_users_own_method():
    class Own(seqsym.Method):
        def loss(self, frames):
            seen.append(set(vars(self)))
            return self.gain * frames.sum()

    seen, model = [], Own(seqsym.Task(8, 1, 2, 1))
    model.gain = torch.nn.Parameter(torch.ones(()))
    stepper = Stepper(model, Training(steps=2, batch_size=2, lr=1, schedule="constant"))
    stepper.gradients(torch.rand(2, 3, 1, 8, 8), warming_up=True)
    assert seen == [set(vars(model))]
