import hashlib
import json
import os
import re
import shutil
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
import yaml
from helpers import contents, read_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

import seqsym
from seqsym.files import exclusive
from seqsym.generators.sequences import Sequences
from seqsym.shards import tars, write
from seqsym.shards.read import StoredSplit, read_manifest

GENERATE = "generate mnist-bg --source sample --count 10 --shard-size 4"


@pytest.fixture
def folder(cli):
    cli(GENERATE, "--out d")
    return Path("d")


def fingerprints(folder):
    splits = read_json(f"{folder}/manifest.json")["splits"]
    return {name: split["fingerprint"] for name, split in splits.items()}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)


def test_stock_webdataset_reads_what_the_generator_gives(folder):
    shards = webdataset.WebDataset("d/test-{000000..000002}.tar", shardshuffle=False).decode()
    samples, batch = (
        list(shards),
        seqsym.dataset("mnist-bg", "test", source="sample").batch(range(10)),
    )
    assert [sample["__key__"] for sample in samples] == [f"test-{n:09d}" for n in range(10)]
    assert np.array_equal([sample["npy"] for sample in samples], batch.frames)
    assert [sample["json"] for sample in samples] == batch.labels()


@given(
    st.from_regex(r"[a-z-]{1,20}-[0-9]{9}\.(json|npy|png)", fullmatch=True),
    st.integers(0, 8**11 - 1),
)
def test_a_header_has_the_bytes_that_tarfile_writes(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    header, padding = tars._header_and_padding(name, size)
    assert header == member.tobuf(tarfile.USTAR_FORMAT)
    assert padding == bytes(-size % 512)


def test_a_shard_has_the_bytes_that_stock_webdataset_writes(folder):
    with webdataset.TarWriter("theirs.tar", user="", group="", mode=0o644, mtime=0) as tar:
        for sample in webdataset.WebDataset("d/long-000000.tar", shardshuffle=False).decode():
            text = json.dumps(sample["json"], sort_keys=True, separators=(",", ":")).encode()
            tar.write({"__key__": sample["__key__"], "json": text, "npy": sample["npy"]})
    assert Path("theirs.tar").read_bytes() == (folder / "long-000000.tar").read_bytes()


def test_the_folder_and_its_manifest(folder):
    shards = [f"{split}-00000{n}.tar" for split in ("train", "test", "long") for n in range(3)]
    assert set(contents(folder)) == {"manifest.json", "README.md", "preview.png", *shards}
    manifest = read_json(folder / "manifest.json")
    assert (manifest["format_version"], manifest["recipe"]["digits"]) == (1, list(range(10)))
    sha256 = hashlib.sha256((folder / "long-000002.tar").read_bytes()).hexdigest()
    assert manifest["splits"]["long"]["shards"][2] == {
        "file": shards[-1],
        "count": 2,
        "sha256": sha256,
    }


def test_shard_bytes_are_pinned(cli):
    cli("generate mnist --source sample --split train --count 4 --out d")
    assert (
        hashlib.sha256(Path("d/train-000000.tar").read_bytes()).hexdigest()
        == "33a3e2a9b25bba4a92d21d60cd094e6f35f9829f7def9c13783302a45f351f5a"
    )


@pytest.mark.parametrize(("encoding", "shape"), [("npy", "(3, 32, 32, 3)"), ("png", "(32, 96, 3)")])
def test_the_cards_example_runs(cli, encoding, shape, monkeypatch, capsys):
    cli(GENERATE, f"--encoding {encoding} --out d")
    monkeypatch.chdir("d")
    card = Path("README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python(.*?)```", card, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith(shape)
    assert "LeCun" in card
    assert "embedded sample" in card


def test_a_shard_of_many_chunks_has_the_same_bytes(cli, folder, monkeypatch):
    monkeypatch.setattr(Sequences, "chunk_bytes", 1)
    cli(GENERATE, "--out other")
    assert contents("other") == contents(folder)


def test_no_more_workers_start_than_the_cores_can_use(cli, monkeypatch):
    started = []
    monkeypatch.setattr(write, "cores", lambda: 1)
    # Each worker is the writer itself, in this process.
    monkeypatch.setattr(
        write.Pool, "start", lambda _, writer, threads: started.append(writer) or writer
    )
    said = cli(GENERATE, "--workers 9999 --out d").stderr
    assert len(started) == 2  # The job has nine shards, so it could have used more.
    assert "2 workers are the most that 1 core(s) can use" in said
    assert "are the most" not in cli(GENERATE, "--workers 2 --out other").stderr


def test_workers_write_the_same_bytes(cli, folder):
    cli(GENERATE, "--workers 2 --out other")
    assert contents("other") == contents(folder)


def test_fingerprints_do_not_depend_on_shard_size_or_encoding(cli, folder):
    other = Path("é [1] {a,b}.x")
    cli(GENERATE, "--shard-size 7 --encoding png --out", other)
    assert fingerprints(other) == fingerprints(folder)
    cli("verify", other.rename("moved"))
    stored = StoredSplit(Path("moved"), read_manifest(Path("moved")), "long").batch([9, 0, 7])
    fresh = seqsym.dataset("mnist-bg", "long", source="sample").batch([9, 0, 7])
    assert torch.equal(stored.frames, fresh.frames)
    assert stored.labels() == fresh.labels()


@pytest.mark.parametrize(
    "harm", [flip_a_byte, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:40_960])]
)
def test_damage_is_named_never_read_and_mended(cli, folder, harm):
    before = contents(folder)
    harm(folder / "train-000001.tar")
    result = cli.invoke("verify d")
    assert result.exit_code == 1
    assert "FAIL  train-000001.tar is" in result.stdout
    assert "train-000001.tar" in cli.refuses("bench --method msp --tier quick --data d")

    untouched = (folder / "train-000000.tar").stat().st_ino
    cli(GENERATE, "--out d")
    assert contents(folder) == before
    assert (folder / "train-000000.tar").stat().st_ino == untouched


