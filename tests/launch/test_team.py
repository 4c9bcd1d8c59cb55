"""One run on two processes, or in parts, trains as it does on one process. All is on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, crashing_at, only_run, own_method, read_json, tiny_bench, wait_until
from safetensors.torch import load_file

from seqsym.bench import readout
from seqsym.bench.log import read_log
from seqsym.bench.plan import Request, plan
from seqsym.files import PRESETS
from seqsym.launch.sweep import _complete_as_job

# Plain Adam would blow rounding noise up into whole steps, where a gradient is next to nothing.
EXACT = "--dev --dataset mnist-leaves --set precision=float32 --set lr=1e-4 --set schedule=constant"
EXAMPLES = [PRESETS / "example_contrastive.py:InfoNCE", PRESETS / "example_jepa.py:JEPA"]


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def torchrun(command, program="-m seqsym"):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = f"--master-addr 127.0.0.1 --master-port {server.getsockname()[1]}"
    words = f"-m torch.distributed.run --nproc-per-node 2 {meeting} {program} {command}".split()
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *words], stdout=pipe, stderr=pipe, text=True)


def assert_trained_alike(folder, other):
    ours, theirs = (read_log(run)[-1] for run in (folder, other))
    for key in theirs.keys() - {"seconds", "orthogonality"}:
        assert ours[key] == pytest.approx(theirs[key], rel=2e-3), key


def test_two_processes_give_the_identity_and_the_losses_of_one(cli):
    command = f"{tiny_bench('msp,simclr,cpc,isometry', steps=3)} {EXACT}"
    printed, said = (process := torchrun(command)).communicate(timeout=300)
    assert process.returncode == 0, said
    assert (said.count("Tier:"), said.count("Trained in"), printed.count("isometry")) == (1, 4, 1)
    cli(command, "--out alone")
    for alone in Path("alone").iterdir():
        assert_trained_alike(Path("runs", alone.name), alone)
        assert read_json(Path("runs", alone.name, "result.json"))["hardware"].startswith("2 × ")


def test_a_batch_in_parts_has_the_identity_and_the_losses_of_a_whole_one(cli):
    command = f"{tiny_bench(steps=3)} {EXACT}"
    cli(command, "--set accumulate=3")
    cli(command, "--out whole")
    assert only_run().name == only_run("whole").name
    assert_trained_alike(only_run(), only_run("whole"))


@pytest.mark.parametrize("method", ["simclr", "cpc", "nft-two-step", *EXAMPLES])
def test_a_loss_that_parts_would_change_refuses_them(cli, method):
    said = cli.refuses(tiny_bench(), "--set accumulate=4 --method", method)
    assert "would change its loss" in said


@pytest.mark.slow
def test_a_script_trains_one_example_after_another_as_one_process_does():
    # The script runs in processes of its own, so it is handed the tests' short readout budget.
    script = f"""
import sys, seqsym, seqsym.bench.readout
seqsym.bench.readout.SEQUENCES = {readout.SEQUENCES}
for method in {list(map(str, EXAMPLES))}:
    settings = {TINY | {"batch_size": 4, "lr": 1e-4}}
    seqsym.run(method, tier="quick", steps=3, settings=settings, dev=True, out=sys.argv[1])
"""
    Path("script.py").write_text(script)
    said = (process := torchrun("runs", program="script.py")).communicate(timeout=300)[1]
    assert process.returncode == 0, said
    subprocess.run([sys.executable, "script.py", "alone"], check=True)
    runs = list(Path("alone").iterdir())
    assert len(runs) == 2
    for alone in runs:
        assert_trained_alike(Path("runs", alone.name), alone)


@pytest.mark.slow
def test_a_run_goes_on_with_another_number_of_processes(cli):
    pause = "def after_step(s, step): __import__('time').sleep(0.2 * (60 < step < 90))"
    mine = own_method(pause, "def loss(s, x): return super().loss(x) / len(x)")
    command = f"{tiny_bench(mine, steps=100)} --dev"
    with crashing_at(10):
        cli(command)
    process = torchrun(f"{command} --set accumulate=2")
    wait_until(lambda: read_log(only_run()))
    process.send_signal(signal.SIGTERM)
    said = process.communicate(timeout=60)[1]
    assert "Resuming at step 10." in said
    assert "Stopped at step" in said
    assert "Resuming at step 10." not in cli(command).stderr
    cli(command, "--out alone")
    assert_trained_alike(only_run(), only_run("alone"))
    ours, theirs = (load_file(only_run(out) / "weights.safetensors") for out in ("runs", "alone"))
    assert ours["gain"].item() == pytest.approx(theirs["gain"].item(), abs=1e-5)


@pytest.mark.slow
def test_a_batch_that_cannot_be_sliced_is_refused_and_ends_every_process():
    said = torchrun(f"{tiny_bench()} --set batch_size=3").communicate(timeout=120)[1]
    assert said.count("does not make 2 equal slices") == 1


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs gloo")
def test_a_slurm_job_starts_a_process_for_each_of_its_devices():
    settings = {key: [value] for key, value in (TINY | {"steps": 2, "batch_size": 4}).items()}
    (run,) = plan(Request(["msp"], "quick", settings=settings, dev=True))
    _complete_as_job("cpu", 2, run)
    assert read_json(run.folder / "result.json")["hardware"].startswith("2 × ")
