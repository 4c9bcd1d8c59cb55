"""The two promises: what was written against a release works, and what it stored opens.

format-1.tar.xz, losses.json and program.py in released/ are from commit 12e417c, the first release,
and runs-32935fa.tar.xz is from the second. Each archive holds what the commands below wrote there,
without the figures.
"""

import hashlib
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import contents, crashing_at, only_run, own_method, read_json
from safetensors.torch import load_file

import seqsym
from seqsym import older, plugins
from seqsym.baselines.registry import BUILT_IN, METHODS, find_method
from seqsym.code_hash import Code
from seqsym.files import json_hash

RELEASED = Path(__file__).parent / "released"
GENERATE = {
    "npy": "generate mnist-bg --source sample --count 3 --shard-size 2 --length 3",
    "png": "generate mnist-accel --source sample --count 2 --split test --encoding png",
}
BENCH = (
    "bench --tier quick --device cpu --steps 6 --set batch_size=4 --set counts.test=8 "
    "--set counts.val=8 --set counts.long=4 --set counts.train=16 --set counts.blocks=8 "
    "--set counts.probe-train=20 --set counts.probe-test=10"
)
MSP = (
    f"{BENCH} --method msp --preset small --set network=resnet --set paper.width=0.125 "
    "--set paper.blocks=1 --set a=2 --set m=4"
)
COMPACT = (
    f"{BENCH} --method msp --dataset mnist-leaves --set precision=float32 "
    "--set network=net.py:Tiny --set background=true --set a=2 --set m=24 --set ema=0.9"
)
LOSSES = read_json(RELEASED / "losses.json")


