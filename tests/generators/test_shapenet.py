"""These tests cover all that lies around the renderer, with a fake one. See also test_kubric.py."""

import os
import pickle
import re
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import TINY_RUN, contents, only_run, read_json
from scipy import stats
from scipy.spatial.transform import Rotation
from stand_ins import fake_kubric, kubric_script, model_id
from torch.utils.data import DataLoader

import seqsym
from seqsym import console
from seqsym.generators.catalog import published_fingerprint
from seqsym.generators.fingerprint import labels_fingerprint
from seqsym.generators.recipe import SPLITS
from seqsym.generators.shapenet import environment, filming
from seqsym.generators.shapenet.meshes import load_meshes
from seqsym.shards.read import StoredSplit, read_manifest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the fake renderer is a shell script")

GENERATE = "generate shapenet --set render.size=16 --workers 1"
FAULTS = {
    "HANG": "Blender hung on it for 1 s",
    "CRASH": "Blender crashed on it twice",
    "ERROR": f"cannot parse {model_id('ERROR')}.obj",
    "BLANK": "it renders blank",
}


@pytest.fixture(autouse=True)
def _fake(tmp_path, monkeypatch):
    fake_kubric(tmp_path, monkeypatch)


def sample(split):
    return seqsym.dataset("shapenet", split, source="sample", settings={"render.size": 16})


def source_of(*words):
    Path("source").mkdir()
    for word in words:
        Path("source", f"{model_id(word)}.obj").write_text(word)
    return "--split train --source source"


def rotations(quaternions):
    return Rotation.from_quat(np.roll(quaternions, -1, axis=-1))


def steps(sequences, factors):
    poses = sequences.poses(factors)
    return rotations(poses[:, 1]) * rotations(poses[:, 0]).inv()


@pytest.mark.parametrize(
    "split",
    [
        pytest.param(name, marks=[pytest.mark.slow] * ("train" in name))
        for name in SPLITS
        if "unseen" not in name
    ],
)
def test_the_factors_are_the_same_everywhere(split):
    published = published_fingerprint(
        "shapenet", "labels", {"meshes": load_meshes("sample").info}, split
    )
    assert labels_fingerprint(sample(split)) == published


def test_starts_are_uniform_rotations_and_angles_uniform_below_a_quarter_of_pi():
    sequences, index = sample("train"), np.arange(5000)
    batch = sequences.labelled(None, index, sequences.draw(index))
    starts = rotations(batch.start["quaternion"].numpy())
    assert stats.kstest(starts.magnitude(), lambda a: (a - np.sin(a)) / np.pi).pvalue > 0.01
    assert np.abs(starts.as_matrix().mean(axis=0)).max() < 0.03
    for angles in batch.velocity.values():
        assert 0 <= angles.min() < angles.max() < np.pi / 4
        assert stats.kstest(angles.numpy() * 4 / np.pi, "uniform").pvalue > 0.001


def test_the_renderer_is_given_the_labelled_poses_and_pairs_share_the_step():
    batch = sample("test").batch(range(4))
    given = batch.frames[:, :, 0].flatten(2)[..., :16].contiguous().view(torch.float32).numpy()
    for poses, labels in zip(given, batch.labels(), strict=True):
        z, y, x = (Rotation.from_euler(a, labels["velocity"][a]).as_matrix() for a in "zyx")
        start = rotations(labels["start"]["quaternion"]).as_matrix()
        expected = [np.linalg.matrix_power(z @ y @ x, t) @ start for t in range(10)]
        assert np.allclose(rotations(poses).as_matrix(), expected, atol=1e-5)
    assert all(v[0] == v[1] != v[2] for v in batch.velocity.values())
    assert len(batch.start["quaternion"].unique(dim=0)) == 4


def test_related_rotations_compose():
    sequences = sample("long")
    related = sequences.related(30)
    g, h, product, inverse, later, stranger = (steps(sequences, factors) for factors in related)
    assert len(g) == 30
    for found, expected in ((product, g * h), (inverse, g.inv()), (later, g), (stranger, g)):
        assert (found * expected.inv()).magnitude().max() < 1e-8
    assert (product * (h * g).inv()).magnitude().mean() > 0.05
    assert (related.stranger.object != related.g.object).all()
    assert np.array_equal(related.later.object, related.g.object)


