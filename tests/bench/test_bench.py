import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY_SCORING,
    crashing_at,
    only_run,
    outcome,
    read_json,
    tiny_bench,
)
from PIL import Image

import seqsym
from seqsym.baselines.networks import PLAIN
from seqsym.baselines.presets import Training
from seqsym.bench.data import RunData
from seqsym.bench.plan import Request, plan
from seqsym.bench.stream import batches as stream_of
from seqsym.generators.catalog import load_recipe
from seqsym.generators.data import Locations

BENCH = tiny_bench(steps=6)


def test_a_run_leaves_a_table_a_picture_and_a_model(cli):
    printed = cli(BENCH)
    run = only_run()
    result = read_json(run / "result.json")
    assert printed.stderr.startswith("Tier: quick, as asked.")
    header = {"format_version": 2, "protocol_version": 1, "dataset": "mnist-spin", "method": "msp"}
    assert result.items() >= (header | {"tier": "quick", "seed": 1, "standard": False}).items()
    assert "scored on another size of test" in printed.stdout
    test, long = result["metrics"]["test"], result["metrics"]["long"]
    assert (len(test["equivariance_error"]), len(long["prediction_error"])) == (8, 18)
    for text in ("black", "copy-last", "mean-frame", f"{test['equivariance_error'][0]:.2f}"):
        assert text in printed.stdout
    assert cli("table runs --scores errors,retrieval,probes").stdout in printed.stdout
    assert Image.open(run / "figures/predictions.png").width > 1000
    weights = (run / "weights.safetensors").read_bytes()
    assert result["weights_sha256"] == hashlib.sha256(weights).hexdigest()

    # The scores again, from the public calls alone.
    model = seqsym.load(run)
    frames = seqsym.dataset("mnist-spin", "test", source="sample").batch(range(8)).frames
    frames = frames.permute(0, 1, 4, 2, 3) / 255
    swapped = model.transition(frames[:, :2])[[1, 0, 3, 2, 5, 4, 7, 6]]
    for predicted, reported in [
        (model.predict(frames[:, :2], steps=8), test["prediction_error"]),
        (model.rollout(frames[:, 1], swapped, steps=8), test["equivariance_error"]),
        (frames[:, 1:2], result["baselines"]["copy-last"]["test"]["prediction_error"]),
        (0, result["baselines"]["black"]["test"]["prediction_error"]),
    ]:
        errors = (predicted - frames[:, 2:]).square().sum((2, 3, 4)).mean(0)
        assert errors.tolist() == pytest.approx(reported, rel=1e-3)


def test_msp_learns(cli):
    cli(BENCH, "--preset small --steps 250 --set batch_size=16 --set counts.test=64")
    result = read_json(only_run() / "result.json")
    mean_frame = result["baselines"]["mean-frame"]["test"]["prediction_error"][0]
    assert result["metrics"]["test"]["equivariance_error"][0] < 0.8 * mean_frame


def test_a_finished_run_is_skipped_and_force_repeats_it_exactly(cli):
    cli(BENCH)
    before, written = outcome("runs"), (only_run() / "result.json").stat().st_mtime_ns
    assert "already done" in cli(BENCH).stderr
    assert (only_run() / "result.json").stat().st_mtime_ns == written
    assert cli(BENCH, "--dry-run").stdout.startswith("done")
    assert "Trained in" in cli(BENCH, "--force").stderr
    assert outcome("runs") == before


def test_each_identity_has_a_folder_of_its_own(cli):
    changes = [
        "",
        "--seeds 2",
        "--steps 7",
        "--set lr=0.1",
        "--set m=48",
        "--set hue=off",
        "--digits 3",
    ]
    folders = {
        cli(BENCH, change, "--dry-run").stdout.partition("\n")[0].split()[-1] for change in changes
    }
    assert len(folders) == len(changes)
    assert cli(BENCH, "--set m=32 --dry-run").stdout == cli(BENCH, "--dry-run").stdout
    assert not Path("runs").exists()


@pytest.mark.parametrize("data", ["", "--data d"])
def test_a_crashed_run_resumes_to_the_same_result(cli, data):
    cli("generate mnist-spin --source sample --count 10 --out d")
    cli(BENCH, data, "--out unbroken")
    with crashing_at(4):
        cli(BENCH, data)
    assert "Resuming at step 4" in cli(BENCH, data).stderr
    assert outcome("runs") == outcome("unbroken")


def test_a_search_names_the_best_on_val(cli):
    printed = cli(BENCH, "--set lr=1e-9,3e-3 --set warmup=1").stdout
    assert "Best on val of mnist-spin: msp (lr=0.003)" in printed


def test_shards_are_each_seen_once_an_epoch_in_an_order_set_by_the_seed(cli):
    cli("generate mnist --source sample --count 10 --shard-size 4 --out d")
    data = RunData(load_recipe("mnist"), Locations(), Path("d"))

    def stream(seed):
        batches = stream_of(data, seed, 4, range(5), torch.device("cpu"))
        return torch.cat(list(batches)).double().sum((1, 2, 3, 4)).tolist()

    first = stream(1)
    assert len(set(first)) == 10
    assert sorted(first[:10]) == sorted(first[10:])
    assert first[:10] != first[10:]
    assert stream(1) == first != stream(2)


