"""The functions for scripts keep a model that was trained elsewhere honest."""

import numpy as np
import pytest
from helpers import TINY, read_json

import seqsym


class Copies:
    def predict(self, context, steps):
        return context[:, -1:].repeat(steps, axis=1)


def test_a_tiers_training_data_is_its_own_source_and_budget():
    data = seqsym.dataset("mnist", tier="quick", seed=1)
    assert len(data) == 128_000
    assert data[-1].frames.equal(seqsym.dataset("mnist", source="sample", seed=1)[127_999].frames)
    with pytest.raises(IndexError, match="budget"):
        data.batch([128_000])
    with pytest.raises(seqsym.SeqsymError, match="not sample-digits"):
        seqsym.dataset("mnist", tier="paper", source="sample")


def test_evaluate_checks_what_a_model_was_trained_on_or_says_what_it_assumes(capsys):
    def reasons(**given):
        return seqsym.evaluate(Copies(), "mnist", tier="quick", settings=TINY, **given).reasons[1:]

    assert reasons(trained_on=seqsym.dataset("mnist", tier="quick")) == []
    assert "Assuming" not in capsys.readouterr().err
    assert reasons(training_sequences=9) == []
    assert "Assuming that Copies was trained only on" in capsys.readouterr().err
    digits = np.ones((9, 28, 28), np.uint8), np.full(9, 4)
    np.savez("mnist.npz", x_train=digits[0], y_train=digits[1], x_test=digits[0], y_test=digits[1])
    (reason,) = reasons(
        trained_on=seqsym.dataset("mnist", source="mnist.npz"), training_sequences=9
    )
    assert "may hold the test objects of sample-digits" in reason
    assert reasons(trained_on=seqsym.dataset("mnist", "test", tier="quick"), training_sequences=9)


def test_evaluate_keeps_an_earlier_result_that_disagrees(capsys):
    class Flat:
        def __init__(self, level):
            self.level = level

        def predict(self, context, steps):
            return np.full_like(context[:, -1:], self.level).repeat(steps, 1)

    first, _, last = (seqsym.evaluate(Flat(n), tier="quick", settings=TINY) for n in (0, 0, 1))
    assert capsys.readouterr().err.count("disagrees with the one before") == 1
    assert read_json(last.folder / "earlier-result-1.json")["metrics"] == first.metrics
