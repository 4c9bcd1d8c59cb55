import bz2
import gzip
import io
import lzma
import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from helpers import idx_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pyarrow import parquet

from seqsym import SeqsymError
from seqsym.generators.mnist.digits import load_digits
from seqsym.generators.mnist.forms import FILES, KERAS_KEYS, read_idx

RNG = np.random.default_rng(0)
ARRAYS = [
    array
    for count in (30, 20)
    for array in (
        RNG.integers(0, 256, (count, 28, 28), np.uint8),
        np.arange(count, dtype="u1") % 10,
    )
]
reuses_its_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def write(folder, place=str, pack=bytes):
    for name, array in zip(FILES, ARRAYS, strict=True):
        path = Path(folder) / place(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(idx_bytes(array)))
    return Path(folder)


@pytest.mark.parametrize(
    ("place", "pack"),
    [
        (lambda name: f"{name}.gz", gzip.compress),
        (lambda name: f"{name}.gz", bytes),  # A browser unpacked it and kept the name.
        (lambda name: name, gzip.compress),
        (lambda name: f"MNIST/raw/{name}", bytes),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: f"{name}/{name}", bytes),
        (lambda name: name.upper(), bytes),
    ],
)
def test_every_form_gives_the_same_digits(place, pack):
    odd = load_digits(write("mes données [v1.2] {a,b}", place, pack))
    assert odd.info == load_digits(write("clean")).info
    assert np.array_equal(odd.images["test"], ARRAYS[2])
    assert (odd.info.name, odd.info.published) == ("custom-digits", False)


def test_keras_file_one_of_the_files_and_doubled_files_give_the_same_digits():
    clean = load_digits(write("clean")).info
    Path("keras").mkdir()
    np.savez_compressed("keras/mnist.npz", **dict(zip(KERAS_KEYS, ARRAYS, strict=True)))
    write("clean", lambda name: f"{name}.gz", gzip.compress)
    for path in ("keras", "keras/mnist.npz", "clean", "clean/t10k-images-idx3-ubyte"):
        assert load_digits(path).info == clean


def test_real_mnist_is_known_by_its_content(shared):
    digits = load_digits(shared("data/mnist"))
    assert (digits.info.name, digits.info.published) == ("mnist", True)
    assert [(digits.labels[part] == 4).sum() for part in ("train", "test")] == [5842, 982]


