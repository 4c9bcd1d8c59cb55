"""A run's settings are resolved once, and mean the same to whoever reads them back."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import only_run, own_method, read_json, tiny_bench

from seqsym.bench.config import Config
from seqsym.bench.plan import Request, plan
from seqsym.bench.resolve import is_reproduction
from seqsym.bench.result import Result
from seqsym.generators.data import Locations
from seqsym.report.reproduce import command

BENCH = f"{tiny_bench(steps=4)} --method"


def test_a_methods_option_keeps_a_name_that_training_or_a_recipe_has_gained(cli):
    mine = own_method(
        "def __init__(s, task, ema=0.5, scale=1, weight_decay=3): super().__init__(task)"
    )
    cli(BENCH, mine, "--preset compact --set ema=2 --set scale=3 --set scale.velocity=0.1 --dev")
    config = read_json(only_run() / "config.json")
    assert config["options"] == {"ema": 2, "scale": 3, "weight_decay": 3}
    assert "ema" not in config["training"]
    assert config["data"]["recipe"]["scale"]["velocity"] == [-0.1, 0.1]


def test_a_dry_run_approves_only_what_would_run_and_be_standard(cli):
    dry = "bench --dry-run --device cpu --method"
    assert "not standard (scored on" in cli(dry, "msp --tier paper --set counts.test=32").stdout
    assert "even" in cli.refuses(dry, "nft --tier quick --set a=15")


def planned(method="msp", dataset="mnist", tier="quick", preset=None, **settings):
    sweep = {key: [value] for key, value in settings.items()}
    request = Request([method], tier, [dataset], [1], sweep, Locations("sample"), preset=preset)
    return plan(request)[0].config


def test_each_prior_is_on_where_the_data_suits_it_and_is_not_written_where_it_is_off():
    size = {"network": "compact", "a": 16, "m": 32}
    assert planned(dataset="mnist-spin").options == size | {
        "mean_level": pytest.approx(0.04, abs=0.02)
    }
    on_leaves = {"centring": True, "background": True, "mask_cue": "motion", "mean_level": 0.05}
    assert planned(dataset="mnist-leaves").options == size | on_leaves
    without_path = planned(dataset="mnist-leaves", background=False).options
    assert without_path == size | {"mean_level": pytest.approx(0.45, abs=0.1)}
    assert planned(dataset="mnist-leaves", network="small").options == size | {"network": "small"}


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("class Mine(MSP): pass", "--dataset mnist --set centring=false --set optimizer=adam"),
        ("class Mine(MSP): pass", "--dataset mnist-leaves --set muon_rows=0 --set mask_cue=error"),
        ("class Mine(MSP):\n def __init__(s, task, network): super().__init__(task, network)", ""),
    ],
    ids=["priors off", "older settings", "takes no priors"],
)
def test_a_subclasss_command_finds_the_very_run_that_it_was_printed_for(cli, code, flags):
    Path("my.py").write_text(f"from seqsym.baselines.msp import MSP\n{code}")
    cli(BENCH, "my.py:Mine --dev", flags)
    printed = command([Result.read(only_run())], Config.read(only_run()))
    assert "already done" in cli(printed.removeprefix("seqsym"), "--device cpu").stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"compile": False, "precision": "float32", "select": "prediction_error"}, True),
        ({"warmup": 0.1}, False),
        ({"clip": 1}, False),
        ({"beta2": 0.9}, False),
        ({"precision": "bfloat16"}, False),
        ({"optimizer": "muon"}, False),
        ({"ema": 0.9}, False),
        ({"background": True}, False),
        ({"steps": 10}, False),
        ({"m": 32}, False),
        ({"paper.width": 1}, False),
    ],
    ids=str,
)
def test_only_the_papers_own_training_is_a_reproduction(settings, expected):
    config = planned(tier="paper", **settings)
    run = SimpleNamespace(**dict(config), settings=config.settings())
    assert is_reproduction(run) == expected
