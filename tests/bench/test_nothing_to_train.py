"""`bench` scores a method that has nothing to train."""

import pytest
from helpers import TINY_RUN, only_run, own_method, read_json, tiny_bench

import seqsym


def test_registration_is_scored_at_no_cost_and_is_marked_as_hand_made(cli):
    command = f"bench --method registration {TINY_RUN}"
    assert "nothing to train" in cli(command, "--dry-run").stdout
    assert "hand-made" in cli(command).stdout
    result = read_json(only_run() / "result.json")
    assert (result["steps"], result["training_sequences"], result["parameters"]) == (0, 0, 0)
    assert result["metrics"]["test"]["equivariance_error"][0] < 10
    assert list(result["baselines"]) == ["black", "copy-last", "mean-frame", "blurred-last"]
    cli("eval", only_run())
    assert read_json(only_run() / "result.json") == result


@pytest.mark.parametrize("dataset", ["mnist-accel", "mnist-leaves", "solids"])
def test_registration_refuses_data_that_it_was_not_written_for(cli, dataset):
    said = cli.refuses(f"bench --method registration --dataset {dataset} {TINY_RUN}")
    assert "on black, at constant speed" in said


@pytest.mark.parametrize("loss", ["pass", "loss = None"])
def test_a_users_method_with_only_frozen_parameters_is_scored_as_it_was_built(cli, loss):
    method = own_method("def start(s): s.gain.requires_grad_(False).fill_(1)", loss)
    assert "nothing to train" in cli(tiny_bench(method)).stderr
    result = read_json(only_run() / "result.json")
    assert result["metrics"]["test"] == result["baselines"]["copy-last"]["test"]
    assert (result["training_sequences"], seqsym.load(only_run()).gain) == (0, 1)
    with pytest.raises(seqsym.SeqsymError, match="Cannot use the device 'gpu'"):
        seqsym.load(only_run(), device="gpu")
