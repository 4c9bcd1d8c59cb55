"""3DShapes, read from its HDF5 file or drawn as its sample."""

import itertools
import math
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, cache_dir
from seqsym.generators.grid import room
from seqsym.generators.grid.cells import Cells, Grid, Grids, StoredGrid
from seqsym.generators.sequences import Device
from seqsym.sources.download import Remote, downloadable, fetch
from seqsym.sources.local import (
    Damaged,
    existing,
    files_under,
    is_gzipped,
    remembered_hash,
    unpacked,
)
from seqsym.sources.source import PARTS, SAMPLE, Integers, Pixels, SourceInfo, StandardSource

NAME = "3dshapes"
SHA256 = "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785"
SAMPLE_NAME = f"{SAMPLE}-{NAME}"
SAMPLE_SHA256 = "812cebb964c4c4183d3b46d96838bc80618daafab9be5e778807d59ffd9f64a0"
"""The content hash of `room.layers` for every scale, shape and orientation, which a test checks."""
REMOTE = Remote(
    NAME,
    "3dshapes.h5",
    ("https://storage.googleapis.com/3d-shapes/",),
    max_bytes=300_000_000,
    is_right=lambda path: remembered_hash(path) == SHA256,
)
FACTORS = {
    "floor_hue": 10,
    "wall_hue": 10,
    "object_hue": 10,
    "scale": 8,
    "shape": 4,
    "orientation": 15,
}
"""These are the columns of `labels`, each with the number of its values in the published file."""
FRAME_SHAPE = (64, 64, 3)
MAX_IMAGES = 480_000
SLAB_IMAGES = 512
HELD_IMAGES = 60_000
"""At most this many images are in memory at once, which is 740 MB."""


class _DrawnGrid(Grid):
    def prepare(self, labels: Collection[int]) -> str:
        return SAMPLE_SHA256

    def pictures(self, rows: Integers, device: Device) -> Tensor:
        frames = np.empty((rows.size, *FRAME_SHAPE), np.uint8)
        ranks = np.transpose(np.unravel_index(rows.ravel(), self.cells.rows.shape))
        for frame, factors in zip(frames, ranks.tolist(), strict=True):
            frame[:] = room.draw(*factors)
        return torch.from_numpy(frames).to(device).unflatten(0, rows.shape)


def _sample() -> Grids:
    """Return the drawn grid. Its rows are in the published file's order, so its labels are too."""
    values = {name: np.arange(size) for name, size in FACTORS.items()}
    rows = np.arange(math.prod(FACTORS.values())).reshape(*FACTORS.values())
    info = SourceInfo(name=SAMPLE_NAME, sha256=SAMPLE_SHA256, published=True)
    return Grids(info, dict.fromkeys(PARTS, _DrawnGrid(Cells(values, rows), "shape", FRAME_SHAPE)))


def load_shapes(location: str | Path | None, shapes: Collection[int] = (room.CUBE,)) -> Grids:
    """Load 3DShapes from a path or as the sample, and unpack the pictures of `shapes` now.

    If `location` is None, the file comes from the cache or is downloaded.
    """
    if location == SAMPLE:
        return _sample()
    path = _find(fetch([REMOTE]) if location is None else existing(location, REMOTE.file))
    sha256 = remembered_hash(path)
    cells = _cells(path)
    grid = StoredGrid(cells, "shape", FRAME_SHAPE, path, _slabs, cache_dir() / NAME / sha256[:16])
    published = sha256 == SHA256
    name = NAME if published else f"custom-{NAME}"
    info = SourceInfo(name=name, sha256=grid.prepare(shapes), published=published)
    return Grids(info, dict.fromkeys(PARTS, grid))


