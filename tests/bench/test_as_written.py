"""A user's torch code is trained as it is written, or is refused before any training."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, crashing_at, only_run, outcome, read_json, tiny_bench
from safetensors.torch import load_file

import seqsym
from seqsym.bench import train

BASE = """
import math, os, sys
from pathlib import Path
import numpy as np, seqsym, torch
from torch import nn
from torch.optim import SGD, lr_scheduler

def note(what):
    with open("notes.txt", "a") as file:
        print(what, file=file)

class Base(seqsym.Method):
    def __init__(self, task):
        super().__init__(task)
        self.reader, self.middle, self.writer = nn.Linear(3, 4), self.layer(), nn.Linear(4, 3)
    def layer(self): return nn.Linear(4, 4)
    def mix(self, frame): return self.middle(self.reader(frame.movedim(1, -1)).tanh())
    def transition(self, context): return (context[:, -1] - context[:, -2]).mean((2, 3))
    def rollout(self, frame, moves, steps=1):
        drawn = (self.writer(self.mix(frame)) + moves[:, None, None]).sigmoid().movedim(-1, 1)
        return drawn[:, None].repeat(1, steps, 1, 1, 1)
    def loss(self, frames): return (self.predict(frames[:, :2]) - frames[:, 2:]).square().mean()
