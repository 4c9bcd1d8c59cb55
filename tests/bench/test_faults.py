"""Whatever stops a job, nothing is left running, and the same command ends it as if unbroken."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    contents,
    only_run,
    outcome,
    own_method,
    read_json,
    start,
    tiny_bench,
    wait_until,
)

from seqsym.bench import train

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds processes in /proc")

BENCH = tiny_bench(steps=6)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def workers_of(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for children in tasks for pid in children.read_text().split()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("fault", ["SIGKILL", *slow("SIGINT", "SIGTERM", "a dead worker")])
def test_generate(cli, fault):
    command = "generate mnist --source sample --split train --count 3000 --shard-size 10"
    process = start(f"{command} --workers 2 --out stopped")
    wait_until(Path("stopped/train-000003.tar").exists)
    workers = workers_of(process)
    assert len(workers) == 2
    if fault == "a dead worker":
        os.kill(workers[0], signal.SIGKILL)
    elif fault == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.send_signal(signal.Signals[fault])
    wait_until(lambda: all(map(has_ended, workers)), seconds=30)
    errors = process.communicate(timeout=60)[1]
    assert "Traceback" not in errors
    assert ("A worker process died" in errors) == (fault == "a dead worker")
    assert not Path("stopped/manifest.json").exists()
    cli(command, "--out stopped")
    cli(command, "--out unbroken")
    assert contents("stopped") == contents("unbroken")
    assert {path.name for path in Path("stopped").glob(".*")} <= {".lock"}


@pytest.mark.parametrize("fault", ["SIGTERM", *slow("SIGINT", "SIGKILL")])
def test_bench(cli, fault):
    command = f"{BENCH} --preset small --steps 110 --set batch_size=2"
    process = start(command)
    wait_until(lambda: any(Path().glob("runs/*/log.jsonl")))
    process.send_signal(signal.Signals[fault])
    errors = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert "Traceback" not in errors
    again = cli(command).stderr
    if fault != "SIGKILL":
        assert "Stopped at step" in errors
        assert "Resuming" in again
    cli(command, "--out unbroken")
    assert outcome("runs") == outcome("unbroken")


@pytest.fixture
def _saving_every_step(monkeypatch):
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(train, "CHECKPOINT_PATIENCE", 0)


@pytest.mark.usefixtures("_saving_every_step")
@pytest.mark.parametrize("name", ["checkpoint", "weights", "result"])
def test_a_disk_that_fills_during_bench(cli, monkeypatch, name):
    def fsync(descriptor):
        writing = Path(f"/proc/self/fd/{descriptor}").readlink()
        if writing.name.startswith(f".{name}") and any(Path().glob("runs/*/checkpoint*")):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in cli.refuses(BENCH)
    assert not [*only_run().glob("result.json"), *only_run().glob(".*.partial")]
    assert "Resuming" in cli(BENCH).stderr
    cli(BENCH, "--out unbroken")
    assert outcome("runs") == outcome("unbroken")


def test_too_little_disk_for_all_the_runs_is_reported_before_the_first(cli, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "0.10 GB free" in cli.refuses(BENCH, "--seeds 1,2,3,4,5,6")
    assert not Path("runs").exists()
    cli(BENCH)


@pytest.mark.usefixtures("_saving_every_step")
def test_a_diverged_run_stops_early_is_recorded_and_keeps_its_last_good_checkpoint(cli):
    assert "Diverged" in cli.refuses(BENCH, "--steps 100000 --set lr=1e30 --set schedule=constant")
    result = read_json(only_run() / "result.json")
    assert (result["status"], result["metrics"]) == ("diverged", {})
    assert "diverged on seed 1" in cli("table runs").stdout
    kept = torch.load(only_run() / "checkpoint.pt")["model"]
    assert all(tensor.isfinite().all() for tensor in kept.values())


def test_a_signal_that_its_handler_ignores_saves_the_run_and_does_not_end_it(cli):
    signals = "def after_step(s, step): step in (2, 4) and __import__('signal').raise_signal(15)"
    heard, command = [], tiny_bench(own_method(signals), steps=6)
    before = signal.signal(
        signal.SIGTERM, lambda *_: heard.append(any(Path().glob("runs/*/check*")))
    )
    try:
        said = cli(command, "--dev").stderr
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (heard, said.count("so training goes on")) == ([True, True], 2)
    assert read_json(only_run() / "result.json")["status"] == "finished"
