"""No wrong number, however careless the method or its user."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_COUNTS, TINY_RUN, crashing_at, only_run, outcome, read_json

import seqsym
from seqsym import plugins
from seqsym.baselines.msp import MSP
from seqsym.baselines.presets import Training
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.step import Stepper

BENCH = f"bench --steps 4 {TINY_RUN} --method"
TINY = {f"counts.{split}": count for split, count in TINY_COUNTS.items()}
BASE = """
import random, numpy as np, seqsym, torch

class Base(seqsym.Method):
    def __init__(self, task):
        super().__init__(task)
        self.gain = torch.nn.Parameter(torch.rand(()))
        self.start()
    def start(self): pass
    def draw(self, x, steps): return self.gain * x[:, -1:].repeat(1, steps, 1, 1, 1)
    def predict(self, x, steps=1): return self.draw(x, steps)
    def loss(self, x): return (self.draw(x[:, :2], 1) - x[:, 2:]).square().sum()

class Mine(Base):
"""


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(plugins, "_MET", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def method(*lines):
    Path("my.py").write_text(BASE + "".join(f"    {line}\n" for line in lines))
    return "my.py:Mine"


def test_the_seed_reaches_every_generator_also_when_resuming_and_loading(cli):
    mine = method(
        "def start(s): s.mix = torch.rand(()) + np.random.rand() + random.random()",
        "def predict(s, x, n): return s.mix * s.draw(x, n)",
        "def loss(s, x): return super().loss(x * np.random.rand() * random.random())",
    )
    cli(BENCH, mine, "--seeds 7 --out unbroken")
    with crashing_at(2):
        cli(BENCH, mine, "--seeds 7")
    cli(BENCH, mine, "--seeds 7")
    cli("eval", only_run())
    assert outcome("runs") == outcome("unbroken")


def test_a_second_scoring_that_disagrees_says_so_and_keeps_the_first(cli):
    cli(
        BENCH,
        method(
            "def start(s): s.mix = 1",
            "def after_step(s, step): s.mix /= 2",
            "def predict(s, x, n): return s.mix * s.draw(x, n)",
        ),
    )
    before = (only_run() / "result.json").read_bytes()
    assert "disagrees with the first, which is kept: prediction_error is" in cli.refuses(
        "eval", only_run()
    )
    assert (only_run() / "result.json").read_bytes() == before


def test_an_edit_to_a_built_in_method_is_another_run_and_the_old_one_still_loads(cli, monkeypatch):
    cli(BENCH, "msp --dev")
    first = only_run()
    monkeypatch.setattr(MethodSpec, "built_in_sha256", "e" * 64)
    assert "Trained in" in cli(BENCH, "msp --dev").stderr
    assert "already done" in cli(BENCH, "msp --dev").stderr
    assert "msp (code=eeeeeeee)" in cli("table runs").stdout
    assert isinstance(seqsym.load(first), MSP)


def test_a_seed_that_predicts_nan_has_diverged(cli):
    mine = method("def predict(s, x, n): return s.draw(x, n) * (torch.nan if s.gain > 0.7 else 1)")
    assert "seed 1: Diverged" in cli.refuses(BENCH, mine, "--seeds 1,2")
    assert "1 of 2 (1 diverged)" in cli("table runs").stdout


def test_a_seed_that_is_not_finite_far_ahead_does_not_drop_out_of_the_mean(cli):
    far = "torch.where((torch.arange(n) > 8) & (s.gain > 0.7), torch.nan, 1)[:, None, None, None]"
    printed = cli(
        BENCH, method(f"def predict(s, x, n): return s.draw(x, n) * {far}"), "--seeds 1,2"
    )
    assert "Mine's predictions in seed 1 stop being finite" in printed.stdout
    row = json.loads(cli("table runs --format json").stdout)[0]
    assert (row["long_prediction_error_9"] > 0, row["long_prediction_error_10"]) == (True, None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def predict(s, x, n): return s.draw(x, n) * 1j", "must give real numbers"),
        ("def predict(s, x, n): return s.draw(x, min(n, 8))", "(here 5 × 18 × 3"),
        ("def predict(s, x, n): return s.draw(x, n).squeeze(1)", "(here 5 × 1 × 3"),
        ("def loss(s, x): return {'a': super().loss(x), 'b': 0.5}", "not a float for 'b'"),
    ],
)
def test_what_scoring_would_meet_is_found_before_training(cli, line, cause):
    assert cause in cli.refuses(BENCH, method(line))
    assert not Path("runs").exists()


def test_answers_are_checked_again_in_scoring(cli):
    late = "def predict(s, x, n): return s.draw(x, n if len(x) == 5 else 1)"
    assert "must give B × steps" in cli.refuses(BENCH, method(late))
    assert not (only_run() / "result.json").exists()


@pytest.mark.parametrize(
    ("frames", "warned"),
    [
        ("(255 * s.draw(x, n)).byte()", True),
        ("2 * s.draw(x, n) - 1", True),
        ("s.draw(x.mul_(0), n)", False),
    ],
)
def test_frames_of_another_range_get_a_warning_and_their_score(cli, frames, warned):
    printed = cli(BENCH, method(f"def predict(s, x, n): return {frames}"))
    assert printed.stderr.count("Frames are in 0…1") == warned
    result = read_json(only_run() / "result.json")
    assert (result["metrics"]["test"] == result["baselines"]["black"]["test"]) != warned


def test_lazy_modules_train_are_counted_and_load(cli):
    cli(
        BENCH,
        method(
            "def start(s): s.conv = torch.nn.LazyConv3d(2, 1)",
            "def draw(s, x, n): return super().draw(s.conv(x), n)",
        ),
    )
    assert read_json(only_run() / "result.json")["parameters"] == 7
    assert seqsym.load(only_run()).conv.weight.shape == (2, 2, 1, 1, 1)


def test_a_subclasss_own_loss_counts_in_the_warm_up_which_it_keeps():
    class Penalised(MSP):
        def loss(self, frames):
            return super().loss(frames) + 1000

    model, frames = Penalised(seqsym.Task(8, 1, 2, 1), "small", m=32), torch.rand(2, 3, 1, 8, 8)
    stepper = Stepper(model, Training(steps=2, batch_size=2, lr=1, schedule="constant"))
    assert stepper.gradients(frames, True)[""] == model.warmup_loss(frames) + 1000
    assert stepper.gradients(frames, False)[""] == MSP.loss(model, frames) + 1000


def test_a_methods_option_keeps_a_name_that_training_or_a_recipe_has_gained(cli):
    mine = method("def __init__(s, task, ema=0.5, scale=1, weight_decay=3): super().__init__(task)")
    cli(BENCH, mine, "--preset compact --set ema=2 --set scale=3 --set scale.velocity=0.1 --dev")
    config = read_json(only_run() / "config.json")
    assert config["options"] == {"ema": 2, "scale": 3, "weight_decay": 3}
    assert "ema" not in config["training"]
    assert config["data"]["recipe"]["scale"]["velocity"] == [-0.1, 0.1]


def test_a_checkpoint_that_is_damaged_in_place_does_not_resume(cli):
    with crashing_at(2):
        cli(BENCH, method("pass"))
    content = bytearray((path := only_run() / "checkpoint.safetensors").read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    assert "checkpoint.safetensors is damaged" in cli.refuses(BENCH, "my.py:Mine")


class Copies:
    def predict(self, context, steps):
        return context[:, -1:].repeat(steps, axis=1)


def test_a_tiers_training_data_is_its_own_source_and_budget():
    data = seqsym.dataset("mnist", tier="quick", seed=1)
    assert len(data) == 128_000
    assert data[-1].frames.equal(seqsym.dataset("mnist", source="sample", seed=1)[127_999].frames)
    with pytest.raises(IndexError, match="budget"):
        data.batch([128_000])
    with pytest.raises(seqsym.SeqsymError, match="not sample-digits"):
        seqsym.dataset("mnist", tier="paper", source="sample")


def test_evaluate_checks_what_a_model_was_trained_on_or_says_what_it_assumes(capsys):
    def reasons(**given):
        return seqsym.evaluate(Copies(), "mnist", tier="quick", settings=TINY, **given).reasons[1:]

    assert reasons(trained_on=seqsym.dataset("mnist", tier="quick")) == []
    assert "Assuming" not in capsys.readouterr().err
    assert reasons(training_sequences=9) == []
    assert "Assuming that Copies was trained only on" in capsys.readouterr().err
    digits = np.ones((9, 28, 28), np.uint8), np.full(9, 4)
    np.savez("mnist.npz", x_train=digits[0], y_train=digits[1], x_test=digits[0], y_test=digits[1])
    (reason,) = reasons(
        trained_on=seqsym.dataset("mnist", source="mnist.npz"), training_sequences=9
    )
    assert "may hold the test objects of sample-digits" in reason
    assert reasons(trained_on=seqsym.dataset("mnist", "test", tier="quick"), training_sequences=9)


@pytest.mark.parametrize(
    "assignment",
    [
        "context=" + "9" * 400,
        "context=" + "9" * 5000,
        "hue=" + "[" * 3000 + "]" * 3000,
        "a." * 3000 + "a=1",
    ],
    ids=["400 digits", "5,000 digits", "deep list", "deep key"],
)
def test_absurd_settings_get_one_message(cli, assignment):
    cli.refuses("generate mnist --source sample --set", assignment)
    Path("r.toml").write_text(f"extends = 'mnist'\n{assignment}")
    assert "r.toml" in cli.refuses("bench --method msp --dataset r.toml")


def test_a_repeated_setting_is_not_dropped_in_silence(cli):
    said = cli(BENCH, "msp --set lr=1 --set lr=2 --dry-run").stderr
    assert "lr is set twice, to 1 and to 2, and the last is used" in said


def test_a_cut_off_record_and_a_failed_write_name_the_file_and_the_cure(cli, monkeypatch):
    cli(BENCH, method("pass"))
    cli("generate mnist --source sample --count 2 --out d")
    for path, command in (
        (only_run() / "result.json", "table runs"),
        (Path("d/manifest.json"), "verify d"),
    ):
        path.write_bytes(path.read_bytes()[:200])
        said = cli.refuses(command)
        assert (str(path) in said, "Delete" in said) == (True, True)
    (only_run() / "result.json").unlink()
    cli("eval", only_run())

    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left on device: r.html" in cli.refuses("report runs --out r.html")


def test_png_shards_need_room_and_workers_have_a_bound(cli, monkeypatch):
    command = "generate mnist --source sample --encoding png --split train"
    assert "are the most that" in cli(command, "--count 2 --workers 9999").stderr
    usage = shutil.disk_usage(".")._replace(free=10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "GB free" in cli.refuses(command, "--out big")


def test_a_seed_whose_features_are_nan_has_diverged_if_it_has_no_decoder(cli):
    features = "def features(s, x): return x.mean((2, 3)) * (torch.nan if s.gain > 0.7 else 1)"
    assert "seed 1: Diverged" in cli.refuses(
        BENCH, method("predict = None", features), "--seeds 1,2"
    )
    assert "1 of 2 (1 diverged)" in cli("table runs").stdout


def test_a_users_score_is_replaced_only_when_its_code_is_edited(cli):
    code = "import seqsym\n@seqsym.score()\ndef s(model, splits): return float(open('n').read())"
    Path("own.py").write_text(code)
    Path("n").write_text("37")
    cli(BENCH, method("pass"), "--score own.py:s")
    Path("n").write_text("78")
    assert "s is 78 here, and was 37" in cli.refuses("eval", only_run(), "--score own.py:s")
    Path("own.py").write_text(f"{code} + 1")
    cli("eval", only_run(), "--score own.py:s")
    assert read_json(only_run() / "result.json")["metrics"]["own"] == {"s": 79}


def test_evaluate_keeps_an_earlier_result_that_disagrees(capsys):
    class Flat:
        def __init__(self, level):
            self.level = level

        def predict(self, context, steps):
            return np.full_like(context[:, -1:], self.level).repeat(steps, 1)

    first, _, last = (seqsym.evaluate(Flat(n), tier="quick", settings=TINY) for n in (0, 0, 1))
    assert capsys.readouterr().err.count("disagrees with the one before") == 1
    assert read_json(last.folder / "earlier-result-1.json")["metrics"] == first.metrics


def test_frames_from_minus_one_to_one_get_the_warning_even_if_they_are_not_dark(cli):
    noise = "def predict(s, x, n): return 2 * torch.rand_like(s.draw(x, n)) - 1"
    assert "Frames are in 0…1" in cli(BENCH, method(noise), "--dev").stderr


def test_a_subclasss_own_predict_counts_in_the_warm_up():
    class Brighter(MSP):
        def predict(self, context, steps=1):
            return super().predict(context, steps) + 10

    model, frames = Brighter(seqsym.Task(8, 1, 2, 1), "small", m=32), torch.rand(2, 3, 1, 8, 8)
    drawn = torch.cat([model.decode(model.encode(frames[:, :2])), model.predict(frames[:, :2])], 1)
    torch.testing.assert_close(model.warmup_loss(frames), (drawn - frames).square().sum() / 6)


def test_the_warm_up_sets_nothing_on_a_users_own_method(cli):
    lines = "def warming_up(s): return 1", "def loss(s, x): return s.warming_up() * super().loss(x)"
    assert "Trained in" in cli(BENCH, method(*lines), "--dev --set warmup=0.5").stderr


VARIANTS = """
from seqsym.baselines.msp import MSP
from seqsym.baselines.networks import Autoencoder