def test_no_sample_digit_is_in_both_parts():
    digits = load_digits("sample")
    train, test = ({image.tobytes() for image in digits.images[part]} for part in ("train", "test"))
    assert (len(train), len(test), train & test) == (4500, 500, set())
    assert np.bincount(digits.labels["test"]).tolist() == [50] * 10
    assert digits.info.published


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx_bytes(ARRAYS[0])[:-1], "cut off"),
        (gzip.compress(idx_bytes(ARRAYS[0]))[:-20], "cut off"),
        (b"", "cut off"),
        (b"\x1f\x8b" + bytes(50), "gzip data is corrupt"),
        (b"<html>Forbidden</html>", "a web page"),
        (idx_bytes(ARRAYS[0]) + b"\0", "more than its header says"),
        (struct.pack(">4I", 2051, 2**31, 28, 28), "limit of 1 GiB"),
        (idx_bytes(ARRAYS[0][:7]), "N images of 28 × 28 and N labels"),
        (idx_bytes(ARRAYS[0][:, :20]), "N images of 28 × 28 and N labels"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_explained(content, cause):
    (write("bad") / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(SeqsymError, match=cause):
        load_digits("bad")


def test_a_missing_file_is_named():
    (write("bad") / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(SeqsymError, match="lacks t10k-labels-idx1-ubyte"):
        load_digits("bad")


def test_two_datasets_in_one_folder_are_not_mixed():
    write("data/MNIST")
    (write("data/Fashion") / "train-images-idx3-ubyte").write_bytes(idx_bytes(~ARRAYS[0]))
    with pytest.raises(SeqsymError, match="differ"):
        load_digits("data")


def test_pickled_arrays_are_refused():
    np.savez("mnist.npz", **{key: np.array([{}], object) for key in KERAS_KEYS})
    with pytest.raises(SeqsymError, match="not Keras's"):
        load_digits("mnist.npz")


def test_a_header_that_claims_too_much_costs_no_memory():
    Path("file").write_bytes(struct.pack(">4I", 2051, 1_000_000, 28, 28))
    tracemalloc.start()
    with pytest.raises(SeqsymError, match="cut off"):
        read_idx(Path("file"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@reuses_its_folder
@given(
    arrays(np.uint8, array_shapes(max_dims=4)), st.sampled_from([bytes, gzip.compress]), st.data()
)
def test_idx_is_read_whole_or_refused(array, pack, data):
    path, content = Path("file"), pack(idx_bytes(array))
    path.write_bytes(content)
    assert np.array_equal(read_idx(path), array)
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(SeqsymError):
        read_idx(path)


def tables(line, head="", **saving):
    Path("csv").mkdir(exist_ok=True)
    for part, images, labels in zip(("train", "test"), ARRAYS[::2], ARRAYS[1::2], strict=True):
        rows = (
            line(n, label, list(map(str, image.ravel())))
            for n, (image, label) in enumerate(zip(images, labels, strict=True))
        )
        Path(f"csv/mnist_{part}.csv").write_text(head + "\n".join(rows) + "\n\n", **saving)
    return "csv"


NAMES = [f"pixel{n}" for n in range(784)]


@pytest.mark.parametrize(
    ("line", "head", "saving"),
    [
        (lambda n, label, pixels: ",".join([str(label), *pixels]), "", {}),
        (
            lambda n, label, pixels: ";".join([str(label), *pixels]),
            ";".join(["label", *NAMES]) + "\n",
            {"encoding": "utf-8-sig", "newline": "\r\n"},
        ),
        (
            lambda n, label, pixels: ",".join([*pixels, f'"{label}"']),
            ",".join([*NAMES, "class"]) + "\n",
            {},
        ),
        (
            lambda n, label, pixels: ".0,".join([str(n), str(label), *pixels]),
            ",".join(["", "label", *NAMES]) + "\n",
            {},
        ),
        (
            lambda n, label, pixels: ",".join([*pixels[::-1], str(label), ""]),
            ",".join([*NAMES[::-1], "label"]) + "\n",
            {},
        ),
    ],
    ids=["plain", "from a spreadsheet", "from OpenML", "from pandas", "in another order"],
)
def test_tables_give_the_same_digits(line, head, saving):
    clean, folder = load_digits(write("clean")).info, tables(line, head, **saving)
    assert load_digits(folder).info == load_digits("csv/mnist_test.csv").info == clean
    assert load_digits(shutil.make_archive("archive", "zip", folder)).info == clean
    shutil.copy("csv/mnist_train.csv", "csv/fashion-mnist_test.csv")
    assert load_digits("csv/mnist_train.csv").info == clean


def test_hugging_faces_parquet_gives_the_same_digits():
    def png(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    Path("hub/mnist").mkdir(parents=True)
    for name, first, rows in (
        ("train-00000-of-00002", 0, slice(9)),
        ("train-00001-of-00002", 0, slice(9, None)),
        ("test-00000-of-00001", 2, slice(None)),
    ):
        table = {"image": list(map(png, ARRAYS[first][rows])), "label": ARRAYS[first + 1][rows]}
        parquet.write_table(pyarrow.table(table), f"hub/mnist/{name}.parquet")
    assert load_digits("hub").info == load_digits(write("clean")).info


def test_a_zip_and_the_stray_files_of_a_browser_change_nothing():
    clean, first = load_digits(write("clean")).info, next(iter(FILES))
    folder = write("Downloads/mnist", lambda name: f"{name} (1).gz", gzip.compress)
    for stray in (".gz", ".gz.crdownload", ".gz:Zone.Identifier", ".gz.md5", ".part"):
        (folder / f"{first}{stray}").write_text("[ZoneTransfer]")
    (folder / "Thumbs.db").write_bytes(b"\xd0\xcf")
    assert load_digits(folder).info == clean
    assert load_digits(shutil.make_archive("mnist", "zip", "Downloads")).info == clean


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_a_sound_file_in_another_form_is_told_so(pack):
    for source in (
        write("packed", pack=pack),
        shutil.make_archive("mnist", "gztar", write("clean")),
    ):
        with pytest.raises(SeqsymError, match=r"which is not read here\. Unpack it"):
            load_digits(source)
