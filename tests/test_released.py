"""The two promises: what was written against a release works, and what it stored opens.

In released/, format-1.tar.xz and program.py are from commit 12e417c, and each other archive is from
the commit in its name. An archive holds what the commands below wrote there, without the figures.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from helpers import contents, crashing_at, only_run, read_json
from safetensors.torch import load_file

import seqsym
from seqsym import plugins
from seqsym.bench.config import DataConfig
from seqsym.bench.result import Result
from seqsym.generators.catalog import built_in, published_fingerprint
from seqsym.leaderboard import submit
from seqsym.leaderboard.entry import Entry
from seqsym.sources.source import SourceInfo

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
    "--set network=net.py:Tiny --set background=true --set a=2 --set m=24 --set ema=0.9 "
    "--set muon_rows=0 --set mask_cue=error"
)
GAIN = f"{BENCH} --method mine.py:Gain --set lr=0.1"


def unpack(name):
    with tarfile.open(RELEASED / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    for config in Path().glob("*/*/config.json"):
        config.write_text(config.read_text().replace("/path/to", Path.cwd().as_posix()))


@pytest.fixture
def _stored():
    unpack("format-1")


@pytest.fixture
def _stored_by_second():
    unpack("runs-32935fa")


@pytest.fixture
def _stored_by_third():
    unpack("runs-00dfc20")


stored = pytest.mark.usefixtures("_stored")
stored_by_second = pytest.mark.usefixtures("_stored_by_second")
stored_by_third = pytest.mark.usefixtures("_stored_by_third")
first_and_third = pytest.mark.parametrize(
    ("archive", "msp"),
    [("format-1", MSP), ("runs-00dfc20", f"{MSP} --set ema=0.9")],
    ids=["1", "3"],
)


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


@first_and_third
def test_a_run_is_found_done_and_gives_its_scores_again(cli, archive, msp):
    unpack(archive)
    before = read_json(only_run("finished") / "result.json")["metrics"]
    assert "already done" in cli(msp, "--out finished").stderr
    assert f"{before['test']['equivariance_error'][0]:.2f}" in cli("table finished").stdout
    cli("report finished --out report.html")
    (only_run("finished") / "result.json").unlink()
    cli("eval", only_run("finished"))
    after = read_json(only_run("finished") / "result.json")["metrics"]
    for score in ("prediction_error", "equivariance_error", "orthogonality"):
        assert after["test"][score] == pytest.approx(before["test"][score], rel=1e-3)


@first_and_third
def test_a_stopped_run_ends_as_the_unbroken_one_did(cli, archive, msp):
    unpack(archive)
    assert cli(msp, "--out stopped --dry-run").stdout.startswith("begun")
    assert "Resuming at step 3" in cli(msp, "--out stopped").stderr
    assert not list(Path("stopped").glob("*/checkpoint*"))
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
    assert "Resuming at step 4" in said
    resumed, unbroken = (
        load_file(only_run(folder) / "weights.safetensors") for folder in ("stopped", "finished")
    )
    # Muon in groups of rows would leave this matrix about 1e-3 away.
    key = "decoder.0.weight"
    torch.testing.assert_close(resumed[key], unbroken[key], rtol=0, atol=2e-5)
    assert "already done" in cli(COMPACT, "--out stopped").stderr
    assert cli(COMPACT, "--out stopped --set muon_rows=32 --dry-run").stdout.startswith("to do")


@stored_by_second
def test_a_run_of_a_users_network_with_the_first_background_path_gives_its_scores_again(cli):
    run = only_run("finished")
    before = read_json(run / "result.json")["metrics"]["test"]
    (run / "result.json").unlink()
    cli("eval", run, "--network net.py:Tiny")
    after = read_json(run / "result.json")["metrics"]["test"]
    assert after["prediction_error"] == pytest.approx(before["prediction_error"], rel=1e-3)


@stored_by_second
def test_a_command_that_was_printed_beside_a_row_trains_as_it_did_with_the_upgrade_step(cli):
    printed = read_json("printed.json")
    upgrade = "--set muon_rows=0 --set mask_cue=error --set mean_level=0 --set frame_fold=1"
    cli(printed["command"].removeprefix("seqsym"), upgrade, "--device cpu")
    assert read_json(only_run() / "log.jsonl")["loss"] == pytest.approx(printed["loss"], rel=2e-3)


@stored_by_second
def test_an_entry_of_the_second_release_passes(cli):
    assert cli("leaderboard check --leaderboard board").stdout.startswith("ok: 1 entries")


def test_a_leaderboard_with_a_preview_among_its_pictures_passes(cli):
    unpack("leaderboard-32935fa")
    assert cli("leaderboard check --leaderboard leaderboard").stdout.startswith("ok: 3 entries")


@stored_by_third
def test_a_users_method_with_its_own_optimiser_is_found_done_and_goes_on(cli):
    assert "already done" in cli(GAIN, "--out own").stderr
    assert "Resuming at step 3" in cli(GAIN, "--out own-stopped").stderr
    resumed, unbroken = (seqsym.load(only_run(folder)).gain for folder in ("own-stopped", "own"))
    torch.testing.assert_close(resumed, unbroken)
    cli("eval", only_run("own"))


@stored_by_third
def test_a_seed_of_today_joins_the_row_of_a_stored_one(cli):
    cli(MSP, "--set ema=0.9 --out finished --seeds 2")
    (row,) = json.loads(cli("table finished --format json").stdout)[:1]
    assert (row["method"], row["seeds"]) == ("msp", [1, 2])


@stored_by_third
def test_a_verified_mark_stays_when_its_entry_is_written_again_and_goes_with_an_edit(cli):
    def is_verified():
        cli("leaderboard build --no-manual --leaderboard board")
        return "| Verified |" in Path("board/TABLE.md").read_text(encoding="utf-8")

    assert is_verified()
    path = Path("board/results/gain.json")
    before = path.read_text()
    path.write_text(before.replace('"training_seconds": ', '"training_seconds": 1'))
    assert not is_verified()
    path.write_text(before)
    submit.write_entry(Entry.load(path), path)
    assert read_json(path)["format_version"] == 2
    assert is_verified()
    steps = submit._next_steps("gain", path, Path("no pictures"), Path("board"))
    assert "board/verified/gain.json" in "".join(steps)


@stored_by_third
def test_a_quick_entry_on_the_file_of_3dshapes_opens_unranked(cli):
    entry, recipe = read_json("board/results/gain.json"), built_in()["3dshapes"]
    (run,) = entry["runs"]
    sources = {"pictures": SourceInfo(name="3dshapes", sha256="a" * 64, published=True)}
    labels = {s: published_fingerprint("3dshapes", "labels", sources, s) for s in ("test", "long")}
    values = recipe.model_dump(mode="json", by_alias=True)
    run["dataset"], run["data"]["fingerprints"] = "3dshapes", {"labels": labels}
    run["data"]["identity"] = DataConfig(recipe=values, sources=sources).identity()
    run["data"]["sources"] = {"pictures": dict(sources["pictures"])}
    for metrics in (run["metrics"], *run["baselines"].values()):
        for split in metrics.keys() & {"test", "val", "long"}:
            metrics[split] = {k: v[:6] for k, v in metrics[split].items() if k.endswith("_error")}
    shutil.rmtree("board/strips")
    Path("board/results/gain.json").write_text(json.dumps(entry))
    cli("leaderboard build --no-manual --leaderboard board")
    (line,) = (x for x in Path("board/TABLE.md").read_text().splitlines() if x.startswith("| gain"))
    assert line.startswith("| gain | near copy |")


@stored_by_third
def test_a_score_of_a_corrected_definition_is_kept_apart_until_eval_replaces_it(cli):
    path = only_run("own") / "result.json"
    stored = read_json(path)
    probe = stored["metrics"]["probe-test"]["transition_probe"]
    right, probe["mean"] = probe["mean"], 0.123
    del probe["definition"]
    path.write_text(json.dumps(stored))
    assert Result.read(path.parent).superseded == {"probe-test": {"transition_probe": probe}}
    table = cli("table own").stdout
    assert "0.123" not in table
    assert "definition has been corrected" in table
    cli("eval", path.parent)
    now = Result.read(path.parent)
    assert now.metrics["probe-test"]["transition_probe"]["mean"] == pytest.approx(right, abs=0.02)
    assert not now.superseded


@stored
def test_a_run_whose_hash_lists_no_files_is_refused_after_an_edit_until_its_code_is_named():
    shutil.copy("mine.py", "copy.py")
    Path("mine.py").write_text("raise SystemExit")
    assert not plugins._MET
    with pytest.raises(seqsym.SeqsymError, match="has been edited"):
        seqsym.load(only_run("own"))
    assert seqsym.load(only_run("own"), method="copy.py:Gain").gain.ndim == 0


@stored_by_third
def test_a_damaged_checkpoint_of_format_1_does_not_resume(cli):
    content = bytearray((path := only_run("own-stopped") / "checkpoint.safetensors").read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    assert "checkpoint.safetensors is damaged" in cli.refuses(GAIN, "--out own-stopped")
