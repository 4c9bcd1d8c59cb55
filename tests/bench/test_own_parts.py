"""A user's own network, dataset family and score."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import contents, only_run, read_json, tiny_bench

import seqsym
from seqsym import plugins
from seqsym.baselines.registry import BUILT_IN
from seqsym.files import PRESETS, RECIPES

BENCH = tiny_bench()
MARKED = "\nopen('ran', 'w').close()\n"
SCORE = '''
import seqsym

@seqsym.score(needs=["predict"], better="higher")
def darkness(model, splits):
    """Minus the <b>mean</b> level of the next frame."""
    frames = model.frames(splits("val"), range(4))
    return -model.predict(model.shown(frames), 1).mean()
'''


def as_a_stranger():
    plugins._MET.clear()
    shutil.rmtree("cache/code", ignore_errors=True)
    Path("ran").unlink()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_network_in_one_file_works_with_every_method(cli, name):
    shutil.copy(PRESETS / "example_network.py", "net.py")
    dataset = "mnist-accel" if name == "msp-order2" else "mnist"
    cli(BENCH, f"--method {name} --dataset {dataset} --set network=net.py:MLP --dev")
    plugins._MET.clear()
    assert type(seqsym.load(only_run()).nets).__name__ == "MLP"
    assert read_json(only_run() / "result.json")["settings"]["network"] == "net.py:MLP"


def test_an_edited_network_is_another_run_and_a_strangers_runs_only_when_named(cli):
    Path("net.py").write_text((PRESETS / "example_network.py").read_text() + MARKED)
    command = f"{BENCH} --method msp --set network=net.py:MLP --dev"
    cli(command)
    shutil.move("net.py", "theirs.py")
    Path("net.py").write_text(Path("theirs.py").read_text().replace("256", "64"))
    assert cli(command, "--dry-run").stdout.startswith("to do")
    as_a_stranger()
    assert "--network" in cli.refuses("eval", only_run())
    config = only_run() / "config.json"
    config.write_text(json.dumps(read_json(config) | {"network": None}))
    assert "only when you name it" in cli.refuses("eval", only_run())
    assert not Path("ran").exists()
    assert seqsym.load(only_run(), network="theirs.py:MLP").decoder[0].out_features == 256


def test_a_family_in_one_file_gets_shards_pairs_probes_blocks_and_laws(cli):
    shutil.copy(RECIPES / "example.py", "dots.py")
    cli("generate dots.py:Dots --count 6 --set speed=2")
    cli("verify data/Dots")
    velocity = seqsym.dataset("data/Dots", "test")[:].velocity["x"]
    assert velocity[0::2].equal(velocity[1::2])
    assert 0 < velocity.abs().max() <= 2
    cli(BENCH, "--method msp --dataset dots.py:Dots")
    metrics = read_json(only_run() / "result.json")["metrics"]
    assert set(metrics["laws"]) == {"composition", "inverse", "orbit", "spectrum"}
    assert (
        set(metrics["blocks"]["found"][0]["movement"])
        == {"x", "y"}
        == set(metrics["test"]["retrieval"])
    )
    assert set(metrics["probe-test"]) == {"transition_probe", "class_probe"}
    plugins._MET.clear()
    cli("eval", only_run())


def test_shards_of_a_users_family_never_run_its_code(cli):
    Path("dots.py").write_text((RECIPES / "example.py").read_text() + MARKED)
    cli("generate dots.py:Dots --count 8 --out d")
    as_a_stranger()
    cli("verify d")
    cli(BENCH, "--method msp --data d")
    assert set(read_json(only_run() / "result.json")["metrics"]) == {"test", "long"}
    Path("r.toml").write_text("family = 'dots.py:Dots'")
    assert "never makes code run" in cli.refuses("generate r.toml")
    assert not Path("ran").exists()
    Path("dots.py").write_text(Path("dots.py").read_text().replace("255", "200"))
    assert "family_sha256 is" in cli.refuses("generate dots.py:Dots --count 8 --out d")


@pytest.mark.slow
def test_a_users_parts_reach_worker_processes(cli):
    shutil.copy(RECIPES / "example.py", "dots.py")
    shutil.copy(PRESETS / "example_network.py", "net.py")
    Path("s.py").write_text(SCORE)
    generate = "generate dots.py:Dots --count 6 --shard-size 2"
    cli(generate, "--workers 2 --out two")
    cli(generate, "--out one")
    assert contents("two") == contents("one")
    parts = "--dataset dots.py:Dots --set network=net.py:MLP --score s.py:darkness"
    assert "darkness" in cli(BENCH, parts, "--method msp --seeds 1,2 --device cpu,cpu").stdout


def test_workers_run_only_the_files_that_they_need(cli):
    shutil.copy(RECIPES / "example.py", "shapes.py")
    Path("named.py").write_text("from shapes import Dots\n")
    Path("other.py").write_text("size = 1\n")
    plugins.load_class("other.py:size")
    Path("other.py").write_text("open('ran', 'w')\n")
    cli("generate named.py:Dots --count 6 --shard-size 2 --workers 2 --out two")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("np.uint8", "np.float32", "must give uint8"),
        ("shared.between", "own.between", "must move alike"),
        (
            '2 * own.between("radius", 24, 63)',
            "np.random.randint(48, 126, len(indices))",
            "two sequences",
        ),
        ("self.recipe.speed", "self.recipe.sped", "dots.py, line"),
    ],
)
def test_a_mistake_in_a_family_is_named(cli, old, new, cause):
    Path("dots.py").write_text((RECIPES / "example.py").read_text().replace(old, new))
    assert cause in cli.refuses("generate dots.py:Dots")


def test_a_score_is_one_function_and_its_tables_need_none_of_its_code(cli):
    Path("s.py").write_text(SCORE)
    cli(BENCH, "--method neural-transition")
    assert "Trained" not in cli(BENCH, "--method neural-transition --score s.py:darkness").stderr
    value = read_json(only_run() / "result.json")["metrics"]["own"]["darkness"]
    frames = seqsym.dataset("mnist-spin", "val", source="sample")[:4].frames.movedim(-1, 2) / 255
    assert value == pytest.approx(-seqsym.load(only_run()).predict(frames[:, :2]).mean().item())
    Path("s.py").unlink()
    table = cli("table runs").stdout
    assert f"{value:.3f}\n" in table
    assert "darkness ↑" in table
    assert "darkness: Minus the <b>mean</b> level of the next frame." in table
    cli("eval", only_run())
    assert read_json(only_run() / "result.json")["metrics"]["own"] == {"darkness": value}


def test_entry_points_register_every_kind(cli, monkeypatch):
    shutil.copy(RECIPES / "example.py", "my_dots.py")
    shutil.copy(PRESETS / "example_network.py", "my_net.py")
    Path("my_score.py").write_text(SCORE)
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("plugin-1.dist-info/entry_points.txt").write_text(
        "[seqsym.datasets]\ndots = my_dots:Dots\n[seqsym.networks]\nmlp = my_net:MLP\n"
        "[seqsym.scores]\ndark = my_score:darkness"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    printed = cli(BENCH, "--method msp --dataset dots --set network=mlp --score dark --dev").stdout
    assert "dots, quick tier (not standard): dark" in printed
    plugins._MET.clear()
    assert type(seqsym.load(only_run()).nets).__name__ == "MLP"


def test_a_method_with_no_decoder_earns_errors_and_retrieval_by_moving_features(cli):
    cli(BENCH, "--method", Path(f"{PRESETS / 'example_contrastive.py'}:InfoNCE"))
    test = read_json(only_run() / "result.json")["metrics"]["test"]
    assert (set(test["retrieval"]), "prediction_error" in test) == ({"angle", "hue"}, True)