class Bare(MSP):
    def loss(self, x): return (self.decode(self.encode(x)) - x).square().sum()

class Centred(MSP):
    def __init__(self, task, centring: bool = True, **options):
        super().__init__(task, centring=centring, **options)

class Coder(Autoencoder): pass
"""


def test_a_variant_is_told_of_a_prior_that_it_misses_and_can_turn_one_off(cli):
    Path("my.py").write_text(VARIANTS)
    assert (
        "Use `decode_over`" in cli(BENCH, "my.py:Bare --dev --dataset mnist-leaves --out a").stderr
    )
    printed = cli(BENCH, "my.py:Centred --dev --dataset mnist-leaves --set centring=false")
    assert "decode_over" not in printed.stderr
    assert not seqsym.load(only_run()).nets.centring
    assert MethodSpec("Coder", plugins.load_class("my.py:Coder")).built_in_sha256


def test_a_dry_run_approves_only_what_would_run_and_be_standard(cli):
    dry = "bench --dry-run --device cpu --method"
    assert "not standard (scored on" in cli(dry, "msp --tier paper --set counts.test=32").stdout
    assert "even" in cli.refuses(dry, "nft --tier quick --set a=15")


def test_a_huge_number_from_python_gets_a_message():
    with pytest.raises(seqsym.SeqsymError, match="too large"):
        seqsym.dataset("mnist", source="sample", settings={"angle.velocity": 10**400})
