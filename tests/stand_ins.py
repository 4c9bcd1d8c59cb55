"""These stand-ins replace what tests cannot have: 3DShapes, SmallNORB and, by default, Kubric.

The files are in the exact published formats. A picture consists of upright bands, one for each
factor, whose brightness is 16 + 12 × the factor's value, so `spelled` can read the factors back.
`grid_sources(folder)` gives a --source for both datasets. After `fake_kubric`, shapenet is
generated at once from any source.
"""

import gzip
import itertools
import shlex
import struct
import sys
from pathlib import Path

import h5py
import numpy as np

from seqsym.generators.grid.smallnorb import STEMS
from seqsym.generators.shapenet.meshes import part_of

SHAPES_FACTORS = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
SHAPES_RANGES = ((0, 0.9), (0, 0.9), (0, 0.9), (0.75, 1.25), (0, 3), (-30, 30))
SHAPES_FULL = (10, 10, 10, 8, 4, 15)
SHAPES_SMALL = (3, 3, 3, 3, 4, 8)
"""With these sizes every factor can move in training, and orientation at the test length too."""
NORB_FACTORS = ("category", "instance", "lighting", "elevation", "azimuth")
NORB_INSTANCES = {"train": (4, 6, 7, 8, 9), "test": (0, 1, 2, 3, 5)}
BAND = 10


def pictures(factors, size):
    """Draw N × F values of factors as N × size × size pictures."""
    line = np.zeros((len(factors), size), np.uint8)
    line[:, : BAND * factors.shape[1]] = (16 + 12 * factors).repeat(BAND, axis=1)
    return np.broadcast_to(line[:, None], (len(factors), size, size))


def spelled(frames, names):
    """Read the factors back from … × H × W × C frames, and return them by name."""
    values = (np.asarray(frames)[..., 0, ::BAND, 0].astype(int) - 16) / 12
    return {name: values[..., band] for band, name in enumerate(names)}


def write_3dshapes(path, sizes=SHAPES_SMALL, **storage):
    """Write a small 3DShapes file, and pass `storage` on to h5py.

    The published file is stored in gzip chunks of (15000, 4, 4, 1).
    """
    factors = np.indices(sizes).reshape(len(sizes), -1).T
    values = [np.linspace(*ends, size) for ends, size in zip(SHAPES_RANGES, sizes, strict=True)]
    with h5py.File(path, "w") as file:
        file["labels"] = np.array(list(itertools.product(*values)))
        images = file.create_dataset("images", (len(factors), 64, 64, 3), np.uint8, **storage)
        for first in range(0, len(factors), 15_000):
            grey = pictures(factors[first : first + 15_000], 64)
            images[first : first + 15_000] = np.stack([grey, 255 - grey, grey // 2], axis=-1)
    return path


def matrix_bytes(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = (*array.shape, 1, 1)[: max(3, array.ndim)]
    return struct.pack(f"<ii{len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def norb_rows(part, categories=2, instances=2, lightings=1):
    """Return every cell's factors, shuffled.

    The published files have 5 categories, 5 instances and 6 lightings.
    """
    toys = range(categories), NORB_INSTANCES[part][:instances], range(lightings)
    rows = np.array(list(itertools.product(*toys, range(9), range(18))), "<i4")
    return np.random.default_rng(len(part)).permutation(rows)


def write_norb_part(folder, part, rows, packed=False):
    first = pictures(rows, 96)
    arrays = {
        "dat": np.stack([first, 255 - first], axis=1),
        "cat": rows[:, 0],
        "info": rows[:, [1, 3, 4, 2]] * np.array([1, 1, 2, 1], "<i4"),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for kind, array in arrays.items():
        content, name = matrix_bytes(array), f"{STEMS[part]}-{kind}.mat" + ".gz" * packed
        (folder / name).write_bytes(gzip.compress(content, 1, mtime=0) if packed else content)


def write_smallnorb(folder, packed=False, **sizes):
    for part in STEMS:
        write_norb_part(folder, part, norb_rows(part, **sizes), packed)
    return folder


def grid_sources(folder):
    write_3dshapes(write_smallnorb(folder) / "3dshapes.h5")
    return folder


def kubric_script(folder, monkeypatch, command):
    """Make a shell command stand in for Kubric's interpreter."""
    script = Path(folder, "kubric-python").absolute()
    script.write_text(f"#!/bin/sh\n{command}\n")
    script.chmod(0o755)
    monkeypatch.setenv("SEQSYM_KUBRIC_PYTHON", str(script))


def fake_kubric(folder, monkeypatch):
    words = [sys.executable, "-S", str(Path(__file__).with_name("fake_kubric.py"))]
    kubric_script(folder, monkeypatch, f'exec {shlex.join(words)} "$@"')


def model_id(stem, part="train"):
    """Return a model id that starts with `stem`, and whose hash puts it in that part."""
    return next(name for n in itertools.count() if part_of(name := f"{stem}{n}") == part)
