"""A run's settings are resolved once, and mean the same to whoever reads them back."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import only_run, own_method, tiny_bench

from seqsym import SeqsymError
from seqsym.baselines.networks import PLAIN
from seqsym.bench.config import Config
from seqsym.bench.plan import Request, plan
from seqsym.bench.resolve import is_reproduction
from seqsym.bench.result import Result
from seqsym.generators.data import Locations
from seqsym.report.reproduce import command

BENCH = f"{tiny_bench(steps=4)} --method"


NAMESAKES = "def __init__(s, task, clip=0.2, beta2=4.0, scale=1, steps=3): super().__init__(task)"


def test_an_option_that_is_named_like_another_setting_keeps_its_own_default(cli):
    cli(BENCH, own_method(NAMESAKES), "--dev")
    config = Config.read(only_run())
    assert config.options == {"clip": 0.2, "beta2": 4.0, "scale": 1, "steps": 3}
    assert (config.training.clip, config.training.beta2, config.training.steps) == (100, 0.99, 4)


def test_a_key_with_two_owners_must_name_one(cli):
    mine = own_method(NAMESAKES)
    assert "training.clip or method.clip" in cli.refuses(BENCH, mine, "--set clip=0.1")
    assert "method.scale or recipe.scale" in cli.refuses(BENCH, mine, "--set scale=2")
    assert "Did you mean 'clip'" in cli.refuses(BENCH, mine, "--set method.clips=2")
    flags = "--set method.clip=0.1 --set training.beta2=0.5 --set method.scale=3"
    cli(BENCH, mine, flags, "--set scale.velocity=0.1 --dev")
    config = Config.read(only_run())
    assert config.options == {"clip": 0.1, "beta2": 4.0, "scale": 3, "steps": 3}
    assert (config.training.clip, config.training.beta2) == (100, 0.5)
    assert config.data.recipe["scale"]["velocity"] == [-0.1, 0.1]
    printed = map(Path, shlex.split(command([Result.read(only_run())], config))[1:])
    assert "already done" in cli(*printed, "--device cpu").stderr


def test_a_methods_presets_name_the_owner_too():
    with pytest.raises(SeqsymError, match="more than one meaning"):
        planned(own_method(NAMESAKES, "presets = {'quick': {'clip': 1}}"))
    config = planned(own_method(NAMESAKES, "presets = {'quick': {'training.clip': 1}}"))
    assert (config.training.clip, config.options["clip"]) == (1, 0.2)


@pytest.mark.parametrize("dataset", ["mnist-bg", "3dshapes"])
def test_spelling_out_the_defaults_changes_nothing(dataset):
    usual = planned(dataset=dataset)
    always = ("steps", "batch_size", "lr", "schedule", "beta2", "clip", "warmup", "select")
    spelt = usual.training.model_dump(include={*always, "precision", "deterministic", "compile"})
    assert planned(dataset=dataset, **spelt).is_same_run(usual)
    assert planned(dataset=dataset, **usual.settings()).is_same_run(usual)


@pytest.mark.parametrize("preset", ["compact", "small", "paper"])
@pytest.mark.parametrize("method", ["msp", "own"])
def test_the_steps_are_the_sequences_over_the_batch_size_unless_they_are_given(method, preset):
    def amounts(**settings):
        name = own_method("pass") if method == "own" else method
        training = planned(name, preset=preset, **settings).training
        return training.steps, training.batch_size

    assert amounts(batch_size=128) == (1000, 128)
    assert amounts(batch_size=16) == (8000, 16)
    assert amounts(batch_size=10, sequences=105) == (10, 10)
    assert amounts(steps=9000) == (9000, amounts()[1])
    assert amounts(sequences=8) == (1, 8)


@pytest.mark.parametrize(
    ("method", "recorded"),
    [
        ("msp", 1),
        ("nft-two-step", 1),
        ("isometry", 2),
        ("points", 2),
        (["pass"], 1),
        (["def loss(s, x): return super().loss(x / x.std())"], 2),
        (["def loss(s, x): return super().loss(x) + 1e-6 * x.std()"], 2),
        (
            [
                "def before_step(s, share): s.share = share",
                "def loss(s, x): return super().loss(x) + s.share * x.std()",
            ],
            2,
        ),
        (
            [
                "def start(s): s.norm = torch.nn.BatchNorm3d(3)",
                "def loss(s, x): s.norm(x); return super().loss(x)",
            ],
            2,
        ),
    ],
    ids=str,
)
def test_accumulate_is_recorded_where_it_changes_the_result(method, recorded):
    if isinstance(method, list):
        method = own_method(*method)
        Path("my.py").write_text(Path("my.py").read_text().replace(".sum()", ".mean()"))
    config = planned(method, accumulate=2)
    assert (config.training.accumulate, config.parts) == (recorded, 2)
    assert config.is_same_run(planned(method)) == (recorded == 1)


def test_a_run_is_found_by_its_config_whatever_its_folder_is_named(cli):
    cli(BENCH, "msp --dev")
    only_run().rename("runs/my favourite")
    assert "already done" in cli(BENCH, "msp --dev").stderr
    assert cli(BENCH, "msp --dry-run").stdout.startswith("to do")


def test_a_dry_run_approves_only_what_would_run_and_be_standard(cli):
    dry = "bench --dry-run --device cpu --method"
    assert "not standard (scored on" in cli(dry, "msp --tier paper --set counts.test=32").stdout
    assert "even" in cli.refuses(dry, "nft --tier quick --set a=15")


def planned(method="msp", dataset="mnist", tier="quick", preset=None, **settings):
    sweep = {key: [value] for key, value in settings.items()}
    request = Request([method], tier, [dataset], [1], sweep, Locations("sample"), preset=preset)
    return plan(request)[0].config


def test_each_prior_is_on_where_the_data_suits_it():
    size = {"network": "compact", "a": 16, "m": 32} | PLAIN
    folded = {"frame_fold": 2, "decoder_width": 64}
    assert planned(dataset="3dshapes").options.items() >= folded.items()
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
    ids=["priors off", "other settings", "takes no priors"],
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
