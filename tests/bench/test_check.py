"""The checks that find a fault in a method before it trains."""

from pathlib import Path

import pytest
from helpers import only_run, own_method, read_json, tiny_bench

import seqsym
from seqsym.baselines.msp import MSP

BENCH = f"{tiny_bench(steps=4)} --method"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def predict(s, x, n): return s.draw(x, n) * 1j", "must give real numbers"),
        ("def predict(s, x, n): return s.draw(x, min(n, 8))", "(here 5 × 18 × 3"),
        ("def predict(s, x, n): return s.draw(x, n).squeeze(1)", "(here 5 × 1 × 3"),
        ("def loss(s, x): return {'a': super().loss(x), 'b': 0.5}", "not a float for 'b'"),
    ],
)
def test_what_scoring_would_meet_is_found_before_training(cli, line, cause):
    assert cause in cli.refuses(BENCH, own_method(line))
    assert not Path("runs").exists()


def test_lazy_modules_train_are_counted_and_load(cli):
    cli(
        BENCH,
        own_method(
            "def start(s): s.conv = torch.nn.LazyConv3d(2, 1)",
            "def draw(s, x, n): return super().draw(s.conv(x), n)",
        ),
    )
    assert read_json(only_run() / "result.json")["parameters"] == 7
    assert seqsym.load(only_run()).conv.weight.shape == (2, 2, 1, 1, 1)


VARIANTS = """
from seqsym.baselines.msp import MSP

class Bare(MSP):
    def loss(self, x): return (self.decode(self.encode(x)) - x).square().sum()

class Centred(MSP):
    def __init__(self, task, centring: bool = True, **options):
        super().__init__(task, centring=centring, **options)
"""


def test_a_variant_is_told_of_a_prior_that_it_misses_and_can_turn_one_off(cli):
    Path("my.py").write_text(VARIANTS)
    assert "Use `decode_over`" in cli.refuses(BENCH, "my.py:Bare --dev --dataset mnist-leaves")
    printed = cli(BENCH, "my.py:Centred --dev --dataset mnist-leaves --set centring=false")
    assert "decode_over" not in printed.stderr
    assert not seqsym.load(only_run()).nets.centring


def test_check_method_passes_a_sound_method_and_leaves_no_run():
    seqsym.check_method(own_method("pass"), dataset="mnist")
    seqsym.check_method(MSP, settings={"network": "small"})
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def predict(s, x, n): return s.draw(x, 1)", "must give B × steps"),
        ("def loss(s, x): return super().loss(x).detach()", "no gradient"),
        ("def unsuitable(task): return 'it is shy'", "it is shy"),
    ],
)
def test_check_method_raises_what_a_run_would(line, cause):
    with pytest.raises(seqsym.SeqsymError, match=cause):
        seqsym.check_method(own_method(line), dataset="mnist")
