"""Reads MNIST in the forms that people keep it in. Each gives the same four arrays."""

import io
import math
import re
import struct
import zipfile
import zlib
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seqsym.errors import SeqsymError, needs_extra
from seqsym.sources.local import Damaged, files_under, raise_if_system_error, unpacked, unusable
from seqsym.sources.source import PARTS, Pixels

# MNIST's files, each with the SHA-256 of its unpacked content. Every list of four arrays
# in this module is in this order.
FILES = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
KERAS_KEYS = ("x_train", "y_train", "x_test", "y_test")
MAX_BYTES = 1 << 30
_UNSIGNED_BYTES = b"\0\0\x08"
PIXELS = 28 * 28
TRAIN_ROWS, ALL_ROWS = 60_000, 70_000
_COPY = r"(?: ?\(\d+\)|[ _-]+copy(?: \d+)?)?"
"""What a browser or a file manager adds to the name of a second copy."""
_IDX = re.compile(
    rf"(train|t10k)[-_.](images|labels)[-_.](idx[13])(?:[-_.]ubyte)?{_COPY}(\.\w+)?(?:\.\d+)?{_COPY}"
)
_STRAY = (
    ".crdownload",
    ".part",
    ".partial",
    ".download",
    ".tmp",
    ".md5",
    ".sha256",
    ".txt",
    ".url",
    ".lock",
)
_TABLE = re.compile(r".*\.(csv|csv\.gz|tsv|parquet)")


def read_mnist(path: Path) -> list[Pixels] | None:
    """Return MNIST's four arrays from a folder or a file, in whichever form they are there.

    Return None if the path has nothing of MNIST's, since it may then hold a user's pictures.
    """
    if path.is_file() and zipfile.is_zipfile(path):
        return _in_zip(path)
    if path.is_file() and not (_idx_name(path) or _TABLE.fullmatch(path.name.lower())):
        with path.open("rb") as opened:
            head = opened.read(512)
        reason = "it is not one of MNIST's files, nor a whole zip or mnist.npz"
        raise unusable(path, head, reason, damaged=head.startswith(b"PK"), ours=b"PK")
    if path.is_dir():
        files = list(files_under(path))
    else:  # The user named one of the files, so the others are looked for beside it.
        files = list(files_under(path.parent, depth=4 if _idx_name(path) else 1))
    found = {name: [file for file in files if _idx_name(file) == name] for name in FILES}
    if path.is_dir() or _idx_name(path):
        if all(found.values()):
            return [_one_of(copies) for copies in found.values()]
        for file in files:
            if file.name.lower() == "mnist.npz":
                return _read_keras(file)
    if tables := _read_tables(path, [f for f in files if _TABLE.fullmatch(f.name.lower())]):
        return tables
    if any(found.values()):
        missing = ", ".join(name for name, copies in found.items() if not copies)
        raise SeqsymError(f"{path} lacks {missing} (plain or .gz). Give the folder with all four.")
    zips = [file for file in files if file.suffix.lower() == ".zip" and zipfile.is_zipfile(file)]
    return _in_zip(zips[0]) if len(zips) == 1 else None


def _idx_name(path: Path) -> str | None:
    """Return the published name of an IDX file, or None if the file is not one of MNIST's.

    The file is recognised even if its separators or its ending have been changed.
    """
    match = _IDX.fullmatch(path.name.lower())
    return f"{'-'.join(match.groups()[:3])}-ubyte" if match and match[4] not in _STRAY else None


def _one_of(copies: list[Path]) -> Pixels:
    """Return the array that all undamaged copies of a file hold, and refuse copies that differ.

    Copies are common: torchvision keeps each file both gzipped and unpacked.
    """
    arrays, errors = {}, []
    for copy in copies:
        try:
            arrays[copy] = read_idx(copy)
        except SeqsymError as error:  # A failed download may lie beside a good one.
            errors.append(error)
    if not arrays:
        raise errors[0]
    (name, first), *others = arrays.items()
    for other, array in others:
        if not np.array_equal(first, array):
            raise SeqsymError(f"{name} and {other} differ. Give a folder with only one.")
    return first


