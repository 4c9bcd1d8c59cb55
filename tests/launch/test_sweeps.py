import os
import re
import shutil
import signal
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import only_run, read_json, start, tiny_bench, wait_until

from seqsym.bench.machine import choose_devices
from seqsym.bench.plan import Request, plan
from seqsym.files import PRESETS, exclusive, is_busy
from seqsym.launch.sweep import sweep
from seqsym.workers import Pool

BENCH = f"{tiny_bench(steps=3)} --method"


def failing(how):
    """A method that passes the checks on five sequences, and fails in training."""
    loss = f"def loss(s, x): return super().loss(x) if len(x) == 5 else {how}"
    example = (PRESETS / "example.py").read_text()
    Path("my.py").write_text(f"import os\n{example}\nclass Fails(Phases):\n    {loss}\n")
    return "my.py:Fails"


@pytest.mark.slow
def test_a_dry_run_lists_the_whole_paper_and_downloads_nothing(cli, mirror):
    printed = cli("bench --method all --dataset all --tier paper --dry-run")
    runs = re.findall(r"no source +(\S+) on (\S+), seed (\d) .* ([\d.]+) PFLOP", printed.stdout)
    pairs = {(method, dataset) for method, dataset, *_ in runs}
    assert (len(runs), len(pairs)) == (96, 32)
    assert {dataset for method, dataset in pairs if method == "cpc"} == {"mnist", "mnist-bg-4"}
    assert ("msp", "mnist", "1", "11.2") in runs
    missing = re.search(r"Sources are missing for (.*?)\.", printed.stdout)[1].split(", ")
    assert set(missing) == {dataset for _, dataset in pairs}
    assert mirror.requests == []


def test_a_failed_run_and_a_missing_source_stop_no_other_run(cli):
    said = cli.refuses(BENCH, f"{failing('1 / 0')},msp --dataset smallnorb,mnist")
    assert re.search(r"Fails on mnist, seed 1: Step 1 .* line \d+. ZeroDivisionError", said)
    assert "smallnorb: Cannot download" in said
    assert [path.parent.name[:10] for path in Path().glob("runs/*/result.json")] == ["mnist_msp_"]


def test_shards_serve_the_dataset_that_they_hold_and_the_others_stream(cli):
    cli("generate mnist --source sample --count 8 --out d")
    cli(BENCH, "msp --dataset mnist,mnist-spin --data d")
    stored = {
        c["dataset"]: bool(c["data"]["stored"])
        for c in map(read_json, Path().glob("runs/*/config.json"))
    }
    assert stored == {"mnist": True, "mnist-spin": False}
    assert "holds mnist, not mnist-spin" in cli.refuses(BENCH, "msp --dataset mnist-spin --data d")


def test_a_run_that_another_launcher_has_is_left_to_it_and_waited_for(cli):
    command = f"{BENCH} msp --seeds 1,2"
    first, second = map(Path, re.findall(r"runs\S+", cli(command, "--dry-run").stdout))
    cli(BENCH, "msp --out theirs")
    theirs = (only_run("theirs") / "result.json").read_bytes()

    def other_launcher():
        with exclusive(first):
            wait_until((second / "result.json").exists)
            for name in ("weights.safetensors", "result.json"):
                shutil.copy(only_run("theirs") / name, first)

    thread = threading.Thread(target=other_launcher)
    thread.start()
    wait_until(lambda: is_busy(first))
    notices = cli(command, "--force").stderr
    thread.join()
    assert "seed 1: another process has it" in notices
    assert notices.count("Trained in") == 1
    assert (first / "result.json").read_bytes() == theirs


def test_every_gpu_is_used_unless_one_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert list(map(str, choose_devices([]))) == ["cuda:0", "cuda:1", "cuda:2"]
    assert list(map(str, choose_devices(["cuda:2"]))) == ["cuda:2"]


@pytest.mark.slow
def test_two_devices_give_one_devices_weights_and_survive_a_crash(cli):
    said = cli.refuses(BENCH, f"{failing('os._exit(9)')},msp --device cpu,cpu")
    assert "Fails on mnist-spin, seed 1: Its process ended with status 9" in said
    cli(BENCH, "msp --out serial")
    (ours,), serial = Path().glob("runs/*/weights.safetensors"), only_run("serial")
    assert ours.read_bytes() == (serial / "weights.safetensors").read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_runs_of_a_stopped_launcher_save_themselves_and_end(number):
    process = start(f"{BENCH} msp --preset small --steps 99999 --seeds 1,2 --device cpu,cpu")
    wait_until(lambda: len(list(Path().glob("runs/*/log.jsonl"))) == 2)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    for run in Path("runs").iterdir():
        wait_until(lambda run=run: not is_busy(run), seconds=20)
        assert (run / "checkpoint.pt").exists()


def test_on_one_gpu_each_run_of_several_gets_a_process_of_its_own(monkeypatch):
    started = []
    monkeypatch.setattr(Pool, "start", lambda *_: started.append(Mock()) or started[-1])
    sweep(plan(Request(["msp"], "quick", seeds=[1, 2])), [torch.device("cuda", 0)])
    assert [worker.call_count for worker in started] == [1, 1]