def _find(path: Path) -> Path:
    if path.is_dir():
        endings = (".h5", ".hdf5", ".h5.gz")
        files = [file for file in files_under(path) if file.name.lower().endswith(endings)]
        named = [file for file in files if file.name.lower().startswith(REMOTE.file)]
        if not named and len(files) != 1:
            raise SeqsymError(f"{path} has no {REMOTE.file}. Give the path of the file itself.")
        path = (named or files)[0]
    if not is_gzipped(path):
        return path
    # HDF5 seeks all over its file, which is too slow in a gzipped one, so we keep an unpacked copy.
    copy = cache_dir() / NAME / f"{remembered_hash(path)[:16]}.h5"
    if not copy.exists():
        with unpacked(path) as packed, atomic_write(copy) as file:
            shutil.copyfileobj(packed, file)
    return copy


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    with unpacked(path, b"\x89HDF"):
        if not h5py.is_hdf5(path):
            raise ValueError("it is not an HDF5 file")
        try:
            # HDF5 takes no lock here, since we only read, and many cluster file systems have no
            # locks.
            with h5py.File(path, locking=False) as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            if "truncated" in str(error):
                raise EOFError from None
            raise Damaged(f"its HDF5 data is corrupt ({error})") from None


def _cells(path: Path) -> Cells:
    with _opened(path) as file:
        images, labels = file.get("images"), file.get("labels")
        if not (isinstance(images, h5py.Dataset) and isinstance(labels, h5py.Dataset)):
            raise ValueError("it lacks `images` or `labels`, so it is not 3DShapes")
        count = labels.size // len(FACTORS)
        expected = ((count, *FRAME_SHAPE), np.uint8, (count, len(FACTORS)))
        if (images.shape, images.dtype, labels.shape) != expected or not 0 < count <= MAX_IMAGES:
            raise ValueError(
                f"it has {images.dtype} images {images.shape} and labels {labels.shape}, where "
                f"3DShapes has up to {MAX_IMAGES:,} uint8 images {FRAME_SHAPE} with six labels each"
            )
        columns = {}
        for (name, most), column in zip(FACTORS.items(), labels[:].T, strict=True):
            # The file holds values, such as −30 degrees. Our factors are their ranks.
            values = np.unique(column)
            if len(values) > most:
                raise ValueError(f"it has {len(values):,} values of {name} in place of {most}")
            columns[name] = np.searchsorted(values, column)
    return Cells.arrange(columns, {}, path)


def _slabs(path: Path) -> Iterator[Pixels]:
    """Yield all the file's images in order, a few hundred at a time."""
    with _opened(path) as file:
        images = file["images"]
        depth = images.chunks[0] if images.chunks else 1
        if depth > SLAB_IMAGES:
            step = min(depth, HELD_IMAGES)
            for first in range(0, len(images), step):
                yield from _assembled(images, first, min(first + step, len(images)))
        else:
            # A slab is a whole number of chunks, so that no chunk is decompressed twice.
            step = SLAB_IMAGES // depth * depth
            yield from (images[first : first + step] for first in range(0, len(images), step))


def _assembled(images: h5py.Dataset, first: int, stop: int) -> Iterator[Pixels]:
    """Yield the images from `first` to `stop`, where each chunk holds a few pixels of many images.

    The published file has such chunks. HDF5 would scatter each of them over all its images, which
    is slow. We fill one slab at a time, which stays in the CPU's cache.
    """
    parts = itertools.product(
        *(
            [slice(start, start + side) for start in range(0, size, side)]
            for size, side in zip(FRAME_SHAPE, images.chunks[1:], strict=True)
        )
    )
    chunks = [(part, images[first:stop, *part]) for part in parts]
    for start in range(0, stop - first, SLAB_IMAGES):
        slab = np.empty((min(SLAB_IMAGES, stop - first - start), *FRAME_SHAPE), np.uint8)
        for part, chunk in chunks:
            slab[:, *part] = chunk[start : start + SLAB_IMAGES]
        yield slab


_CREDIT = "3D Shapes, by Burgess and Kim; Apache-2.0."
SOURCES = (
    downloadable([REMOTE], load_shapes, _CREDIT),
    StandardSource(SAMPLE_NAME, f"seqsym's redrawing of {_CREDIT}", SAMPLE_SHA256),
)
