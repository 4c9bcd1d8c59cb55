import subprocess
import sys
from pathlib import Path

import pytest
import torch


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "seqsym", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "generate" in done.stdout
    assert "click" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("generate mnsit", "Did you mean 'mnist'?"),
        ("generate absent.toml", "Cannot read absent.toml"),
        ("generate mnist --digits 12", "digits from 0 to 9"),
        ("generate mnist --source nowhere", "There is no nowhere"),
        ("generate mnist --source .", "lacks train-images-idx3-ubyte"),
        ("generate mnist-bg --source sample --backgrounds .", "two different photos"),
        ("generate mnist --source sample --split tset", "Did you mean 'test'?"),
        ("generate mnist --source sample --count 0", "--count"),
        ("generate mnist --source sample --count 2000000000", "from 1 to 1,000,000,000"),
        ("generate mnist --source sample --count 999999 --shard-size 1", "Raise --shard-size"),
        ("generate mnist --source sample --length 5000", "from 2 to 1,000"),
        ("generate mnist --set hue", "KEY=VALUE"),
        ("generate mnist --set colour=off", "unknown key 'colour'"),
        ("generate smallnorb --source sample", "smallnorb has no sample"),
        ("generate 3dshapes --source .", "has no 3dshapes.h5"),
        ("generate 3dshapes --set shapes.test=4", "shapes from 0 to 3"),
        ("generate smallnorb --source nowhere", "There is no nowhere"),
        ("generate smallnorb --source .", "lacks smallnorb-5x46789x9x18x6x2x96x96-training-dat"),
        ("generate smallnorb --set moves=lighting", "one or more of elevation, azimuth"),
        ("generate shapenet --source .", "Found no model"),
        ("generate shapenet --source sample", "seqsym fetch kubric"),
        ("generate shapenet --set render.device=tpu", "'render.device' should be"),
        ("fetch shapenet", "accepting its terms"),
        ("verify .", "no manifest.json"),
        ("preview mnist --source sample --out x.bmp", ".png or .gif"),
        ("fetch mnist", "SEQSYM_OFFLINE"),
        ("fetch mnst", "Did you mean 'mnist'?"),
        ("bench --method mps", "Choose from: msp"),
        ("bench --method msp --tier paper", "Cannot download mnist"),
        ("bench --method msp --device tpu", "Unknown device"),
        ("bench --method msp --seeds one", "not a list such as 1,2,3"),
        ("bench --method msp --tier quick --seeds -1", "A seed must be"),
        ("bench --method msp --set warmp=0", "Did you mean 'warmup'?"),
        ("bench --method msp --tier quick --set lr=-1", "'lr' should be greater than 0"),
        ("bench --method msp --tier quick --set m=0", "'m' should be greater than 0"),
        ("bench --method msp --tier quick --set lr.x=1", "Unknown setting 'lr.x'"),
        ("bench --method msp --data .", "no manifest.json"),
        ("table .", "no scored run"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, command, cause, monkeypatch):
    monkeypatch.delenv("SEQSYM_KUBRIC_PYTHON", raising=False)
    assert cause in cli.refuses(command)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("gpu", "line"), [(False, "Tier: quick, because"), (True, "Tier: paper, because")]
)
def test_the_first_line_says_which_tier_and_why(cli, monkeypatch, gpu, line):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(gpu))
    assert cli("bench --method msp --source sample --dry-run").output.startswith(line)


def test_cuda_without_a_gpu_is_refused(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "Use --device cpu" in cli.refuses("bench --method msp --device cuda")
