"""Every registered method, through the same door."""

import json
from pathlib import Path

import pytest
import torch
from helpers import TINY_RUN, only_run, read_json
from stand_ins import grid_sources

import seqsym
from seqsym.baselines.method import can
from seqsym.baselines.presets import PRESET_NAMES, TIERS
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.plan import Request, plan
from seqsym.bench.step import total
from seqsym.generators.data import Locations

WITH_M = {"msp", "msp-blocks", "msp-rec", "msp-order2", "neural-m", "nft", "isometry"}
WITH_M |= {"nft-two-step"}
MOVING = WITH_M | {"latent-action"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_method_trains_and_gets_the_scores_that_it_can_have(cli, name):
    dataset = "mnist-accel" if name == "msp-order2" else "mnist"
    cli(f"bench --method {name} --dataset {dataset} --steps 2 {TINY_RUN}")
    metrics, model = read_json(only_run() / "result.json")["metrics"], seqsym.load(only_run())
    test, logged = metrics.get("test", {}), json.loads((only_run() / "log.jsonl").read_text())
    assert ("prediction_error" in test) == can(model, "predict") == (name not in ("simclr", "cpc"))
    assert ("laws" in metrics) == ("orthogonality" in logged) == (name in WITH_M)
    assert ("equivariance_error" in test) == (name in MOVING)
    probes = {"transition_probe", "class_probe"} | (set() if name in MOVING else {"mlp_probe"})
    assert set(metrics["probe-test"]) == probes
    moving = {"angle", "hue"} | ({"x", "y"} if dataset == "mnist" else set())
    assert set(metrics["probe-test"]["transition_probe"]["factors"]) == moving

    frames = torch.rand(3, model.task.context + model.task.predicted, 3, 32, 32)
    total(model.loss(frames)).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    if name in MOVING:
        context = frames[:, : model.task.context]
        rolled = model.rollout(context[:, -1], model.transition(context), steps=3)
        torch.testing.assert_close(model.predict(context, steps=3), rolled, atol=1e-3, rtol=0)


@pytest.mark.parametrize("preset", PRESET_NAMES)
@pytest.mark.parametrize("tier", TIERS)
def test_presets_give_every_method_one_network_one_training_and_the_whole_budget(tier, preset):
    names = [name for name in BUILT_IN if name != "msp-order2"]
    runs = plan(Request(names, tier, ["mnist"], [1], {}, Locations("sample"), preset=preset))
    shared = {"steps", "lr", "schedule", "optimizer", "clip", "precision"}
    for config in (run.config for run in runs):
        training, first = config.training, runs[0].config
        assert config.options["network"] == first.options["network"]
        assert training.model_dump(include=shared) == first.training.model_dump(include=shared)
        budget = {"quick": 128_000, "paper": 1_600_000}[tier]
        doubled = config.method in ("simclr", "cpc")
        assert training.steps * training.batch_size == (2 * budget if doubled else budget)


@pytest.mark.parametrize(
    ("dataset", "settings", "centring"),
    [
        ("mnist", {}, True),
        ("mnist", {"centring": [False]}, False),
        ("mnist", {"network": ["small"]}, False),
        ("mnist-spin", {}, False),
        ("mnist-bg", {}, True),
        ("mnist-bg", {"background": [False]}, False),
        ("solids", {}, False),
    ],
)
def test_centring_is_on_only_where_it_suits(dataset, settings, centring):
    (run,) = plan(Request(["msp"], "quick", [dataset], [1], settings))
    assert run.config.options.get("centring", False) is centring


@pytest.mark.slow
@pytest.mark.parametrize(
    "size", ["--tier quick", "--tier paper --seeds 1 --set paper.width=0.25 --set m=16"]
)
@pytest.mark.parametrize("dataset", ["3dshapes", "smallnorb"])
def test_the_grid_datasets_work_with_every_method_that_suits_them(cli, dataset, size):
    source = grid_sources(Path.cwd())
    command = f"bench --method all --dataset {dataset} --steps 1 {TINY_RUN} {size} --source"
    assert "Skipped: msp-order2" in cli(command, source).stderr
    results = {r["method"]: r for r in map(read_json, Path("runs").glob("*/result.json"))}
    assert set(results) == {*BUILT_IN, "points", "lie-m"} - {"msp-order2"}
    probed = set(results["cpc"]["metrics"]["probe-test"]["transition_probe"]["factors"])
    assert probed >= {"orientation" if dataset == "3dshapes" else "azimuth"}
    assert results["msp"]["metrics"]["blocks"]["found"][0]["movement"].keys() <= probed
    assert not results["msp"]["data"]["standard"]


def test_msp_blocks_has_nothing_outside_its_blocks():
    model = BUILT_IN["msp-blocks"](seqsym.Task(32, 3, 2, 1), network="small", m=8)
    outside = torch.block_diag(*torch.ones(8, 2, 2)) == 0
    moves = model.transition(torch.rand(2, 2, 3, 32, 32))
    assert not moves[:, outside].any()
    assert moves[:, ~outside].all()


def test_second_order_msp_continues_an_acceleration_exactly():
    model = BUILT_IN["msp-order2"](seqsym.Task(32, 3, 5, 5), network="small", a=2, m=8)
    angles = torch.tensor([0.3 * t + 0.05 * t**2 for t in range(8)]).double()
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(8, 2, 2)
    latents = (turns @ torch.randn(2, 8).double())[None]
    torch.testing.assert_close(
        model.future(None, latents[:, :5], 3), latents[:, 5:], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        ("msp-order2 --dataset mnist", "four context frames"),
        ("cpc --dataset mnist-accel", "2 + 1"),
        ("msp-rec --dataset mnist,mnist-accel", "2 + 1"),
        ("msp-blocks --set groups=5", "5 equal groups"),
        ("msp --set temperature=1", "Unknown setting"),
    ],
)
def test_what_cannot_go_together_is_refused(cli, pair, reason):
    assert reason in cli.refuses(f"bench {TINY_RUN} --method {pair}")
    assert not list(Path().glob("runs/*/config.json"))


def test_all_skips_what_cannot_run_and_an_option_goes_only_to_those_that_have_it(cli):
    printed = cli(
        "bench --method all --dataset mnist-accel --set temperature=1,2 --dry-run", TINY_RUN
    )
    assert [line.split()[1] for line in printed.stderr.splitlines()[1:]] == [
        "msp-rec",
        "cpc",
        "nft-two-step",
        "registration",
    ]
    assert (printed.stdout.count(" simclr on"), printed.stdout.count(" msp on")) == (2, 1)


def test_the_temperature_search_is_decided_by_the_probe_on_val(cli):
    printed = cli(f"bench --method simclr --steps 3 {TINY_RUN} --set temperature=0.01,1").stdout
    results = map(read_json, Path("runs").glob("*/result.json"))
    best = min(results, key=lambda result: result["metrics"]["val"]["transition_probe"]["mean"])
    assert f"mnist-spin: simclr (temperature={best['settings']['temperature']}), with" in printed
