"""The later error tells a transition that holds the motion from one that holds the picture."""

import numpy as np
from helpers import TINY

import seqsym


class Shifts:
    def transition(self, context):
        places = context[:, :, 0, 0].argmax(-1)
        return (places[:, 1:2] - places[:, :1]).astype(np.float32)

    def rollout(self, frame, moves, steps):
        pairs = zip(frame, moves[:, 0].astype(int), strict=True)
        return np.stack(
            [[np.roll(one, by * t, -1) for t in range(1, steps + 1)] for one, by in pairs]
        )


class Smuggles(Shifts):
    """Its transition is the predicted frames themselves, so it ignores the frame that it moves."""

    def transition(self, context):
        return super().rollout(context[:, -1], super().transition(context), 8)

    def rollout(self, frame, moves, steps):
        return moves[:, :steps]


def test_only_a_true_transition_moves_a_later_frame(capsys):
    speeds = np.arange(60) % 15 + 1
    places = (np.arange(60)[:, None] // 15 + speeds[:, None] * np.arange(12)) % 16
    np.save("clips.npy", 255 * np.eye(16, dtype=np.uint8)[places][:, :, None].repeat(16, axis=2))
    settings = TINY | {"size": 16, "lengths.test": 4, "lengths.long": 4, "counts.test": 16}
    true, smuggled = (
        seqsym.evaluate(
            model, "clips", source="clips.npy", tier="quick", settings=settings
        ).metrics["test"]
        for model in (Shifts(), Smuggles())
    )
    assert (
        true["prediction_error"][0] == smuggled["prediction_error"][0] == true["later_error"] == 0
    )
    assert smuggled["later_error"] == 32
    assert true["later_unrelated_error"] > 16
    assert "the same motion, later on" in capsys.readouterr().out


def test_data_with_pairs_has_no_later_error(capsys):
    assert (
        "later_error" not in seqsym.evaluate(Shifts(), tier="quick", settings=TINY).metrics["test"]
    )
    assert "later on" not in capsys.readouterr().out
