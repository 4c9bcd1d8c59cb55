"""A method with no decoder gets the readout, and with it the scores of the other methods."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, only_run, read_json, tiny_bench

import seqsym
from seqsym.files import PRESETS, file_hash

JEPA = Path(f"{PRESETS / 'example_jepa.py'}:JEPA")


class Pixels:
    """Its features are a shrunk frame, and it knows no motion. It works on arrays."""

    def __init__(self, kept=1.0):
        self.kept = kept

    def features(self, frame):
        return self.kept * frame.reshape(len(frame), 3, 8, 4, 8, 4).mean((3, 5)).reshape(
            len(frame), -1
        )

    def transition(self, context):
        return np.zeros((len(context), 1), np.float32)

    def move_features(self, features, moves):
        return features


def test_the_errors_show_what_the_features_keep_of_the_object(monkeypatch):
    monkeypatch.setattr("seqsym.bench.readout.SEQUENCES", 64 * 40)
    still = TINY | {"angle.velocity": "off", "hue.velocity": "off"}
    kept, lost = (
        seqsym.evaluate(Pixels(share), tier="quick", settings=still, name=f"m{share}")
        for share in (1, 0)
    )
    assert (
        kept.metrics["test"]["prediction_error"][0]
        < 0.6 * lost.metrics["test"]["prediction_error"][0]
    )
    assert kept.readout_sha256 == file_hash(kept.folder / "readout.safetensors")


def test_the_jepa_is_read_out_marked_and_drawn_and_eval_takes_the_same_readout(cli):
    printed = cli(tiny_bench(), "--method", JEPA).stdout
    result = read_json(only_run() / "result.json")
    assert {"prediction_error", "equivariance_error", "retrieval"} <= result["metrics"][
        "test"
    ].keys()
    assert "Read out: the method has no decoder" in printed
    assert (only_run() / "figures/predictions.png").exists()
    assert "a readout is trained" not in cli("eval", only_run()).stderr
    assert read_json(only_run() / "result.json")["readout_sha256"] == result["readout_sha256"]


def test_retrieval_in_a_methods_own_features_is_a_dash_until_eval_replaces_it(cli):
    cli(tiny_bench(), "--method", JEPA)
    result = read_json(path := only_run() / "result.json")
    right = result["metrics"]["test"]["retrieval"]
    result["metrics"] = {"test": {"retrieval": {"hue": 0.999}, "retrieval_chance": {"hue": 0.21}}}
    path.write_text(json.dumps(result | {"readout_sha256": None, "format_version": 1}))
    (only_run() / "readout.safetensors").unlink()
    assert "has a dash for retrieval" in cli("table runs").stdout
    assert "The definition of retrieval" in cli("eval", only_run()).stderr
    assert read_json(path)["metrics"]["test"]["retrieval"] == pytest.approx(right)


def test_a_sweep_is_refused_if_its_data_allows_no_score(cli):
    np.save("clips.npy", np.random.default_rng(0).integers(0, 256, (20, 5, 8, 8), np.uint8))
    clips, sweep = "--source clips.npy --set size=8", "--set lr=1e-3,2e-3"
    said = cli.refuses(tiny_bench("simclr"), "--dataset clips", clips, sweep)
    assert "no velocities or classes" in said
    cli("generate clips --out shards --count 8", clips)
    assert "these shards lack" in cli.refuses(tiny_bench(), "--dev --data shards", sweep)


def test_a_dev_sweep_uses_the_readout_or_is_refused_if_it_can_have_no_score(cli):
    assert "would have no score" in cli.refuses(tiny_bench("simclr"), "--dev --set lr=1e-3,2e-3")
    assert not Path("runs").exists()
    assert "Best on val" in cli(tiny_bench(), "--dev --set moves=2,4 --method", JEPA).stdout