"""
BENCH = f"{tiny_bench('my.py:Mine', steps=6)} --set lr=0.1"
DEV = f"{BENCH} --dev"


@pytest.fixture(autouse=True)
def _a_point_of_the_curve_at_every_second_step(monkeypatch):
    monkeypatch.setattr(train, "LOG_EVERY", 2)


def write(code):
    Path("my.py").write_text(BASE + code, encoding="utf-8")


def mine(*lines):
    write("class Mine(Base):\n" + "".join(f"    {line}\n" for line in lines))


def notes():
    return Path("notes.txt").read_text().split()


def logged_rates(folder="runs"):
    lines = (only_run(folder) / "log.jsonl").read_text().splitlines()
    return [json.loads(line)["lr"] for line in lines]


def resumes_as_unbroken(cli, *flags):
    cli(DEV, *flags, "--out unbroken")
    with crashing_at(3):
        cli(DEV, *flags)
    assert "Resuming at step 3" in cli(DEV, *flags).stderr
    assert outcome("runs") == outcome("unbroken")
    cli("eval", only_run())


ADAPTER = """
class Adapted(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.requires_grad_(False)
        self.change, self.folded = nn.Parameter(torch.zeros(4, 4)), False
    def train(self, mode=True):
        if self.folded == mode:
            self.weight.data += (-1 if mode else 1) * self.change.detach()
            self.folded = not mode
        return super().train(mode)
    def forward(self, x): return super().forward(x) + (0 if self.folded else x @ self.change.T)

class Mine(Base):
    def layer(self): return Adapted()
    def after_step(self, step): note(self.middle.change.grad is not None)
"""
EXPANDED = """
class Symmetric(nn.Module):
    def __init__(self):
        super().__init__()
        self.free = nn.Parameter(torch.randn(4, 4))
        self.register_buffer("made", torch.zeros(4, 4))
    def train(self, mode=True):
        if mode and hasattr(self, "made"):
            del self.made
        elif not mode and self.training:
            self.register_buffer("made", (self.free + self.free.T).detach())
        return super().train(mode)
    def forward(self, x): return x @ (self.free + self.free.T if self.training else self.made)

class Mine(Base):
    def layer(self): return Symmetric()
"""


@pytest.mark.parametrize(
    "code",
    [ADAPTER, ADAPTER.replace("return Adapted()", "return Adapted().eval()"), EXPANDED],
    ids=["adapter", "adapter that starts folded", "expanded filter"],
)
def test_a_layer_that_works_in_train_learns_throughout_and_is_scored_by_its_average(cli, code):
    write(code)
    resumes_as_unbroken(cli, "--set ema=0.8 --set counts.val=4")
    last = json.loads((only_run() / "log.jsonl").read_text().splitlines()[-1])
    scored = read_json(only_run() / "result.json")["metrics"]["val"]["prediction_error"][0]
    assert last["val_prediction_error"] == pytest.approx(scored, rel=1e-5)
    assert code is EXPANDED or set(notes()) == {"True"}


WARM_UP = "lr_scheduler.LambdaLR(sgd, lambda n: n / 10)"
OWN_SGD = "def optimizer(s, lr): s.sgd = sgd = SGD(s.parameters(), lr, momentum=0.5)"
SCHEDULES = {
    "returned": [f"{OWN_SGD}; return sgd, {WARM_UP}"],
    "kept": [f"{OWN_SGD}; s.plan = {WARM_UP}; return sgd", "def after_step(s, n): s.plan.step()"],
    "returned and stepped": [
        f"{OWN_SGD}; s.plan = {WARM_UP}; return sgd, s.plan",
        "def after_step(s, n): s.plan.step()",
    ],
    "chained": [f"{OWN_SGD}; return sgd, lr_scheduler.ChainedScheduler([{WARM_UP}])"],
    "from a hook": [
        f"{OWN_SGD}; return sgd",
        "def before_step(s, share): s.sgd.param_groups[0]['lr'] = np.float64(0.06) * share",
    ],
    "told the steps": [
        "def optimizer(s, lr, steps): sgd = SGD(s.parameters(), lr); "
        "return sgd, lr_scheduler.LambdaLR(sgd, lambda n: 0.6 * n / steps)"
    ],
}


@pytest.mark.parametrize("way", SCHEDULES)
def test_a_methods_own_schedule_alone_sets_the_rate_also_after_a_stop(cli, way):
    mine(*SCHEDULES[way])
    resumes_as_unbroken(cli)
    assert logged_rates() == pytest.approx([0.01, 0.03, 0.05])
    assert read_json(only_run() / "result.json")["settings"]["schedule"] == "constant"


def test_a_hook_that_first_changes_the_rate_late_owns_it_from_the_start(cli):
    mine(
        f"{OWN_SGD}; return sgd",
        "def after_step(s, n): s.sgd.param_groups[0]['lr'] *= 0.5 if n == 3 else 1",
    )
    assert "starts again" in cli(DEV).stderr
    assert logged_rates() == pytest.approx([0.1, 0.1, 0.05])
    assert "already done" in cli(DEV).stderr


def test_the_presets_schedule_scales_an_optimiser_that_has_none(cli):
    mine(f"{OWN_SGD}; return sgd")
    cli(DEV, "--set schedule=cosine")
    assert logged_rates() == pytest.approx([0.0933013, 0.05, 0.0066987], rel=1e-4)


def test_layers_that_a_hook_unfreezes_follow_the_schedule_also_after_a_stop(cli):
    mine(
        init("s.reader.requires_grad_(False)"),
        "def optimizer(s, lr): s.sgd = SGD(s.writer.parameters(), lr, momentum=0.5); return s.sgd",
        "def after_step(s, n):",
        "    if n == 1: s.sgd.add_param_group({'params': s.reader.requires_grad_().parameters()})",
        "    note(s.sgd.param_groups[-1]['lr'])",
    )
    resumes_as_unbroken(cli, "--set schedule=cosine")
    assert float(notes()[-1]) == logged_rates()[-1] == pytest.approx(0.0066987, rel=1e-4)


AVERAGING = """
class Averaging(SGD):
    def step(self):
        assert self.param_groups[0]["training"]
        super().step()
        for p in self.param_groups[0]["params"]:
            self.state[p].setdefault("other", p.detach().clone()).lerp_(p.detach(), 0.5)
    def train(self, mode=True):
        if self.param_groups[0].get("training", False) != mode:
            self.param_groups[0]["training"] = mode
            for p, held in self.state.items():
                p.data, held["other"] = held["other"], p.data
    def eval(self): self.train(False)

class Mine(Base):
    def optimizer(self, lr):
        self.own = Averaging(self.parameters(), lr)
        return self.own
    def after_step(self, step): note(self.own.state[self.writer.bias]["other"][0].item())
"""
WRAPPED = """
class Slow(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner, self.count = inner, 0
        self.slow = [p.detach().clone() for p in inner.param_groups[0]["params"]]
    @torch.no_grad()
    def step(self):
        self.inner.step()
        self.count += 1
        for p, slow in zip(self.param_groups[0]["params"], self.slow * (self.count % 2 == 0)):
            p.copy_(slow.lerp_(p, 0.5))
    def state_dict(self):
        return {"inner": self.inner.state_dict(), "slow": self.slow, "count": self.count}
    def load_state_dict(self, saved):
        self.inner.load_state_dict(saved["inner"])
        self.param_groups = self.inner.param_groups
        self.slow, self.count = saved["slow"], saved["count"]

class Mine(Base):
    def optimizer(self, lr): return Slow(torch.optim.Adam(self.parameters(), lr))
"""
SECOND = """
class Mine(Base):
    def optimizer(self, lr):
        self.others = [torch.optim.Adam(self.middle.parameters(), lr)]
        return SGD([*self.reader.parameters(), *self.writer.parameters()], lr)
    def after_step(self, step): self.others[0].step()
"""


@pytest.mark.parametrize("code", [AVERAGING, WRAPPED, SECOND], ids=["modes", "wrapped", "second"])
def test_an_optimiser_resumes_with_all_its_state_and_is_saved_in_its_eval_mode(cli, code):
    write(code)
    resumes_as_unbroken(cli)
    if code is AVERAGING:
        assert load_file(only_run() / "weights.safetensors")["writer.bias"][0] == float(notes()[-1])


def test_the_check_calls_the_hooks_in_the_order_of_training():
    mine(
        "def optimizer(s, lr): note('optimizer'); return SGD(s.parameters(), lr)",
        "def before_step(s, share): note('before'); s.start = s.writer.bias.detach().clone()",
        "def loss(s, x): note('loss'); return super().loss(x) + 0 * s.start.sum()",
        "def after_step(s, n): note('after' * (not s.writer.bias.equal(s.start)))",
    )
    seqsym.check_method("my.py:Mine")
    assert notes()[:4] == ["optimizer", "before", "loss", "after"]


def init(line):
    return f"def __init__(s, task): super().__init__(task); {line}"


ROLLOUT = "def rollout(s, frame, moves, steps=1): drawn = super().rollout(frame, moves, steps)"
REFUSED = {
    "spectrum": [init("s.register_buffer('spectrum', torch.ones(2, dtype=torch.complex128))")],
    "_extra_state is a dict": [
        "def get_extra_state(s): return {}",
        "def set_extra_state(s, _): ...",
    ],
    "leaves out level": [
        init("s.level = None"),
        "def mix(s, x): s.level = s.level or x.mean().item(); return super().mix(x / s.level)",
    ],
    "leaves out heat": [
        init("s.heat = 1.0"),
        "def before_step(s, share): s.heat = 1 + share",
        "def mix(s, x): return super().mix(x) / s.heat",
    ],
    "leaves out count": [
        init("s.count = 0"),
        "def after_step(s, n): s.count = n",
        "def mix(s, x): return super().mix(x) + s.count",
    ],
    "keeps an optimiser as optimizer": [init("s.optimizer = SGD(s.parameters(), 0.1)")],
    "leaves out mean": [
        init("s.register_buffer('mean', torch.zeros(()), persistent=False)"),
        "def mix(s, x): s.mean.add_(s.training); return super().mix(x) + s.mean.clone()",
    ],
    "uses cells[0]": [
        init("s.cells = [nn.Linear(4, 4)]"),
        "def mix(s, x): return s.cells[0](super().mix(x))",
    ],
    "uses cells['a'][0]": [
        init("s.requires_grad_(False); s.cells = {'a': [nn.Linear(4, 4)]}"),
        "def mix(s, x): return s.cells['a'][0](super().mix(x))",
    ],
    "uses gain": [
        init("s.gain = torch.ones(4, requires_grad=True)"),
        "def mix(s, x): return s.gain * super().mix(x)",
    ],
    "a layer that it does not keep": ["def mix(s, x): return nn.Linear(4, 4)(super().mix(x))"],
    "late.bias is made after the optimiser": [
        "def mix(s, x): s.late = getattr(s, 'late', None) or nn.Linear(4, 4); "
        "return s.late(super().mix(x))"
    ],
    "return optimizer, scheduler": [f"{OWN_SGD}; {WARM_UP}; return sgd"],
    "needs a score": [f"{OWN_SGD}; return sgd, lr_scheduler.ReduceLROnPlateau(sgd)"],
    "['seen'], which is a range": [
        f"{OWN_SGD}; sgd.state[s.writer.bias]['seen'] = range(2); return sgd"
    ],
    "as if frames were in 0…255": [f"{ROLLOUT}; return 255 * drawn"],
    "as if frames were in −1…1": [f"{ROLLOUT}; return 0.1 * drawn - 1"],
    "trains its predictions as if frames were in −1…1": [
        f"{ROLLOUT}; return 2 * drawn - 1",
        "def loss(s, x): return (s.predict(x[:, :2]) - (2 * x[:, 2:] - 1)).square().mean()",
    ],
    "trains its predictions as if frames were in 0…255": [
        "def loss(s, x): return (s.predict(x[:, :2]) - 255 * x[:, 2:]).square().mean()"
    ],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_go_wrong_is_refused_by_name_before_training(cli, cause):
    mine(*REFUSED[cause])
    assert cause in cli.refuses(BENCH)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "lines",
    [
        [f"{ROLLOUT}; return 30 * (drawn - drawn.mean())"],
        [init("s.fixed = [nn.Linear(4, 4).requires_grad_(False)]")],
        [
            "def loss(s, x): z = s.mix(x[:, 0]).detach().requires_grad_(); "
            "slope, = torch.autograd.grad(s.writer(z).square().sum(), z, create_graph=True); "
            "return super().loss(x) + slope.square().mean()"
        ],
    ],
    ids=["an unbounded decoder", "a frozen layer in a list", "a gradient penalty"],
)
def test_what_only_looks_wrong_passes(lines):
    mine(*lines)
    seqsym.check_method("my.py:Mine")


def test_frames_on_another_scale_are_refused_on_a_bright_background_too():
    class Signed:
        def predict(self, context, steps):
            return 2 * context[:, -1:].repeat(steps, 1) - 1

    with pytest.raises(seqsym.SeqsymError, match="−1…1"):
        seqsym.evaluate(Signed(), "mnist-leaves", tier="quick", settings=TINY)


REFUSED_LATER = {
    "leaves out late": [
        init("s.late = 0.0"),
        "def after_step(s, n): s.late = float(n > 2)",
        "def mix(s, x): return super().mix(x) + s.late",
    ],
    "its rate was 0 throughout": [
        f"{OWN_SGD}; s.plan = {WARM_UP}; return sgd",
        "def after_step(s, n): pass",
    ],
}


@pytest.mark.parametrize("cause", REFUSED_LATER)
def test_a_fault_that_only_training_shows_gives_no_score_and_keeps_the_weights(cli, cause):
    mine(*REFUSED_LATER[cause])
    assert cause in cli.refuses(DEV)
    assert (only_run() / "weights.safetensors").exists()
    cli.refuses(DEV)
    assert not (only_run() / "result.json").exists()


def test_a_stopped_run_does_not_go_on_without_state_that_its_checkpoint_lacks(cli):
    mine(
        init("s.late = 0.0"),
        "def after_step(s, n): s.late += n == 3",
        "def mix(s, x): return super().mix(x) + s.late",
    )
    with crashing_at(5):
        cli(DEV)
    assert "other answers once it is saved and loaded" in cli.refuses(DEV)


def test_any_loss_on_another_scale_stops_the_run_as_soon_as_its_frames_show_it(cli):
    mine(
        f"{ROLLOUT}; return 2 * drawn - 1",
        "def loss(s, x): note(1); return (s.predict(x[:, :2]) - 2 * x[:, 2:] + 1).abs().mean()",
    )
    assert "−1…1" in cli.refuses(DEV, "--steps 200 --set schedule=constant")
    assert len(notes()) < 50


def test_a_networks_frames_are_checked_during_training_too(cli):
    write("""
class Drifting(nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs, 3 * 32 * 32)
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, latents):
        if self.training:
            note(1)
            self.calls += 1
        frames = super().forward(latents).sigmoid().view(-1, 3, 32, 32)
        return 255 * frames if self.calls > 10 else frames

class Net:
    def __init__(self, task): pass
    def encoder(self, channels, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, outputs))
    def decoder(self, inputs, channels): return Drifting(inputs)
