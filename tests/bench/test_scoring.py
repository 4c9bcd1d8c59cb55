"""A method whose answers are not finite, or on another scale, gets no wrong number."""

import json

import pytest
from helpers import only_run, own_method, read_json, tiny_bench

import seqsym

BENCH = f"{tiny_bench(steps=4)} --method"


def test_a_seed_that_predicts_nan_has_diverged(cli):
    mine = own_method(
        "def predict(s, x, n): return s.draw(x, n) * (torch.nan if s.gain > 0.7 else 1)"
    )
    assert "seed 1: Diverged" in cli.refuses(BENCH, mine, "--seeds 1,2")
    assert "1 of 2 (1 diverged)" in cli("table runs").stdout


def test_a_seed_that_is_not_finite_far_ahead_does_not_drop_out_of_the_mean(cli):
    far = "torch.where((torch.arange(n) > 8) & (s.gain > 0.7), torch.nan, 1)[:, None, None, None]"
    printed = cli(
        BENCH, own_method(f"def predict(s, x, n): return s.draw(x, n) * {far}"), "--seeds 1,2"
    )
    assert "Mine's predictions in seed 1 stop being finite" in printed.stdout
    row = json.loads(cli("table runs --format json").stdout)[0]
    assert (row["long_prediction_error_9"] > 0, row["long_prediction_error_10"]) == (True, None)


def test_a_seed_whose_features_are_nan_has_diverged_if_it_has_no_decoder(cli):
    features = "def features(s, x): return x.mean((2, 3)) * (torch.nan if s.gain > 0.7 else 1)"
    assert "seed 1: Diverged" in cli.refuses(
        BENCH, own_method("predict = None", features), "--seeds 1,2"
    )
    assert "1 of 2 (1 diverged)" in cli("table runs").stdout


def test_answers_are_checked_again_in_scoring(cli):
    late = "def predict(s, x, n): return s.draw(x, n if len(x) == 5 else 1)"
    assert "must give B × steps" in cli.refuses(BENCH, own_method(late))
    assert not (only_run() / "result.json").exists()


@pytest.mark.parametrize("frames", ["(255 * s.draw(x, n)).byte()", "2 * s.draw(x, n) - 1"])
def test_frames_of_another_range_are_refused(cli, frames):
    assert "They are in 0…1" in cli.refuses(
        BENCH, own_method(f"def predict(s, x, n): return {frames}")
    )


def test_a_method_that_works_in_place_spoils_no_frames(cli):
    cli(BENCH, own_method("def predict(s, x, n): return s.draw(x.mul_(0), n)"))
    result = read_json(only_run() / "result.json")
    assert result["metrics"]["test"] == result["baselines"]["black"]["test"]


def test_frames_from_minus_one_to_one_are_refused_even_if_they_are_not_dark(cli):
    noise = "def predict(s, x, n): return 2 * torch.rand_like(s.draw(x, n)) - 1"
    assert "−1…1" in cli.refuses(BENCH, own_method(noise), "--dev")


def test_an_unseen_splits_count_can_be_set_and_is_a_reason_unless_it_is_the_usual_one(cli):
    def planned(*settings):
        return cli("bench --method msp --tier quick --device cpu --dry-run", *settings).stdout

    assert len(seqsym.dataset("solids", "unseen-object", settings={"counts.unseen-object": 6})) == 6
    assert "another size of unseen-speed" in planned("--set counts.unseen-speed=6")
    assert planned("--set counts.unseen-speed=1024") == planned()


def test_generate_says_when_a_flag_wins_over_a_splits_own_size(cli):
    sizes = "--set counts.test=6 --set lengths.test=5 --set counts.long=9 --count 2 --length 3"
    said = cli("generate solids --split test --workers 0", sizes).stderr
    assert "counts.test=6 is not used" in said
    assert "lengths.test=5 is not used" in said
    assert "counts.long" not in said