@pytest.fixture
def _stored():
    with tarfile.open(RELEASED / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.fixture
def _stored_by_second():
    with tarfile.open(RELEASED / "runs-32935fa.tar.xz") as archive:
        archive.extractall(filter="data")


stored = pytest.mark.usefixtures("_stored")
stored_by_second = pytest.mark.usefixtures("_stored_by_second")


def test_a_program_works():
    done = subprocess.run([sys.executable, RELEASED / "program.py"], capture_output=True, text=True)
    assert done.stdout.endswith("All of it works.\n"), done.stderr


@stored
@pytest.mark.parametrize("folder", GENERATE)
def test_shards_open_and_are_written_the_same_today(cli, folder):
    cli("verify", folder)
    cli(GENERATE[folder], "--out today")
    old, new = (seqsym.dataset(name, "test")[:] for name in (folder, "today"))
    assert old.frames.equal(new.frames)
    assert old.labels() == new.labels()
    if folder == "npy":  # Pillow's compression may change
        same = {name for name, _ in contents(folder).items() & contents("today").items()}
        assert same >= contents(folder).keys() - {"README.md", "preview.png"}
    cli(GENERATE[folder], "--split val --out", folder)
    assert "val" in read_json(f"{folder}/manifest.json")["splits"]


@stored
def test_a_run_is_found_done_and_gives_its_scores_again(cli):
    before = read_json(only_run("finished") / "result.json")["metrics"]
    assert "already done" in cli(MSP, "--out finished").stderr
    assert f"{before['test']['equivariance_error'][0]:.2f}" in cli("table finished").stdout
    cli("report finished --out report.html")
    (only_run("finished") / "result.json").unlink()
    cli("eval", only_run("finished"))
    after = read_json(only_run("finished") / "result.json")["metrics"]
    for score in ("prediction_error", "equivariance_error", "orthogonality"):
        assert after["test"][score] == pytest.approx(before["test"][score], rel=1e-3)


@stored
def test_a_stopped_run_ends_as_the_unbroken_one_did(cli):
    assert "Resuming at step 3" in cli(MSP, "--out stopped").stderr
    resumed, unbroken = (
        load_file(only_run(folder) / "weights.safetensors") for folder in ("stopped", "finished")
    )
    # This early, the encoder's gradients are mostly rounding noise, which differs by CPU and which
    # Adam scales up to whole steps. These weights have true gradients, and move by about 1e-3.
    for name in ("2.position", "2.conv1.weight", "2.conv2.weight", "3.weight", "5.weight"):
        key = f"decoder.{name}"
        torch.testing.assert_close(resumed[key], unbroken[key], rtol=0, atol=1e-5)


@stored
def test_a_run_of_a_users_method_is_found_done_and_loads_from_its_file(cli):
    assert "already done" in cli(BENCH, "--method mine.py:Gain --out own").stderr
    config = only_run("own") / "config.json"
    config.write_text(config.read_text().replace("/path/to", Path.cwd().as_posix()))
    shutil.rmtree("cache", ignore_errors=True)
    script = "import seqsym, sys; print(seqsym.load(sys.argv[1]).gain.item())"
    done = subprocess.run([sys.executable, "-c", script, config.parent], capture_output=True)
    assert float(done.stdout) == load_file(config.parent / "weights.safetensors")["gain"]


@stored
def test_entries_pass_and_are_shown(cli):
    assert cli("leaderboard check --leaderboard board").stdout == "ok: 2 entries, 6 runs\n"
    cli("leaderboard build --no-manual --leaderboard board")
    assert "| 8.23 | 7.79 |" in Path("board/TABLE.md").read_text(encoding="utf-8")


@stored_by_second
def test_a_stopped_compact_run_goes_on_with_the_muon_and_the_average_that_it_began_with(cli):
    with crashing_at(4):
        cli(COMPACT, "--out stopped")
    said = cli(COMPACT, "--out stopped").stderr
    assert "keeps the settings that it began with" in said
    assert "Resuming at step 4" in said
    resumed, unbroken = (
        load_file(only_run(folder) / "weights.safetensors") for folder in ("stopped", "finished")
    )
    # Muon in groups of rows would leave this matrix about 1e-3 away.
    key = "decoder.0.weight"
    torch.testing.assert_close(resumed[key], unbroken[key], rtol=0, atol=2e-5)
    assert "already done" in cli(COMPACT, "--out stopped").stderr
    assert cli(COMPACT, "--out stopped --set muon_rows=32 --dry-run").stdout.startswith("to do")


@stored
def test_a_forced_run_records_todays_code(cli):
    cli(MSP, "--out finished --force")
    recorded = read_json(only_run("finished") / "result.json")["built_in_sha256"]
    assert recorded == find_method("msp").built_in_sha256


def test_a_run_of_today_with_the_older_settings_is_not_taken_for_an_older_one(cli):
    command = f"{BENCH} --method {own_method('pass')} --preset compact --dev"
    cli(command, "--set muon_rows=0")
    assert cli(command, "--dry-run").stdout.startswith("to do")


@stored_by_second
def test_a_run_of_a_users_network_with_the_first_background_path_gives_its_scores_again(cli):
    run = only_run("finished")
    before = read_json(run / "result.json")["metrics"]["test"]
    (run / "result.json").unlink()
    cli("eval", run, "--network net.py:Tiny")
    after = read_json(run / "result.json")["metrics"]["test"]
    assert after["prediction_error"] == pytest.approx(before["prediction_error"], rel=1e-3)


@stored_by_second
def test_a_command_that_was_printed_beside_a_row_trains_as_that_row_did(cli):
    printed = read_json("printed.json")
    cli(printed["command"].removeprefix("seqsym"), "--device cpu")
    assert older.COMPACT.keys().isdisjoint(read_json(only_run() / "result.json")["settings"])
    assert read_json(only_run() / "log.jsonl")["loss"] == pytest.approx(printed["loss"], rel=2e-3)


@stored_by_second
def test_an_entry_of_the_second_release_passes(cli):
    assert cli("leaderboard check --leaderboard board").stdout.startswith("ok: 1 entries")


@pytest.mark.parametrize("case", LOSSES)
def test_each_method_computes_what_it_did(case):
    """losses.json has each model's parameter count, loss and gradient norm, for weights that are
    drawn from their names. With the paper's network, the code that computed them gave the values
    of the authors' code on the authors' checkpoints, as test_import.py checks where it has those.
    """
    name, network = case.split()
    task = seqsym.Task(16, 3, *((5, 2) if name == "msp-order2" else (2, 1)), width=2, blocks=2)
    sizes = {"simclr": {}, "cpc": {"a": 8}, "msp-blocks": {"a": 4, "m": 16, "groups": 2}}
    model = BUILT_IN[name](task, network=network, **sizes.get(name, {"a": 4, "m": 16})).double()
    for key, parameter in model.named_parameters():
        draws = np.random.RandomState(int(hashlib.sha256(key.encode()).hexdigest()[:8], 16))
        drawn = torch.from_numpy(draws.standard_normal(parameter.shape))
        parameter.data = drawn / parameter[0].numel() ** 0.5
    shape = (3, task.context + task.predicted, 3, 16, 16)
    loss = model.loss(torch.from_numpy(np.random.RandomState(0).rand(*shape)))
    loss.backward()
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    found = [len(gradient), loss.item(), gradient.norm().item()]
    assert found == pytest.approx(LOSSES[case], rel=1e-7)


@pytest.mark.parametrize(
    ("main", "hashed"),
    [
        ("from impl import Mine", ["impl.py"]),
        (
            "import sys, os\nsys.path.append(os.path.dirname(__file__) + '/' + '../lib')\n"
            "from far import Far\nclass Mine(Far): pass",
            ["main.py", "../lib/far.py"],
        ),
    ],
)
def test_a_class_that_is_imported_or_has_a_base_elsewhere_is_found_by_its_first_hash(
    monkeypatch, main, hashed
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {
        "own/main.py": main,
        "own/impl.py": "import seqsym\nclass Mine(seqsym.Method): pass",
        "lib/far.py": "import seqsym\nclass Far(seqsym.Method): pass",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    texts = sorted(hashlib.sha256(Path("own", name).read_bytes()).hexdigest() for name in hashed)
    code = Code(
        reference=f"{Path('own/main.py').resolve()}:Mine", sha256=json_hash([["Mine"], texts])
    )
    assert METHODS.recall("Mine", code).value.__name__ == "Mine"
    monkeypatch.setattr(plugins, "_MET", {})
    Path("own", hashed[-1]).write_text("raise SystemExit")
    with pytest.raises(seqsym.SeqsymError, match="has been edited"):
        METHODS.recall("Mine", code)