def test_shards_give_back_what_was_rendered(cli):
    cli(GENERATE, "--source sample --count 34")
    folder = Path("data/shapenet-sample")
    manifest = read_manifest(folder)
    assert [shard.count for shard in manifest.splits["train"].shards] == [32, 2]
    stored, fresh = StoredSplit(folder, manifest, "test"), sample("test").batch([33, 1])
    assert torch.equal(stored.batch([33, 1]).frames, fresh.frames)
    assert stored.batch([33, 1]).start["quaternion"].shape == (2, 4)
    assert stored.batch([33, 1]).labels() == fresh.labels()
    assert next(iter(DataLoader(stored, 2, sampler=[33, 1]))).labels() == fresh.labels()
    train = StoredSplit(folder, manifest, "train").batch(range(34))
    assert not set(train.object) & set(stored.batch(range(34)).object)
    cli("verify", folder)


def test_a_generator_that_has_rendered_can_go_to_other_processes():
    sequences = sample("test")
    expected = sequences.batch([0]).frames
    loader = DataLoader(pickle.loads(pickle.dumps(sequences)), num_workers=1, sampler=[0])
    assert torch.equal(next(iter(loader)).frames, expected)
    assert torch.equal(sequences.batch([0]).frames, expected)


def test_a_worker_is_replaced_after_its_share_of_models_and_the_frames_stay(monkeypatch):
    expected = sample("test").batch(range(5)).frames
    started = Mock(wraps=filming._Blender)
    monkeypatch.setattr(filming, "_Blender", started)
    monkeypatch.setattr(filming, "MODELS_PER_WORKER", 2)
    assert torch.equal(sample("test").batch(range(5)).frames, expected)
    # The running worker renders one of the five models, and two new workers render two each.
    assert started.call_count == 2


def test_broken_models_are_replaced_and_listed(cli, monkeypatch):
    monkeypatch.setenv("SEQSYM_KUBRIC_TIMEOUT", "1")
    command = f"{GENERATE} {source_of(*FAULTS, 'ONCE', 'BARE')} --count 24 --shard-size 4 --out d"
    result = cli(command)
    assert "4 broken model(s) replaced, and 1 rendered without" in result.stdout
    assert "wood.jpg is missing" in result.stderr
    flaws = read_json("d/manifest.json")["flaws"]
    replaced = {flaw["model"]: flaw["replacement"] for flaw in flaws if flaw["replacement"]}
    assert {flaw["model"]: flaw["reason"] for flaw in flaws if flaw["replacement"]} == {
        model_id(word): reason for word, reason in FAULTS.items()
    }
    fresh = seqsym.dataset("shapenet", source="source")
    drawn = [fresh.models[place].id for place in fresh.draw(np.arange(24)).object]
    stored = StoredSplit(Path("d"), read_manifest(Path("d")), "train").batch(range(24))
    assert stored.object == [replaced.get(name, name) for name in drawn]
    assert set(stored.object) == {model_id("ONCE"), model_id("BARE")}


def test_the_list_of_flaws_outlasts_an_interruption_and_a_second_run(cli, monkeypatch):
    command = f"{GENERATE} {source_of('ERROR', 'fine')} --count 8 --shard-size 4"
    cli(command, "--out whole")
    with monkeypatch.context() as patch:
        patch.setattr("seqsym.shards.write.save_preview", lambda *_: Path("no/such").touch())
        cli.refuses(command, "--out resumed")
    for _ in range(2):
        assert "replaced by" not in cli(command, "--out resumed").stderr
        assert contents("resumed") == contents("whole")
    assert len(read_json("resumed/manifest.json")["flaws"]) == 1


@pytest.mark.slow
def test_workers_replace_the_same_models(cli):
    command = f"{GENERATE} {source_of('CRASH', 'BLANK', 'a', 'b')} --count 16 --shard-size 2"
    cli(command, "--out one")
    cli(command, "--workers 2 --out two")
    assert contents("two") == contents("one")