def test_verify_names_an_extra_shard_and_a_wrong_fingerprint(cli, folder):
    shutil.copy(folder / "test-000000.tar", folder / "test-000003.tar")
    manifest = read_json(folder / "manifest.json")
    manifest["splits"]["long"]["fingerprint"] = "0" * 64
    (folder / "manifest.json").write_text(json.dumps(manifest))
    failures = [line for line in cli.invoke("verify d").stdout.splitlines() if "FAIL" in line]
    assert "test-000003.tar is not in the manifest" in failures[0]
    assert "long: the frames and labels do not have" in failures[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--seed 1", "seed is 0 there and 1 here"),
        ("--count 11", "count is 10 there and 11 here"),
        ("--length 4", "length is"),
        ("--encoding png", "encoding is npy"),
        ("--digits 4", "dataset is mnist-bg there"),
        ("--set hue=off", "hue is"),
    ],
)
def test_another_dataset_is_never_overwritten(cli, folder, change, cause):
    before = contents(folder)
    assert cause in cli.refuses(GENERATE, change, "--out d")
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["thesis.tex", "README.md", "train-000000.tar", "manifest.json"])
def test_other_files_are_never_overwritten(cli, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    assert "mine" in cli.refuses(GENERATE, "--out mine")
    assert {path.name: path.read_text() for path in Path("mine").iterdir()} == {name: "{}"}


def test_a_split_can_be_added_and_an_edited_card_is_kept(cli, folder):
    cli(GENERATE, "--split val --out d")
    cli(GENERATE, "--split val --split long --split test --split train --out at-once")
    assert contents(folder) == contents("at-once")
    (folder / "README.md").write_text("My notes")
    cli(GENERATE, "--split probe-test --out d")
    assert (folder / "README.md").read_text() == "My notes"


def test_a_full_disk_leaves_whole_shards_and_the_same_command_finishes(cli, folder, monkeypatch):
    def failing(descriptor, calls=iter(range(6))):  # noqa: B008
        if next(calls, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        assert "No space left" in cli.refuses(GENERATE, "--out full")
    assert contents("full").items() < contents(folder).items()
    assert "unfinished" in cli.refuses("verify full")
    assert "also writes long, test" in cli.refuses(GENERATE, "--split train --out full")

    written = []
    original = write.write_shard
    monkeypatch.setattr(write, "write_shard", lambda *a: written.append(a[0].name) or original(*a))
    cli(GENERATE, "--out full")
    assert contents("full") == contents(folder)
    assert written[0] == "train-000002.tar"


def test_two_jobs_never_share_a_folder(cli):
    with exclusive(Path("d")):
        assert "Another seqsym process" in cli.refuses(GENERATE, "--out d")


def test_too_little_disk_is_reported_before_the_work(cli, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "0.10 GB free" in cli.refuses("generate mnist --source sample --out d")
    assert contents("d") == {}


def test_png_shards_need_the_room_that_they_take_once_compressed(cli, monkeypatch):
    def with_free(size):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))

    command, usage = (
        "generate mnist --source sample --split train --count 200",
        shutil.disk_usage("."),
    )
    cli(command, "--encoding png --out measured")
    size = Path("measured/train-000000.tar").stat().st_size
    with_free(size - 1)
    assert "GB free" in cli.refuses(command, "--encoding png --out d")
    assert contents("d") == {}
    with_free(size * 3 // 2)
    assert "GB free" in cli.refuses(command, "--encoding npy --out d")
    cli(command, "--encoding png --out d")


def test_memory_does_not_grow_with_the_count(cli):
    command = "generate mnist --source sample --split train --shard-size 100"

    def peak(count):
        tracemalloc.start()
        cli(command, f"--count {count} --out {count}")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # imports and caches
    assert peak(2000) < peak(200) + 200_000


def test_previews(cli, folder):
    cli("preview d --out stored.png")
    assert Path("stored.png").read_bytes() == (folder / "preview.png").read_bytes()
    cli("preview mnist-bg --source sample --out fresh.png")
    assert Path("stored.png").read_bytes() == Path("fresh.png").read_bytes()
    frames = seqsym.dataset("mnist-bg", "test", source="sample")[0].frames
    assert np.array_equal(np.asarray(Image.open("fresh.png"))[:96:3, 97:193:3], frames[1])
    cli("preview mnist --source sample --length 7 --out moving.gif")
    assert Image.open("moving.gif").n_frames == 7


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("workers", "shard_size"), [(0, 4), (2, 4), (3, 4), (3, 10)])
def test_a_loader_gives_each_sample_once_an_epoch(cli, workers, shard_size, monkeypatch):
    cli(GENERATE, f"--split train --shard-size {shard_size} --out d")
    ours = DataLoader(seqsym.dataset("d"), batch_size=3, shuffle=True, num_workers=workers)
    assert sorted(index for batch in ours for index in batch.index.tolist()) == list(range(10))

    monkeypatch.chdir("d")
    exec(re.search(r"```python(.*?)```", Path("README.md").read_text(), re.DOTALL)[1], card := {})
    stock = DataLoader(card["shards"], batch_size=None, num_workers=workers)
    assert sorted(sample["__key__"] for sample in stock) == [f"train-{n:09d}" for n in range(10)]


def test_a_folder_is_read_as_it_is(folder):
    fresh = seqsym.dataset("mnist-bg", "long", source="sample")
    assert torch.equal(seqsym.dataset(folder, "long")[7].frames, fresh[7].frames)
    with pytest.raises(seqsym.SeqsymError, match="only `split` applies"):
        seqsym.dataset(folder, digits=0)


def test_the_card_tells_hugging_face_each_splits_files(cli, folder):
    cli(GENERATE, "--split probe-train --out d")
    (config,) = yaml.safe_load((folder / "README.md").read_text().split("---\n")[1])["configs"]
    found = {row["split"]: len(list(folder.glob(row["path"]))) for row in config["data_files"]}
    assert found == {"train": 3, "test": 3, "long": 3, "probe_train": 3}


@pytest.mark.slow
def test_hugging_face_never_gives_the_frames_of_another_folder_of_the_same_name(cli, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(Path("hf").resolve()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    for seed in (0, 1):
        cli(f"generate mnist --source sample --count 2 --seed {seed} --out {seed}/mnist")
        loaded = datasets.load_dataset(str(Path(f"{seed}/mnist").resolve()))["test"][0]["npy"]
        assert np.array_equal(loaded, seqsym.dataset(f"{seed}/mnist", "test")[0].frames)