def _in_zip(path: Path) -> list[Pixels] | None:
    with TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                if path.suffix.lower() == ".npz" or "x_train.npy" in archive.namelist():
                    return _read_keras(path)
                wanted = [
                    member
                    for member in archive.infolist()
                    if _idx_name(name := Path(member.filename.lower()))
                    or _TABLE.fullmatch(name.name)
                    or name.name == "mnist.npz"
                ]
                if sum(member.file_size for member in wanted) > MAX_BYTES:
                    raise SeqsymError(f"{path} unpacks to more than the limit of 1 GiB.")
                archive.extractall(scratch, wanted)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise SeqsymError(f"Cannot unpack {path}: {error}. Give its unpacked folder.") from None
        try:
            return read_mnist(Path(scratch))
        except SeqsymError as error:
            raise SeqsymError(str(error).replace(scratch, str(path))) from None


def _read_tables(path: Path, files: list[Path]) -> list[Pixels] | None:
    """Read a training table and a test table, or one table of all 70,000 digits.

    Return None if there is no table of digits. A Parquet table may come in several files.
    """
    endings = [path.suffix] if path.is_file() else [".parquet", ".csv", ".gz", ".tsv"]
    if path.is_file():
        # Only tables that are named like this one count, since Fashion-MNIST's may lie beside it.
        files = [file for file in files if _before_part(file) == _before_part(path)]
    for ending in endings:
        tables = [
            file for file in files if file.suffix.lower() == ending.lower() and _is_wide(file)
        ]
        parts = [
            [file for file in tables if re.search(name, file.name.lower())]
            or [file for file in tables if re.fullmatch(name, file.parent.name.lower())]
            for name in ("train", "test|t10k")
        ]
        if all(parts):
            return [array for some in parts for array in _joined(some)]
        if tables:
            images, labels = _read_table(path if path.is_file() else tables[0])
            if len(labels) != ALL_ROWS:
                raise SeqsymError(
                    f"{tables[0]} has {len(labels):,} digits, and no table beside it has the other "
                    f"part. Give tables with {' and '.join(PARTS)} in their names."
                )
            train, test = slice(TRAIN_ROWS), slice(TRAIN_ROWS, None)
            return [images[train], labels[train], images[test], labels[test]]
    return None


def _before_part(file: Path) -> str:
    return re.split("train|test|t10k", file.name.lower())[0]


def _is_wide(file: Path) -> bool:
    """Return whether a table is wide enough to hold pixels.

    That tells a table of digits from the list of file names that often lies beside pictures.
    """
    if file.suffix.lower() == ".parquet":
        return True
    with unpacked(file) as content:
        lines = [content.readline(1 << 16) for _ in range(3)]
    return any(len(re.findall(rb"[,;\t]", line)) >= PIXELS for line in lines)


def _joined(files: list[Path]) -> tuple[Pixels, Pixels]:
    """Read one part from its files, which are numbered pieces of a table or copies of one."""
    in_parts = [file for file in files if re.search(r"\d{4,}(-of-\d+)?\.parquet$", file.name)]
    images, labels = zip(*map(_read_table, in_parts or files), strict=True)
    if in_parts:
        return np.concatenate(images), np.concatenate(labels)
    if not all(np.array_equal(images[0], other) for other in images):
        raise SeqsymError(f"{' and '.join(map(str, files))} differ. Give a folder with only one.")
    return images[0], labels[0]


def _read_table(path: Path) -> tuple[Pixels, Pixels]:
    try:
        images, labels = (
            _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path)
        )
        return _as_bytes(images), _as_bytes(labels)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise_if_system_error(error, path)
        raise SeqsymError(
            f"{path} is not a table of MNIST's digits: {error}".rstrip(".") + "."
        ) from None


