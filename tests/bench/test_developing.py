"""Seeing into training, and writing the paper."""

import json
import re
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    crashing_at,
    only_run,
    outcome,
    read_json,
    tiny_bench,
)
from matplotlib.text import Text
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import seqsym
from seqsym.baselines.method import count_parameters
from seqsym.bench import log, train

BENCH = f"{tiny_bench()} --preset small"


class Watched(seqsym.Method):
    """Its prediction moves a buffer, as a careless running mean would."""

    def __init__(self, task):
        super().__init__(task)
        self.gain = nn.Parameter(torch.ones(()))
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("path", torch.zeros(6))

    def predict(self, context, steps=1):
        self.calls += 1
        return self.gain * context[:, -1:].repeat(1, steps, 1, 1, 1)

    def loss(self, frames):
        error = (self.predict(frames[:, :2]) - frames[:, 2:]).square().mean() * torch.rand(())
        return {"error": error, "lr": self.gain.square() * self.calls}

    def after_step(self, step):
        self.path[step] = self.gain


def run(**options):
    settings = TINY | options.pop("settings", {})
    return seqsym.run(Watched, steps=6, device="cpu", dev=True, settings=settings, **options)[0]


def test_named_terms_and_the_curve_are_logged_shown_and_change_no_weight(monkeypatch, capsys):
    rarely = run(out="rarely")
    monkeypatch.setattr(train, "LOG_EVERY", 2)
    result = run(tensorboard=True)
    assert result.weights_sha256 == rarely.weights_sha256
    entries = log.read_log(result.folder)
    assert [entry["step"] for entry in entries] == [2, 4, 6]
    assert entries[0]["loss"] == pytest.approx(entries[0]["error"] + entries[0]["loss_lr"])
    curve = entries[-1]["val_prediction_error"]
    assert curve == pytest.approx(result.metrics["val"]["prediction_error"][0])
    assert f"val prediction {curve:.2f}" in capsys.readouterr().err

    events = EventAccumulator(str(result.folder / "tensorboard")).Reload()
    for tag, key in (("train/error", "error"), ("val/prediction_error", "val_prediction_error")):
        assert [e.value for e in events.Scalars(tag)] == pytest.approx([e[key] for e in entries])
    assert events.Images("val/predictions")[-1].width == 10 * 33 - 1


def test_the_average_of_the_weights_is_what_is_scored():
    weights = load_file(run(settings={"ema": 0.5, "lr": 0.1}).folder / "weights.safetensors")
    shares = 0.5 ** torch.arange(5, -1, -1)
    assert weights["gain"] == pytest.approx((shares * weights["path"]).sum() / shares.sum())


def test_an_average_resumes_exactly(cli):
    command = f"{BENCH} --preset compact --steps 4 --set ema=0.9 --dev"
    cli(command, "--out unbroken")
    with crashing_at(2):
        cli(command)
    cli(command)
    assert outcome("runs") == outcome("unbroken")


def test_a_frozen_copy_is_not_counted_and_a_frozen_backbone_is():
    def frozen(outputs):
        return nn.Sequential(nn.Linear(3, outputs)).requires_grad_(False)

    student = nn.Sequential(nn.Linear(3, 5))
    assert count_parameters(nn.ModuleList([student, frozen(5)])) == 20
    assert count_parameters(nn.ModuleList([student, frozen(2)])) == 28


@pytest.fixture(scope="module")
def trained(cli, tmp_path_factory):
    cli(BENCH, "--steps 3 --out", folder := tmp_path_factory.mktemp("runs"))
    return only_run(folder)


def test_eval_on_other_data_leaves_the_result_and_says_what_was_changed(cli, trained):
    before = (trained / "result.json").read_bytes()
    printed = cli("eval", trained, "--digits 7 --set angle.velocity=pi --format pdf").stdout
    assert (trained / "result.json").read_bytes() == before
    for tables in (printed, cli("table", trained).stdout):
        assert (
            "scored with angle.velocity=pi, digits=7, which is not what it was trained on" in tables
        )
    (other,) = trained.glob("other-data/*/result.json")
    assert not {"unseen-object", "unseen-speed"} & read_json(other)["metrics"].keys()
    sevens = seqsym.dataset(
        "mnist-spin", "test", source="sample", digits=7, settings={"angle.velocity": "pi"}
    )
    frames = sevens[:8].frames.movedim(-1, 2) / 255
    error = (seqsym.load(trained).predict(frames[:, :2]) - frames[:, 2:3]).square().sum() / 8
    assert read_json(other)["metrics"]["test"]["prediction_error"][0] == pytest.approx(error.item())
    pictures = [Path(path) for path in re.findall("Figure: (.*)", printed)]
    assert {path.read_bytes()[:5] for path in pictures} == {b"%PDF-"}


@pytest.mark.parametrize("name", ["predictions", "swapped", "blocks", "factors", "horizons"])
def test_figures_come_as_matplotlib_figures(trained, name):
    getattr(seqsym.figures, name)(trained).savefig("figure.svg")
    assert "mnist-spin" in Path("figure.svg").read_text()


def test_a_figure_of_a_built_in_model_has_the_methods_name(trained):
    figure = seqsym.figures.swapped(seqsym.load(trained), "mnist-spin")
    assert "msp on mnist-spin" in [text.get_text() for text in figure.findobj(Text)]


def test_the_log_is_added_to_and_not_written_again(monkeypatch):
    monkeypatch.setattr(train, "LOG_EVERY", 1)
    monkeypatch.setattr(log, "write_file", None)
    lines = (run().folder / "log.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4, 5, 6]
