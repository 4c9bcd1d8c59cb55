"""nft-two-step trains as its definition says, and is scored as NFT is."""

import pytest
import torch

import seqsym
from seqsym.baselines.method import frame_error
from seqsym.baselines.nft import NFT, TwoStepNFT
from seqsym.baselines.presets import Training
from seqsym.bench.step import Stepper


def test_after_its_first_share_half_of_a_batch_is_predicted_from_the_first_frame():
    task, frames = seqsym.Task(8, 1, 2, 1), torch.rand(4, 3, 1, 8, 8)
    model = TwoStepNFT(task, one_step=0.5, network="small", m=8, decode_context=False)
    plain = NFT(task, network="small", m=8, decode_context=False)
    plain.load_state_dict(model.state_dict())
    stepper = Stepper(model, Training(steps=4, batch_size=4, lr=1e-30, schedule="constant"))
    torch.testing.assert_close(stepper(frames, 1)[""], plain.loss(frames))

    moves = plain.transition(frames[:, :2])
    once, twice = (
        plain.rollout(frames[:, 1], moves, 1)[:, 0],
        plain.rollout(frames[:, 0], moves, 2)[:, 1],
    )
    errors = frame_error(once, frames[:, 2])[0::2], frame_error(twice, frames[:, 2])[1::2]
    assert torch.cat(errors).mean() != plain.loss(frames)
    torch.testing.assert_close(stepper(frames, 2)[""], torch.cat(errors).mean())
    torch.testing.assert_close(model.eval().predict(frames[:, :2]), plain.predict(frames[:, :2]))


def test_still_rows_never_move_and_the_others_move_as_in_nft():
    task, latents = seqsym.Task(8, 1, 2, 1), torch.randn(5, 2, 6, 8)
    options = {"network": "small", "a": 6, "m": 8}
    expected = NFT(task, **options).fit(latents)
    expected[:, 2:, 2:] = torch.eye(4)
    torch.testing.assert_close(TwoStepNFT(task, still=2, **options).fit(latents), expected)
    with pytest.raises(seqsym.SeqsymError, match="none of 3 pairs"):
        TwoStepNFT(task, still=3, **options)
