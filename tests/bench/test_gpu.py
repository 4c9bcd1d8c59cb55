"""These tests are for a CUDA GPU. Each runs on the CPU too, so that a fault of its own shows."""

from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from helpers import (
    crashing_at,
    needs_gpu,
    only_run,
    outcome,
    read_json,
    tiny_bench,
)
from stand_ins import grid_sources

import seqsym
from benchmarks.gpu import Trial
from benchmarks.training import batches, build, compare
from seqsym.baselines.method import is_gpu_ready, total
from seqsym.baselines.networks.literal import LiteralDownBlock
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.machine import hardware
from seqsym.bench.step import Stepper, kernels
from seqsym.generators.grid import cells

BENCH = tiny_bench(steps=6)
EAGER = "--set compile=false"
EXAMPLE = Path(__file__).parents[2] / "baselines" / "example.py"


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=needs_gpu)]
)
def device(request):
    """On the CPU, compiling traces the step but builds no kernels, which would take minutes."""
    with torch.compiler.set_stance(force_backend="aot_eager" if request.param == "cpu" else None):
        yield request.param


def result():
    return read_json(only_run() / "result.json")


@pytest.mark.parametrize("share", [0.25, 0], ids=["in its memory", "too large for it"])
@pytest.mark.parametrize("name", ["3dshapes", "smallnorb"])
def test_grid_frames_equal_the_cpus(tmp_path, monkeypatch, name, share, device):
    monkeypatch.setattr(cells, "GPU_SHARE", share)
    data = seqsym.dataset(name, "probe-train", source=grid_sources(tmp_path / "grids"))
    for count in (1, 64):  # The first batch is of one class, and the second of several.
        assert data.batch(range(count), device).frames.cpu().equal(data.batch(range(count)).frames)


@pytest.mark.parametrize("name", [*BUILT_IN, "points"])
def test_a_method_trains_and_the_cpu_gives_its_weights_the_same_errors(cli, name, device):
    dataset = "mnist-accel" if name == "msp-order2" else "mnist"
    cli(BENCH, EAGER, f"--method {name} --dataset {dataset} --device {device}")
    on_gpu = result()
    assert on_gpu["hardware"] == hardware(torch.device(device))
    # `eval` keeps the scores that a result has, so the CPU's own are seen only without one.
    (only_run() / "result.json").unlink()
    cli("eval --device cpu", only_run())
    on_cpu = result()["metrics"]
    assert on_cpu.keys() == on_gpu["metrics"].keys()
    for score in on_cpu.get("test", {}).keys() & {"prediction_error", "equivariance_error"}:
        assert on_gpu["metrics"]["test"][score][0] == pytest.approx(on_cpu["test"][score][0], 1e-3)


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"]
)
def test_a_deterministic_run_resumes_to_the_same_result(cli, compiled, device):
    command = (
        f"{BENCH} --device {device} --set deterministic=true --set compile={str(compiled).lower()}"
    )
    cli(command, "--out unbroken")
    with crashing_at(4):
        cli(command)
    assert "Resuming at step 4" in cli(command).stderr
    assert result()["compiled"] == compiled
    assert outcome("runs") == outcome("unbroken")


@pytest.mark.slow
def test_the_example_method_is_compiled_scored_and_drawn(cli, device):
    cli(BENCH, f"--device {device} --set compile=true --method", Path(f"{EXAMPLE}:Phases"))
    assert result()["compiled"]
    assert (only_run() / "figures" / "predictions.png").exists()


@pytest.mark.slow
def test_runs_in_processes_of_their_own_train_on_shards(cli, device):
    one = "cuda:0" if device == "cuda" else "cpu"
    cli("generate mnist-spin --source sample --count 10 --out d")
    cli(BENCH, EAGER, f"--seeds 1,2 --data d --device {one},{one}")
    results = map(read_json, Path("runs").glob("*/result.json"))
    assert [found["hardware"] for found in results] == 2 * [hardware(torch.device(one))]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_the_compiled_step_agrees_with_the_cpu_and_waits_only_if_it_must(name, device):
    device = torch.device(device)
    trial = Trial(device, "sample", Path("out"), tiny=True)
    run = trial.run(name, precision="float32", compile=True, steps=9)
    model, frames = build(run, torch.device("cpu")), next(batches(run, torch.device("cpu")))
    expected = total(model.loss(frames)).item()
    stepper, frames = Stepper(model.to(device), run.config.training), frames.to(device)
    with kernels(stepper.training, device), ExitStack() as stack:
        losses = [stepper(frames, step)[""] for step in range(4)]
        if device.type == "cuda" and is_gpu_ready(model):  # Isometry's SVD waits for the GPU.
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
            torch.cuda.set_sync_debug_mode("error")
        stepper(frames, 4)
    assert stepper.compiled
    assert losses[0].item() == pytest.approx(expected, rel=1e-3)


def test_the_baseline_of_our_speed_has_the_authors_tf32_settings(monkeypatch, device):
    def noting(block, x):
        seen.add((torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32))
        return forward(block, x)

    seen, forward, device = set(), LiteralDownBlock.forward, torch.device(device)
    monkeypatch.setattr(LiteralDownBlock, "forward", noting)
    compare(Trial(device, "sample", Path("out"), tiny=True).run(compile=False), device)
    assert seen == {(True, False)}