def _read_parquet(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    with needs_extra("parquet", "Parquet files"):
        from pyarrow import parquet
    table = parquet.ParquetFile(path).read(["image", "label"]).to_pydict()
    images = [Image.open(io.BytesIO(image["bytes"]), formats=["PNG"]) for image in table["image"]]
    if any(image.size != (28, 28) for image in images):
        raise ValueError("its images are not 28 × 28")
    return np.array([np.asarray(image.convert("L")) for image in images]), np.array(table["label"])


def _read_csv(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    """Read a CSV table in which each row has 784 pixels, with a label before or after them."""
    with unpacked(path) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError("it is over the limit of 1 GiB")
    text = content.translate(bytes.maketrans(b";\t", b",,")).decode("utf-8-sig")
    lines = [line.rstrip(", ") for line in text.splitlines() if re.search(r"\w", line)]
    names = [name.strip('" ') for name in lines[0].lower().split(",")]
    has_header = any(re.match("[a-z]", name) for name in names) or names[-2:] == ["783", "784"]
    rows = np.loadtxt(lines[has_header:], np.float32, None, ",", quotechar='"', ndmin=2)
    # The first column is pandas's index.
    if rows.shape[1] == PIXELS + 2 and (np.diff(rows[:, 0]) == 1).all():
        rows, names = rows[:, 1:], names[1:]
    if not rows.shape[1] == len(names) == PIXELS + 1:
        raise ValueError(f"it has {rows.shape[1]} columns, in place of a label and {PIXELS} pixels")
    # If no column's name says which is the label, we tell by the values. The first and the last
    # pixel are corners, and those are always black in MNIST.
    label = PIXELS if rows[:, -1].any() and not rows[:, 0].any() else 0
    label = next((n for n, name in enumerate(names) if name in ("label", "class", "target")), label)
    pixels = [column for column in range(PIXELS + 1) if column != label]
    if has_header:  # Names such as pixel7 or 1x8 give the order of the pixels.
        pixels.sort(key=lambda column: list(map(int, re.findall(r"\d+", names[column]))))
    return rows[:, pixels].reshape(-1, 28, 28), rows[:, label]


def _as_bytes(array: NDArray[Any]) -> Pixels:
    if not np.array_equal(array, levels := np.nan_to_num(array).clip(0, 255).astype(np.uint8)):
        raise ValueError("its values are not whole numbers from 0 to 255")
    return levels


def _read_keras(path: Path) -> list[Pixels]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to more than the limit of 1 GiB")
            if missing := [key for key in KERAS_KEYS if key not in archive]:
                raise ValueError(f"it lacks {', '.join(missing)}")
            return [_as_bytes(archive[key]) for key in KERAS_KEYS]
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise SeqsymError(f"{path} is not Keras's mnist.npz: {error}.") from None


def read_idx(path: Path) -> Pixels:
    """Return the array in an IDX file of unsigned bytes, gzipped or not, whatever its name."""
    with unpacked(path) as file:
        try:
            return _parse_idx(file)
        except struct.error:
            raise EOFError from None


def _parse_idx(file: BufferedIOBase) -> Pixels:
    magic, dimensions = struct.unpack("3sB", file.read(4))
    if magic != _UNSIGNED_BYTES or not 1 <= dimensions <= 4:
        raise ValueError("it is not an IDX file of unsigned bytes")
    shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
    size = math.prod(shape)
    if max(size, *shape) > MAX_BYTES:
        raise ValueError("its header claims more than the limit of 1 GiB")
    data = bytearray()
    while len(data) <= size and (piece := file.read(1 << 20)):
        data += piece
    if len(data) < size:
        raise EOFError
    if len(data) > size:
        raise Damaged("it holds more than its header says")
    return np.frombuffer(data, np.uint8).reshape(shape)