def test_a_source_with_too_few_models_or_none_that_renders_says_so(cli):
    options = source_of("ERROR", "BLANK")
    assert "too small for the test split" in cli.refuses(GENERATE, options, "--split test")
    assert not Path("data").exists()
    assert "None of 2 train model(s) in a row" in cli.refuses(GENERATE, options, "--count 1")


def test_the_time_left_is_told_before_the_first_shard_is_done(cli, monkeypatch):
    monkeypatch.setattr(console, "FIRST_NOTICE_SECONDS", 0)
    told = cli(GENERATE, "--source sample --split train --count 200 --shard-size 200").stderr
    assert int(re.search(r"shapenet: (\d+) of 2,000 frames; about \d+ s left", told)[1]) < 2000


def test_the_device_is_recorded_and_never_mixed(cli):
    command = f"{GENERATE} --source sample --count 1 --out d"
    assert "finds no cuda device" in cli.refuses(command, "--set render.device=cuda")
    cli(command, "--set render.device=optix")
    assert read_json("d/manifest.json")["renderer"]["device"] == "optix"
    assert "renderer is" in cli.refuses(command)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("ImportError: libSM.so.6: cannot open shared object file", "install libsm6 libxi6$"),
        ("ModuleNotFoundError: No module named bpy", r"named bpy\. Install there .*kubric-pins"),
    ],
)
def test_a_worker_that_cannot_start_is_explained(cli, tmp_path, monkeypatch, log, message):
    kubric_script(tmp_path, monkeypatch, f"echo {log} >&2; exit 1")
    monkeypatch.setattr(filming, "find_library", lambda name: name not in ("SM", "Xi"))
    assert re.search(message, cli.refuses("fetch kubric"))


def test_drawing_needs_no_renderer_and_a_wrong_setting_is_named(cli, monkeypatch):
    monkeypatch.setenv("SEQSYM_KUBRIC_TIMEOUT", "soon")
    assert "number of seconds" in cli.refuses(GENERATE, "--source sample")
    monkeypatch.setenv("SEQSYM_KUBRIC_PYTHON", "nowhere")
    assert len(sample("test").related(3).g.object) == 3
    assert "nowhere, which is no file" in cli.refuses(GENERATE, "--source sample")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("python3.11"), reason="would have to download Python")
def test_a_failed_installation_is_explained_and_not_taken_for_done(cli, mirror, monkeypatch):
    monkeypatch.delenv("SEQSYM_KUBRIC_PYTHON")
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    result = cli.invoke("fetch kubric")
    assert "1.2 GB" in result.stderr
    assert "Error: Cannot install Kubric" in result.stderr
    assert mirror.requests[0].startswith("/simple/")
    assert not environment.at_hand()


def test_training_on_shards_scores_fresh_sequences_only_with_a_renderer(cli, monkeypatch):
    cli(GENERATE, "--source sample --count 8 --out d")
    bench = f"bench --method msp --dataset shapenet --steps 2 {TINY_RUN}"
    assert "--data" in cli.refuses(bench)
    cli(bench, "--data d --source sample --out rendered")
    monkeypatch.delenv("SEQSYM_KUBRIC_PYTHON")
    cli(bench, "--data d --out stored")
    cli(bench, "--data d --source sample --out no-kubric")
    rendered, stored, no_kubric = (
        read_json(only_run(folder) / "result.json")["metrics"]
        for folder in ("rendered", "stored", "no-kubric")
    )
    assert stored == no_kubric == {split: rendered[split] for split in ("test", "long")}
    assert {"val", "probe-test", "laws"} <= rendered.keys()


def test_no_file_of_ours_hides_a_module_from_kubrics_python():
    """Kubric's Python starts in the family's folder, and so looks for modules there first."""
    pinned = {re.split("[-=]", line)[0] for line in environment.PINS.read_text().splitlines()}
    ours = {path.stem for path in environment.PINS.parent.glob("*.py")}
    assert "kubric" in pinned
    assert not ours & (pinned | sys.stdlib_module_names)
