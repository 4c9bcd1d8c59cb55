"""Whole runs on a CUDA GPU. Its frames and its step are tested beside those of the CPU."""

from pathlib import Path

import pytest
import torch
from helpers import TINY_SCORING, crashing_at, needs_gpu, only_run, outcome, read_json
from stand_ins import grid_sources

import seqsym
from seqsym.baselines.registry import BUILT_IN
from seqsym.generators.grid import cells

pytestmark = needs_gpu

BENCH = f"bench --tier quick --device cuda --steps 6 --set batch_size=4 {TINY_SCORING}"
EAGER = "--set compile=false"
EXAMPLE = Path(__file__).parents[1] / "baselines" / "example.py"


def result():
    return read_json(only_run() / "result.json")


@pytest.mark.parametrize("share", [0.25, 0], ids=["in its memory", "too large for it"])
@pytest.mark.parametrize("name", ["3dshapes", "smallnorb"])
def test_grid_frames_equal_the_cpus(tmp_path, monkeypatch, name, share):
    monkeypatch.setattr(cells, "GPU_SHARE", share)
    data = seqsym.dataset(name, "probe-train", source=grid_sources(tmp_path / "grids"))
    for count in (1, 64):  # of one class, and of several
        assert data.batch(range(count), "cuda").frames.cpu().equal(data.batch(range(count)).frames)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_method_trains_and_the_cpu_gives_its_weights_the_same_errors(cli, name):
    dataset = "mnist-accel" if name == "msp-order2" else "mnist"
    cli(BENCH, EAGER, f"--method {name} --dataset {dataset}")
    on_gpu = result()
    assert (on_gpu["hardware"], on_gpu["precision"]) == (torch.cuda.get_device_name(), "tf32")
    cli("eval --device cpu", only_run())
    on_cpu = result()["metrics"]
    assert on_cpu.keys() == on_gpu["metrics"].keys()
    for score in on_cpu.get("test", {}).keys() & {"prediction_error", "equivariance_error"}:
        assert on_gpu["metrics"]["test"][score][0] == pytest.approx(on_cpu["test"][score][0], 1e-3)


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"]
)
def test_a_deterministic_run_resumes_to_the_same_result(cli, compiled):
    command = f"{BENCH} --method msp --set deterministic=true --set compile={str(compiled).lower()}"
    cli(command, "--out unbroken")
    with crashing_at(4):
        cli(command)
    assert "Resuming at step 4" in cli(command).stderr
    assert result()["compiled"] == compiled
    assert outcome("runs") == outcome("unbroken")


@pytest.mark.slow
def test_the_example_method_is_compiled_scored_and_drawn(cli):
    cli(BENCH, "--method", Path(f"{EXAMPLE}:Phases"))
    assert result()["compiled"]
    assert (only_run() / "figures" / "predictions.png").exists()


@pytest.mark.slow
def test_runs_in_processes_of_their_own_train_on_shards(cli):
    cli("generate mnist-spin --source sample --count 10 --out d")
    cli(BENCH, EAGER, "--method msp --seeds 1,2 --data d --device cuda:0,cuda:0")
    results = map(read_json, Path("runs").glob("*/result.json"))
    assert [found["hardware"] for found in results] == 2 * [torch.cuda.get_device_name(0)]
