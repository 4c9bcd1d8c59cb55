"""This module reads SmallNORB's six binary matrices, which are named .mat but are not MATLAB's."""

import math
import re
import struct
from collections.abc import Iterator
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.files import cache_dir, json_hash
from seqsym.generators.grid.cells import Cells, Grids, StoredGrid
from seqsym.sources.download import Remote, downloadable, locate
from seqsym.sources.local import Damaged, files_under, remembered_hash, unpacked
from seqsym.sources.source import Integers, Part, Pixels, SourceInfo

NAME = "smallnorb"
MIRRORS = tuple(f"https://cs.nyu.edu/~{user}/data/norb-v1.0-small/" for user in ("ylclab", "yann"))
STEMS: dict[Part, str] = {
    "train": "smallnorb-5x46789x9x18x6x2x96x96-training",
    "test": "smallnorb-5x01235x9x18x6x2x96x96-testing",
}
PACKED_SHA256: dict[tuple[Part, str], str] = {
    ("train", "dat"): "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
    ("train", "cat"): "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    ("train", "info"): "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
    ("test", "dat"): "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
    ("test", "cat"): "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    ("test", "info"): "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
}
UNPACKED_SHA256: dict[tuple[Part, str], str] = {
    ("train", "dat"): "4813bf104d229583fea8ed57fdc3e9258c927b8dfb43d75412e854a7a9588067",
    ("train", "cat"): "591ed90c090cb6724593e8de28180bd602095ee8ec82bd1a5ca30b488cd1d06e",
    ("train", "info"): "6b4075d3800ba0c6fa8c46a02f672572abe7b93f7ed82fb7668354a99ef03306",
    ("test", "dat"): "2b1de646c57ffdc259b8fb973a6453e90915248a8fdb4d9df948786bdae72b34",
    ("test", "cat"): "591ed90c090cb6724593e8de28180bd602095ee8ec82bd1a5ca30b488cd1d06e",
    ("test", "info"): "318f817236b7c97af03cd90e07a9cbb4346e20ef83a1118a61eeb50e3b96db7e",
}
VIEWS = {"elevation": 9, "azimuth": 18}
STEREO_PAIR = (2, 96, 96)
TYPES = {0x1E3D4C55: np.dtype(np.uint8), 0x1E3D4C54: np.dtype("<i4")}
MAX_ROWS = 24_300
SLAB_ROWS = 1024
_LARGER_NORB = ((10,), (2, 108, 108))


def load_toys(location: str | Path | None) -> Grids:
    """Load SmallNORB from a path or, if `location` is None, from the cache or a download."""
    files = _find(locate(location, REMOTES))
    cells = {
        part: _cells(*(files[part, kind] for kind in ("dat", "cat", "info"))) for part in STEMS
    }
    hashes = {key: _content_hash(path) for key, path in files.items()}
    folder = cache_dir() / NAME / json_hash(list(hashes.values()))[:16]
    parts = {
        part: StoredGrid(
            cells[part], "category", (96, 96, 1), files[part, "dat"], _first_camera, folder / part
        )
        for part in STEMS
    }
    contents = [grid.prepare(grid.cells.values["category"].tolist()) for grid in parts.values()]
    published = hashes == UNPACKED_SHA256
    name = NAME if published else f"custom-{NAME}"
    return Grids(SourceInfo(name=name, sha256=json_hash(contents), published=published), {**parts})


def read_numbers(path: Path, *row_shape: int) -> Integers:
    """Return the numbers in a `cat` file or, if `row_shape` is 4, in an `info` file."""
    return np.concatenate(list(slabs(path, "<i4", row_shape)), dtype=np.int64)


def _file_name(part: Part, kind: str) -> str:
    return f"{STEMS[part]}-{kind}.mat"


