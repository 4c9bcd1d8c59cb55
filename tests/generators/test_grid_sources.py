import gzip
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import read_json
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from stand_ins import matrix_bytes, norb_rows, write_3dshapes, write_norb_part, write_smallnorb

from seqsym import SeqsymError
from seqsym.files import file_hash
from seqsym.generators.grid import shapes3d, smallnorb
from seqsym.generators.grid.shapes3d import load_shapes
from seqsym.generators.grid.smallnorb import STEMS, load_toys, read_numbers
from seqsym.sources import local

TINY = (1, 1, 2, 2, 4, 8)
ONE_TOY = {"categories": 1, "instances": 1}
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0a0f\nsize 267573662\n"


@pytest.fixture
def h5():
    return write_3dshapes(Path("3dshapes.h5"), TINY)


@pytest.fixture
def norb():
    return write_smallnorb(Path("norb"), **ONE_TOY)


def unpacked_files(cache):
    return sorted(path.name for path in cache.rglob("*") if path.suffix in (".uint8", ".partial"))


@pytest.mark.parametrize("chunks", [(100, 4, 4, 1), (100, 24, 64, 3), (7, 64, 64, 3)])
def test_any_chunking_gives_the_same_source(h5, chunks, monkeypatch):
    monkeypatch.setattr(shapes3d, "SLAB_IMAGES", 32)
    monkeypatch.setattr(shapes3d, "HELD_IMAGES", 70)
    other = load_shapes(write_3dshapes(Path("b.h5"), TINY, chunks=chunks, compression="gzip"), [2])
    assert other.info == load_shapes(h5).info
    with h5py.File(h5) as file:
        spheres = file["images"][:][file["labels"][:, 4] == 2]
    assert other.parts["train"].file(2).read_bytes() == spheres.tobytes()


def test_a_folder_or_a_gzipped_copy_will_do(h5):
    Path("deep/down").mkdir(parents=True)
    Path("deep/down/3dshapes.h5.gz").write_bytes(gzip.compress(h5.read_bytes(), 1))
    assert load_shapes("deep").info == load_shapes(".").info


def test_only_the_shapes_needed_are_unpacked_and_only_once(h5, cache, capsys):
    with ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(load_shapes, [h5, h5])
    assert capsys.readouterr().err.count("Unpacking") == 1
    assert unpacked_files(cache) == ["shape-0.uint8"]
    first.parts["test"].prepare([0, 3])
    assert unpacked_files(cache) == ["shape-0.uint8", "shape-3.uint8"]


def test_what_a_kill_left_or_a_cut_off_cache_is_redone(h5, cache):
    cubes = load_shapes(h5).parts["train"].file(0)
    content = cubes.read_bytes()
    cubes.write_bytes(content[:1000])
    cubes.with_name(".shape-0.uint8.99.partial").write_bytes(content[:1000])
    load_shapes(h5)
    assert (cubes.read_bytes(), unpacked_files(cache)) == (content, [cubes.name])


def test_a_hash_is_remembered_until_the_file_changes(h5, cache, monkeypatch):
    monkeypatch.setattr(local, "REMEMBER_BYTES", 0)
    assert local.remembered_hash(h5) == file_hash(h5)
    next((cache / "hashes").iterdir()).write_text("remembered")
    assert local.remembered_hash(h5) == "remembered"
    h5.write_bytes(b"other")
    assert local.remembered_hash(h5) == file_hash(h5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-5000], "cut off"),
        (lambda content: LFS, "Git LFS pointer"),
        (lambda content: b"<!DOCTYPE html>", "web page"),
        (lambda content: b"", "not an HDF5 file"),
    ],
)
def test_a_file_that_is_not_3dshapes_is_explained(h5, change, cause):
    h5.write_bytes(change(h5.read_bytes()))
    with pytest.raises(SeqsymError, match=cause):
        load_shapes(h5)


def test_other_content_in_the_hdf5_file_is_explained(h5):
    with h5py.File(h5, "a") as file:
        file["labels"][1] = file["labels"][0]
    with pytest.raises(SeqsymError, match=r"1 doubled, .* 1 missing, .* orientation 1\)"):
        load_shapes(h5)
    with h5py.File(h5, "a") as file:
        del file["images"]
    with pytest.raises(SeqsymError, match="lacks `images`"):
        load_shapes(h5)
    with h5py.File(h5, "a") as file:
        file["images"] = np.zeros((128, 32, 32, 3), np.uint8)
    with pytest.raises(SeqsymError, match=r"images \(128, 32, 32, 3\)"):
        load_shapes(h5)


def test_a_corrupt_chunk_leaves_nothing_in_the_cache(cache):
    path = write_3dshapes(Path("b.h5"), TINY, chunks=(64, 64, 64, 3), compression="gzip")
    with h5py.File(path, "a") as file:
        file["images"].id.write_direct_chunk((64, 0, 0, 0), b"no deflate stream")
    with pytest.raises(SeqsymError, match="HDF5 data is corrupt"):
        load_shapes(path)
    assert unpacked_files(cache) == []


