"""The acceptance run for a GPU, rehearsed on the CPU. A planted fault must fail each stage."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import read_json

from benchmarks.gpu import STAGES, Trial
from seqsym.baselines.networks import Autoencoder
from seqsym.files import ROOT
from seqsym.generators.solids import SolidsGenerator

pytestmark = pytest.mark.slow


def passes(stage):
    with torch.compiler.set_stance(force_backend="aot_eager"):
        return STAGES[stage](Trial(torch.device("cpu"), "sample", Path("out"), tiny=True))["passed"]


def after(patch, owner, name, change):
    """Make a method of a class return `change` of what it returned before."""
    before = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: change(before(*given, **named)))


def a_solid_is_dimmer(patch):
    after(patch, SolidsGenerator, "render", lambda frames: frames // 2)


def compiling_fails(patch):
    patch.setattr(torch, "compile", lambda *_, **__: lambda *_: 1 / 0)


def one_small_gradient_is_wrong(patch):
    def compiled(loss, **_):
        list(loss.__self__.model.parameters())[-1].register_hook(lambda gradient: 1.2 * gradient)
        return loss

    patch.setattr(torch, "compile", compiled)


def the_average_stands_still(patch):
    patch.setattr(torch, "_foreach_lerp_", lambda *_: None)


def predictions_are_far_off(patch):
    after(patch, Autoencoder, "decode", lambda frames: frames + 5)


def no_weight_moves(patch):
    patch.setattr(torch.optim.AdamW, "step", lambda _: None)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_passes(stage):
    assert passes(stage)


@pytest.mark.parametrize(
    ("stage", "plant"),
    [
        ("frames", a_solid_is_dimmer),
        ("graphs", compiling_fails),
        ("graphs", the_average_stands_still),
        *((stage, one_small_gradient_is_wrong) for stage in STAGES if stage.startswith("graphs")),
        *((stage, compiling_fails) for stage in STAGES if stage.startswith("speed")),
        ("paper", predictions_are_far_off),
        ("methods", no_weight_moves),
    ],
)
def test_a_planted_fault_fails_its_stage(monkeypatch, stage, plant):
    plant(monkeypatch)
    assert not passes(stage)


def test_a_failed_stage_stops_no_other_and_the_summary_keeps_every_stage():
    def accept(*words):
        command = [sys.executable, "-m", "benchmarks.gpu", Path("out.json").resolve(), *words]
        command += ["--device", "cpu", "--tiny"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    failed = accept("--source", "nowhere", "--stage", "frames", "--stage", "paper")
    assert "These stages failed: frames, paper." in failed.stderr
    assert accept("--source", "sample", "--stage", "paper").returncode == 0
    summary = read_json("out.json")
    assert "There is no nowhere" in summary["frames"]["error"]
    assert summary["paper"]["published equivariance_error"] == 15.91