def _find(path: Path) -> dict[tuple[Part, str], Path]:
    """Find the six files under a folder, or beside any one of them.

    If a file is there both gzipped and unpacked, the unpacked copy is used.
    """
    files = list(files_under(path if path.is_dir() else path.parent))
    files.sort(key=lambda file: (NAME not in file.name.lower(), file.suffix == ".gz"))
    found, missing = {}, []
    for part, kind in UNPACKED_SHA256:
        pattern = re.compile(rf"{part}.*[-_]{kind}\.mat(\.gz)?$", re.IGNORECASE)
        if copies := [file for file in files if pattern.search(file.name)]:
            found[part, kind] = copies[0]
        else:
            missing.append(_file_name(part, kind))
    if missing:
        raise SeqsymError(
            f"{path} lacks {', '.join(missing)} (plain or .gz). "
            "Give the folder with SmallNORB's six files."
        )
    return found


def _cells(dat: Path, cat: Path, info: Path) -> Cells:
    instance, elevation, azimuth, lighting = read_numbers(info, 4).T
    category = read_numbers(cat)
    pairs = row_count(dat, "u1", STEREO_PAIR)
    if not pairs == len(category) == len(instance):
        raise SeqsymError(
            f"{dat} has {pairs:,} rows, but its cat file has {len(category):,} and its info file "
            f"{len(instance):,}. Use the files as published."
        )
    still = {"category": category, "instance": instance, "lighting": lighting}
    if (azimuth % 2).any() or any(((column < 0) | (column > 9)).any() for column in still.values()):
        raise SeqsymError(
            f"{info} or its cat file has values that SmallNORB has not: an odd azimuth, or a "
            "category, instance or lighting outside 0 to 9. Use the files as published."
        )
    return Cells.arrange(still | {"elevation": elevation, "azimuth": azimuth // 2}, VIEWS, info)


def _first_camera(dat: Path) -> Iterator[Pixels]:
    for pairs in slabs(dat, "u1", STEREO_PAIR):
        yield np.ascontiguousarray(pairs[:, 0, :, :, None])


def _is_published(key: tuple[Part, str], path: Path) -> bool:
    """Return whether a file has the published bytes, or unpacks to the published content.

    A mirror may have compressed the file again, or unpacked it.
    """
    try:
        return (
            remembered_hash(path) == PACKED_SHA256[key]
            or _content_hash(path) == UNPACKED_SHA256[key]
        )
    except SeqsymError:
        return False


def _content_hash(path: Path) -> str:
    return remembered_hash(path, unpack=True)


def slabs(path: Path, dtype: str, row_shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """Yield the rows of a file, which may be gzipped, in slabs of many rows each."""
    with unpacked(path) as file:
        count = _row_count(file, np.dtype(dtype), row_shape)
        row_bytes = np.dtype(dtype).itemsize * math.prod(row_shape)
        for first in range(0, count, SLAB_ROWS):
            data = _exactly(file, min(SLAB_ROWS, count - first) * row_bytes)
            yield np.frombuffer(data, dtype).reshape(-1, *row_shape)
        if file.read(1):
            raise Damaged("it holds more than its header says")


def row_count(path: Path, dtype: str, row_shape: tuple[int, ...]) -> int:
    with unpacked(path) as file:
        return _row_count(file, np.dtype(dtype), row_shape)


def _row_count(file: BufferedIOBase, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> int:
    magic, dimensions = struct.unpack("<ii", _exactly(file, 8))
    if magic not in TYPES or not 1 <= dimensions <= 4:
        raise ValueError("it is not one of NORB's binary matrices")
    stored = max(3, dimensions)  # A header has at least three sizes, and the unused ones are 1.
    shape = struct.unpack(f"<{stored}i", _exactly(file, 4 * stored))[:dimensions]
    if shape[1:] in _LARGER_NORB or shape == (29_160,):
        raise ValueError("it is from the larger NORB, and this dataset is the small one")
    if (TYPES[magic], shape[1:]) != (dtype, row_shape) or not 0 < shape[0] <= MAX_ROWS:
        raise ValueError(
            f"it holds {TYPES[magic]} {shape}, where SmallNORB has {dtype} {(MAX_ROWS, *row_shape)}"
        )
    return shape[0]


def _exactly(file: BufferedIOBase, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


REMOTES = [
    Remote(NAME, f"{_file_name(*key)}.gz", MIRRORS, 300_000_000, partial(_is_published, key))
    for key in PACKED_SHA256
]
SOURCE = downloadable(
    REMOTES,
    load_toys,
    "The small NORB, by LeCun, Huang and Bottou; for research, and not to be sold.",
)