def test_smallnorb_is_the_same_packed_or_by_one_of_its_files(norb):
    packed = write_smallnorb(Path("packed"), packed=True, **ONE_TOY)
    assert load_toys(packed).info == load_toys(norb / f"{STEMS['test']}-cat.mat").info


def test_the_real_category_file(shared):
    path = shared(f"data/smallnorb/{STEMS['train']}-cat.mat")
    assert np.bincount(read_numbers(path)).tolist() == [4860] * 5
    assert local.remembered_hash(path, unpack=True) == smallnorb.UNPACKED_SHA256["train", "cat"]
    assert matrix_bytes(read_numbers(path).astype("<i4")) == path.read_bytes()


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("dat", lambda content: content[:-1], "cut off"),
        ("dat", lambda content: gzip.compress(content, 1)[:-99], "cut off"),
        ("cat", lambda content: content[:10], "cut off"),
        ("cat", lambda content: content + b"\0", "more than its header says"),
        ("dat", lambda content: LFS, "Git LFS pointer"),
        ("info", lambda content: b"MATLAB 5.0 MAT-file, Platform: GLNXA64", "real MATLAB file"),
        ("info", lambda content: matrix_bytes(np.zeros((162, 10), "<i4")), "larger NORB"),
        ("dat", lambda content: matrix_bytes(np.zeros((1, 2, 108, 108), "u1")), "larger NORB"),
        ("info", lambda content: bytes(99), "not one of NORB's"),
        ("cat", lambda content: matrix_bytes(np.zeros(9, "<i4")), "its cat file has 9 "),
        ("cat", lambda content: matrix_bytes(np.full(162, -1, "<i4")), "outside 0 to 9"),
    ],
)
def test_a_file_that_is_not_smallnorbs_is_explained(norb, kind, change, cause):
    path = norb / f"{STEMS['test']}-{kind}.mat"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(SeqsymError, match=cause):
        load_toys(norb)


@pytest.mark.parametrize(("fault", "copies"), [("missing", 0), ("doubled", 2)])
def test_a_missing_or_doubled_cell_is_named(norb, fault, copies):
    rows = norb_rows("train", **ONE_TOY)
    chosen = (rows[:, 3:] == (7, 5)).all(axis=1)
    write_norb_part(norb, "train", rows.repeat(np.where(chosen, copies, 1), axis=0))
    cell = "category 0, instance 4, lighting 0, elevation 7, azimuth 5"
    with pytest.raises(SeqsymError, match=rf"it has 1 {fault}, such as \({cell}\)\."):
        load_toys(norb)


@pytest.mark.parametrize(("name", "files"), [("3dshapes", 1), ("smallnorb", 6)])
def test_with_no_source_the_message_says_what_to_get_and_where_to_put_it(cli, cache, name, files):
    message = cli.refuses("bench --method msp --tier paper --dataset", name)
    assert message.count("\n  https://") == files
    assert f"put in {cache / name}" in message
    assert "--source" in message


def test_fetched_sources_are_checked_and_then_standard(cli, mirror, h5, monkeypatch):
    packed = write_smallnorb(Path("packed"), packed=True, **ONE_TOY)
    mirror.files = {path.name: path.read_bytes() for path in (h5, *packed.iterdir())}
    for name in ("3dshapes", "smallnorb"):
        assert "other than the published file" in cli.refuses("fetch", name)

    monkeypatch.setattr(shapes3d, "SHA256", file_hash(h5))
    for key, remote in zip(smallnorb.PACKED_SHA256, smallnorb.REMOTES, strict=True):
        # The mirror's files are packed otherwise than the published ones, so their content decides.
        sha256 = hashlib.sha256(gzip.decompress(mirror.files[remote.file])).hexdigest()
        monkeypatch.setitem(smallnorb.UNPACKED_SHA256, key, sha256)
    cli("fetch 3dshapes smallnorb")
    shutil.rmtree(packed)
    monkeypatch.setenv("SEQSYM_OFFLINE", "1")
    for name in ("3dshapes", "smallnorb"):
        cli("generate --count 2", name)
        source = read_json(f"data/{name}/manifest.json")["sources"]["pictures"]
        assert (source["name"], source["published"]) == (name, True)


@given(arrays("<i4", st.tuples(st.integers(1, 40), st.just(4))), st.booleans(), st.data())
def test_a_norb_matrix_is_read_whole_or_refused(array, pack, data):
    def read(content):
        Path("matrix").write_bytes(content)
        return np.concatenate(list(smallnorb.slabs(Path("matrix"), "<i4", (4,))))

    content = gzip.compress(matrix_bytes(array), mtime=0) if pack else matrix_bytes(array)
    assert np.array_equal(read(content), array)
    with pytest.raises(SeqsymError):
        read(content[: data.draw(st.integers(0, len(content) - 1))])
    header = bytearray(matrix_bytes(array))
    header[data.draw(st.integers(0, 15))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(SeqsymError):
        read(header)