""")
    assert "0…255" in cli.refuses(tiny_bench(steps=200), "--dev --set network=my.py:Net")
    assert 10 < len(notes()) < 50


@pytest.mark.parametrize(
    "line", ["from .parts import Base", "from ..models import parts\nBase = parts.Base"]
)
def test_a_module_of_a_package_trains_and_loads_after_an_edit(cli, monkeypatch, line):
    (models := Path("lab/models")).mkdir(parents=True)
    for folder in (models, models.parent):
        (folder / "__init__.py").touch()
    (models / "parts.py").write_text(BASE)
    (models / "mine.py").write_text(f"{line}\nclass Mine(Base): pass")
    cli(DEV, "--method lab/models/mine.py:Mine")
    (models / "parts.py").write_text(BASE.replace("tanh", "relu"))
    assert cli(DEV, "--method lab/models/mine.py:Mine --dry-run").stdout.startswith("to do")
    monkeypatch.setattr("seqsym.plugins._MET", {})
    cli("eval", only_run())


def test_a_script_that_parses_arguments_gets_its_defaults_or_is_told_its_line(cli):
    parser = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument"
    write(f"{parser}('--n', default=3)\nparser.parse_args()\nclass Mine(Base):\n")
    Path("my.py").write_text(
        Path("my.py").read_text() + f"    {init('note(parser.parse_args().n)')}"
    )
    cli(DEV)
    assert set(notes()) == {"3"}
    write(f"{parser}('data')\nparser.parse_args()")
    assert f"my.py, line {len(BASE.splitlines()) + 4}" in cli.refuses(DEV)


def test_what_a_file_sets_globally_holds_for_its_method_and_for_nothing_else(cli):
    write(
        "torch.set_default_dtype(torch.float64)\nos.environ['MINE'] = 'set'\nos.chdir('..')\n"
        "class Mine(Base):\n"
        "    def mix(s, x): note(os.environ['MINE']); "
        "return super().mix(x * torch.ones(1))"
    )
    before = Path.cwd(), list(sys.argv)
    cli(DEV)
    assert load_file(only_run() / "weights.safetensors")["writer.bias"].dtype == torch.float64
    assert set(notes()) == {"set"}
    assert (torch.get_default_dtype(), Path.cwd(), sys.argv) == (torch.float32, *before)
    assert "MINE" not in os.environ


@pytest.mark.slow
def test_a_file_that_patches_torch_changes_no_other_methods_run(cli, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "gelu", torch.nn.functional.gelu)
    cli(DEV, "--method msp --out alone")
    write("nn.functional.gelu = lambda x, **_: x.relu()\nclass Mine(Base): pass")
    cli(DEV, "--method my.py:Mine,msp")
    (beside,), alone = Path("runs").glob("*_msp_*"), only_run("alone")
    weights = "weights.safetensors"
    assert (beside / weights).read_bytes() == (alone / weights).read_bytes()


SAMPLER = """
class Mine(Base):
    def __init__(self, task, steps: int = 1, width: int = 4):
        super().__init__(task)
        self.samples, self.spare = steps, nn.Parameter(torch.zeros(width))
    def rollout(self, frame, moves, steps=1):
        drawn = super().rollout(frame, moves, steps)
        return drawn + 0.3 * torch.randn(self.samples, *drawn.shape).mean(0) * np.random.rand()
"""


def test_a_method_that_samples_gets_every_score_and_its_option_can_change_afterwards(cli):
    write(SAMPLER)
    assert "two answers" not in cli(BENCH).stderr
    own = read_json(only_run() / "result.json")
    assert "retrieval" in own["metrics"]["test"]
    assert (own["settings"]["training.steps"], own["settings"]["method.steps"]) == (6, 1)

    assert "scored with method.steps=8" in cli("eval", only_run(), "--set steps=8").stdout
    (apart,) = map(read_json, only_run().glob("other-data/*/result.json"))
    assert apart["settings"]["method.steps"] == 8
    errors = [run["metrics"]["test"]["prediction_error"][0] for run in (apart, own)]
    assert errors[0] < errors[1]
    assert read_json(only_run() / "result.json") == own
    assert "do not fit" in cli.refuses("eval", only_run(), "--set width=5")
    assert "Unknown setting 'lr'" in cli.refuses("eval", only_run(), "--set lr=5")


def test_a_dev_table_shows_the_blur_and_marks_a_row_that_loses_to_it(cli):
    mine("pass")
    table = cli(DEV).stdout
    assert "blurred-last" in table
    assert "no better than a blur" in table.lower()
    assert "copy-last" not in table
