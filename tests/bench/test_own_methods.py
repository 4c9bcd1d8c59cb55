"""A researcher's own method: from a file, an entry point, Python, or another framework."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, only_run, read_json, tiny_bench

import seqsym
from seqsym import plugins
from seqsym.baselines import registry
from seqsym.baselines.msp import MSP
from seqsym.files import PRESETS
from seqsym.scores.suite import disagreements

BENCH = f"{tiny_bench()} --method"


def variant(body):
    """The example with some of its calls replaced."""
    Path("my.py").write_text(
        f"{(PRESETS / 'example.py').read_text()}\nclass Mine(Phases):\n    {body}\n"
    )
    return "my.py:Mine"


def test_the_example_learns(cli):
    cli(BENCH, Path(f"{PRESETS / 'example.py'}:Phases"), "--steps 150 --set rows=4 --set lr=3e-3")
    result = read_json(only_run() / "result.json")
    losses = [
        json.loads(line)["loss"] for line in (only_run() / "log.jsonl").read_text().splitlines()
    ]
    assert losses[-1] < 0.9 * losses[0]
    assert (result["method"], result["settings"]["rows"]) == ("Phases", 4)
    assert set(result["metrics"]["test"]) == {
        "prediction_error",
        "equivariance_error",
        "unrelated_error",
        "retrieval",
        "retrieval_chance",
    }


def test_an_edited_method_never_gets_an_old_result(cli):
    def folder():
        return cli(BENCH, "my.py:Mine --dry-run").stdout.partition("\n")[0].split()[-1]

    variant("def unused(self):\n        from my_layers import size")
    Path("my_layers.py").write_text("size = 1\n")
    Path("unrelated.py").write_text("")
    first = folder()
    Path("unrelated.py").write_text("x = 1\n")
    Path("my_layers.py").write_bytes(b"size = 1\r\n")
    assert folder() == first
    Path("my_layers.py").write_text("size = 2\n")
    second = folder()
    variant("pass")
    assert len({first, second, folder()}) == 3


def test_each_method_imports_the_files_beside_it():
    for folder, size in (("v1", 10), ("v2", 999)):
        Path(folder).mkdir()
        Path(folder, "my_sizes.py").write_text(f"size = {size}")
        Path(folder, "m.py").write_text(
            "import torch, my_sizes\nclass M(torch.nn.Module):\n  size = my_sizes.size"
        )
    assert [registry.find_method(f"{v}/m.py:M").cls.size for v in ("v1", "v2")] == [10, 999]


def test_a_class_that_was_imported_before_an_edit_does_not_get_the_new_hash(monkeypatch):
    text = "import torch\nclass M(torch.nn.Module):\n  def loss(s, x): return {}"
    Path("my_notebook.py").write_text(text.format(5))
    monkeypatch.syspath_prepend(Path.cwd())
    imported = importlib.import_module("my_notebook").M
    assert registry.find_method(imported).code == registry.find_method("my_notebook.py:M").code
    Path("my_notebook.py").write_text(text.format(777))
    old, new = (registry.find_method(method).code for method in (imported, "my_notebook.py:M"))
    assert (old.reference, old.sha256 != new.sha256) == (None, True)


def test_loading_a_script_for_its_class_never_trains(cli):
    assert "__main__" in cli.refuses(BENCH, variant("import seqsym; seqsym.run('msp', steps=1)"))
    assert not Path("runs").exists()


class Particular(MSP):
    def __init__(
        self,
        task,
        act: torch.nn.Module | None = None,
        hidden: int = None,  # noqa: RUF013
        cap: float = float("inf"),
        sizes=(3, 4),
        version=1,
        **options,
    ):
        super().__init__(task, **options)
        self.given = act, hidden, cap, sizes


def test_a_constructors_defaults_reach_it_as_they_are():
    (result,) = seqsym.run(Particular, ["mnist"], seeds=2, steps=1, settings=TINY, device="cpu")
    assert seqsym.load(result.folder).given == (None, None, float("inf"), (3, 4))
    with pytest.raises(seqsym.SeqsymError, match=r"method.version or recipe.version"):
        seqsym.run(Particular, settings={"version": 2})


def test_a_subclass_that_drops_its_parents_options_is_told(cli):
    Path("my.py").write_text(
        "from seqsym.baselines.msp import MSP\n"
        "class Sub(MSP):\n  def __init__(s, task): super().__init__(task)"
    )
    assert (
        "does not take a, background, centring, decoder_width, frame_fold, m, mask_cue,"
        in cli(BENCH, "my.py:Sub --dry-run").stderr
    )


def test_a_complex_transition_is_not_read_as_m(cli):
    turns = "torch.eye(2) * (1j * x.mean((1, 2, 3, 4))).exp()[:, None, None]"
    cli(
        BENCH,
        variant(
            f"rollout = None\n    def transition(s, x): return {turns}\n"
            "    def loss(s, x): return s.features(x[:, 0]).square().mean()"
        ),
    )
    assert set(read_json(only_run() / "result.json")["metrics"]) == {"probe-test", "val"}


def test_a_class_with_no_file_is_known_by_its_code():
    def hashed(scale):
        cell = {"__name__": "notebook", "nn": torch.nn}
        exec(
            f"def f(x): return {scale} * x\nclass A(nn.Module):\n  def loss(s, x): return f(x)",
            cell,
        )
        return registry.find_method(cell["A"]).code.sha256

    assert hashed(1) == hashed(1) != hashed(2)


def in_a_new_process():
    plugins._MET.clear()
    for name in ("my_sizes", "my_lib"):
        sys.modules.pop(name, None)


def test_a_run_loads_with_its_own_code_after_an_edit_and_a_strangers_only_when_named(cli):
    Path("lib").mkdir()
    Path("lib/my_lib.py").write_text("size = 1\n")
    reach = (
        f"import sys; sys.path.insert(0, {str(Path('lib').resolve())!r}); from my_lib import size"
    )
    cli(BENCH, variant(reach))
    run, before = only_run(), (only_run() / "result.json").read_bytes()
    Path("lib/my_lib.py").write_text("size = 2\n")
    in_a_new_process()
    assert cli(BENCH, "my.py:Mine --dry-run").stdout.startswith("to do")
    variant("open('ran', 'w')")
    in_a_new_process()
    assert seqsym.load(run).size == 1
    cli("eval", run)

    shutil.rmtree("cache/code")  # as on another's machine
    in_a_new_process()
    said = cli.refuses("eval", run)
    assert "has been edited" in said
    assert not Path("ran").exists()
    assert seqsym.load(run, method=said.split()[-1]).size == 1
    in_a_new_process()
    shutil.move("my.py", "moved.py")
    assert "not where it was" in cli.refuses("eval", run)
    assert "with other code" in cli("eval", run, "--method moved.py:Mine").stderr
    assert (run / "result.json").read_bytes() == before


def test_a_strangers_run_cannot_name_code_inside_itself(cli):
    cli(BENCH, "msp")
    (only_run() / "x.py").write_text("open('ran', 'w')")
    code = {"reference": f"{only_run()}/x.py:X", "sha256": "0"}
    config = only_run() / "config.json"
    config.write_text(json.dumps(read_json(config) | {"code": code}))
    assert "--method" in cli.refuses("eval", only_run())
    assert not Path("ran").exists()


def test_an_entry_point_registers_a_method(cli, monkeypatch):
    variant("pass")
    shutil.move("my.py", "my_plugin.py")
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("plugin-1.dist-info/entry_points.txt").write_text(
        "[seqsym.methods]\nmine = my_plugin:Mine"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert "mine on mnist-spin" in cli(BENCH, "all --dry-run").stdout


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("loss = None", "no loss()"),
        ("transition = None", "no transition()"),
        ("transition = rollout = features = None", "nothing to score"),
        (
            "def features(s, x): return x",
            "must give B × D numbers, and for B = 5 it gave 5 × 3 × 32",
        ),
        ("def transition(s, x): return x, x", "it gave a tuple"),
        (
            "def rollout(s, *a): return super().rollout(*a).movedim(2, -1)",
            "gave 5 × 2 × 32 × 32 × 3",
        ),
        ("def rollout(s, x, m, n): return super().rollout(x, m, 1)", "(here 5 × 2 × 3 × 32 × 32)"),
        ("def loss(s, x): return super().loss(x).expand(5)", "must give a scalar, not 5"),
        ("def loss(s, x): return super().loss(x).detach()", "no gradient"),
        ("def loss(s, x): return 1 / 0", "my.py, line 42. ZeroDivisionError"),
        ("def __init__(s, size): pass", "'size' is missing"),
        ("presets = {'quick': {'lrr': 1}}", "Did you mean 'lr'?"),
        ("def optimizer(s, lr): return torch.optim.LBFGS(s.parameters())", "closure"),
        ("def broken(", "SyntaxError"),
    ],
)
def test_a_mistake_is_named_before_any_training(cli, body, cause):
    assert cause in cli.refuses(BENCH, f"msp,{variant(body)}")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("my.py", "Name the class"),
        ("my.py:Mien", "Did you mean 'Mine'"),
        ("no.py:A", "no file"),
        ("empty.py:Mine", "empty.py defines nothing"),
    ],
)
def test_a_method_that_cannot_be_found_is_named(cli, method, cause):
    variant("pass")
    Path("empty.py").touch()
    assert cause in cli.refuses(BENCH, method)


class Frozen(MSP):
    declares = "pretraining"
    presets = {"quick": {"m": 20, "network": "small"}}  # noqa: RUF012

    def optimizer(self, lr):
        return torch.optim.SGD(self.decoder.parameters(), lr, momentum=0.9)


def test_run_takes_a_class_with_its_own_optimiser_and_its_parents_preset(capsys):
    (result,) = seqsym.run(Frozen, dataset="mnist-spin", steps=2, settings=TINY, device="cpu")
    assert "Frozen declares: pretraining" in capsys.readouterr().out
    trained = seqsym.load(result.folder)
    torch.manual_seed(1)
    fresh = Frozen(trained.task, "small", m=20)
    assert torch.equal(trained.encoder.head[0].weight, fresh.encoder.head[0].weight)
    assert not torch.equal(trained.decoder[0].weight, fresh.decoder[0].weight)


class Differences:
    """On arrays, as a JAX model would be."""

    def transition(self, context):
        assert isinstance(context, np.ndarray)
        return context[:, -1] - context[:, -2]

    def rollout(self, frame, moves, steps):
        return np.stack([frame + 0 * moves] * steps, axis=1)


@pytest.mark.parametrize(
    ("budget", "reason"), [(None, "not declared"), (128_000, None), (128_001, "over the budget")]
)
def test_evaluate_scores_a_model_on_arrays(cli, monkeypatch, budget, reason):
    monkeypatch.setattr("seqsym.api.draw_films", lambda *_: [])
    result = seqsym.evaluate(
        Differences(), "mnist", training_sequences=budget, tier="quick", settings=TINY
    )
    copied = result.baselines["copy-last"]["test"]["prediction_error"]
    for error in ("prediction_error", "equivariance_error"):
        assert result.metrics["test"][error] == pytest.approx(copied)
    assert [reason in text for text in result.reasons[1:]] == [True] * bool(reason)
    assert "Differences" in cli("table runs").stdout
    assert "no model to load" in cli.refuses("eval", result.folder)


def test_evaluate_gives_a_torch_model_the_scores_of_its_run(cli):
    cli(BENCH, "neural-m")
    stored = read_json(only_run() / "result.json")
    result = seqsym.evaluate(seqsym.load(only_run()), tier="quick", settings=TINY, out="again")
    assert (result.metrics.keys(), result.parameters) == (
        stored["metrics"].keys(),
        stored["parameters"],
    )
    assert not list(disagreements(stored["metrics"], result.metrics))