def test_the_stream_is_the_train_split_at_the_runs_seed():
    data = RunData(load_recipe("mnist"), Locations("sample"))
    streamed = torch.cat(list(stream_of(data, 7, 3, range(2, 22), torch.device("cpu"))))
    frames = seqsym.dataset("mnist", seed=7, source="sample").batch(range(6, 66)).frames
    assert torch.equal(streamed, frames.permute(0, 1, 4, 2, 3) / 255)


def test_the_papers_schedule():
    training = Training(steps=50_000, batch_size=32, lr=3e-4, schedule="drop")
    rates = [training.lr * training.rate(step) for step in (0, 39_999, 40_000, 49_999)]
    assert rates == pytest.approx([3e-4, 3e-4, 1e-4, 1e-4])


def test_the_paper_tier_trains(cli, shared):
    command = f"bench --method msp --tier paper --device cpu --steps 2 --seeds 1 {TINY_SCORING}"
    cli(command, "--set paper.width=0.5 --set batch_size=2 --source", shared("data/mnist"))
    config = read_json(only_run() / "config.json")
    assert config["dataset"] == "mnist"
    assert config["options"] == {"network": "resnet", "a": 16, "m": 256} | PLAIN
    assert (config["training"]["lr"], config["training"]["clip"]) == (3e-4, 0)


@pytest.mark.parametrize(
    ("tier", "source", "settings", "seed", "reason"),
    [
        ("quick", None, {"lr": 0.01, "m": 8}, 9, None),
        ("paper", "real", {"paper.width": 1}, 3, None),
        ("paper", "real", {}, 4, "seeds 1, 2 and 3"),
        ("paper", "sample", {}, 1, "sample-digits is not the published source"),
        ("quick", "real", {}, 1, "mnist is not the embedded sample"),
        ("quick", None, {"quick.steps": 9}, 1, None),
        ("quick", None, {"quick.steps": 4001, "batch_size": 32}, 1, "over the budget"),
        ("quick", None, {"batch_size": 500}, 1, None),
        ("quick", None, {"batch_size": 64, "steps": 4000}, 1, "over the budget"),
        ("quick", None, {"sequences": 129_000}, 1, "over the budget"),
        ("quick", None, {"hue": "off"}, 1, "the recipe has other hue"),
        ("quick", None, {"counts.test": 8}, 1, "another size of test"),
    ],
)
def test_what_makes_a_run_standard(shared, tier, source, settings, seed, reason):
    locations = Locations(shared("data/mnist") if source == "real" else source)
    sweep = {key: [value] for key, value in settings.items()}
    (run,) = plan(Request(["msp"], tier, (), [seed], sweep, locations))
    assert [reason in text for text in run.departures()] == [True] * bool(reason)


@pytest.mark.parametrize(
    ("flags", "steps", "sequences"),
    [
        ("", 2000, 128_000),
        ("--method simclr", 2000, 256_000),
        ("--preset small", 4000, 128_000),
        ("--preset paper --set paper.width=0.5", 4000, 128_000),
        ("--steps 2000", 2000, 128_000),
        ("--steps 100", 100, 6400),
        ("--set batch_size=16", 8000, 128_000),
        ("--sequences 1000 --set batch_size=300", 3, 900),
        ("--sequences 10", 1, 10),
    ],
)
def test_the_budget_is_sequences_and_a_dry_run_says_that_it_is_kept(cli, flags, steps, sequences):
    line = cli("bench --method msp --tier quick --dry-run", flags).stdout.partition("\n")[0]
    assert f" {steps:,} steps {sequences:,} sequences " in " ".join(line.split())
    assert "TFLOP  standard  runs" in line


def test_a_dry_run_says_why_a_run_would_not_be_standard(cli):
    printed = cli("bench --method msp --tier quick --sequences 256000 --dry-run").stdout
    assert "not standard (256,000 sequences are over the budget of 128,000)" in printed


def test_a_dev_run_scores_val_alone_and_cannot_be_submitted(cli):
    printed = cli("bench --method msp --tier quick --device cpu --steps 1 --dev").stdout
    metrics = read_json(only_run() / "result.json")["metrics"]
    assert {split: set(scores) for split, scores in metrics.items()} == {
        "val": {"prediction_error", "equivariance_error", "unrelated_error"}
    }
    assert f"{metrics['val']['equivariance_error'][0]:.2f}" in printed
    assert not (only_run() / "figures").exists()
    Path("lb").mkdir()
    assert "--dev" in cli.refuses("submit runs --name a --leaderboard lb")


def test_a_run_outlives_a_split_added_to_its_shards(cli):
    generate = "generate mnist-spin --source sample --count 8 --out d"
    cli(generate)
    cli(BENCH, "--data d")
    cli(generate, "--split val --count 6")
    assert "already done" in cli(BENCH, "--data d").stderr
    cli("eval", only_run())
    assert "val" in read_json(only_run() / "config.json")["data"]["stored"]


def test_eval_never_loses_scores_for_lack_of_a_source(cli, monkeypatch):
    cli("generate mnist-spin --source sample --count 8 --out d")
    cli(BENCH, "--data d")
    before = read_json(only_run() / "result.json")
    monkeypatch.setattr(RunData, "fresh", None)
    assert "would lose the scores of val" in cli.refuses("eval", only_run())
    assert read_json(only_run() / "result.json") == before


def test_tables_can_be_written_where_the_encoding_is_a_code_page(cli):
    cli(BENCH)
    command = [sys.executable, "-m", "seqsym", "table", "runs"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert done.stdout.decode() == cli("table runs").stdout
