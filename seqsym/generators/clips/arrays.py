"""An .npy, .npz or HDF5 file holds frames, of which only a few megabytes are read at a time."""

import math
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from seqsym.errors import SeqsymError
from seqsym.files import check_disk
from seqsym.generators.clips import errors
from seqsym.generators.clips.errors import Broken, TwoReadings, Unreadable, decoding, setting
from seqsym.generators.clips.labels import ACTIONS, LABELS, Beside
from seqsym.generators.clips.recipe import ClipsRecipe

ARRAYS = (".npy", ".npz", ".h5", ".hdf5")
CHANNELS = (1, 3, 4)
VALUES_AT_ONCE = 1 << 23
MAX_LABEL_BYTES = 1 << 30


@dataclass(frozen=True)
class ArrayFile:
    """An open array file holds one clip or many, and perhaps labels and actions beside them."""

    name: Path
    array: Any
    axes: str
    recipe: ClipsRecipe
    arrays: dict[str, NDArray[Any]]

    is_array = True

    @property
    def sizes(self) -> dict[str, int]:
        return {"N": 1, "C": 1} | dict(zip(self.axes, self.array.shape, strict=True))

    @property
    def beside(self) -> Beside:
        arrays = {key: a if "N" in self.axes else a[None] for key, a in self.arrays.items()}
        return Beside(self.name, self.sizes["N"], self.sizes["T"], arrays)

    @property
    def length(self) -> int:
        """Each clip has this many frames once the stride is applied."""
        return len(range(0, self.sizes["T"], self.recipe.stride))

    def frames(self) -> Iterator[NDArray[Any]]:
        """Yield the frames in their order, in N × T × H × W × C parts of a few megabytes."""
        sizes, stride = self.sizes, self.recipe.stride
        frames = max(1, VALUES_AT_ONCE // (sizes["H"] * sizes["W"] * sizes["C"]))
        clips, span = max(1, frames // self.length), frames * stride
        missing = [axis for axis in "NC" if axis not in self.axes]
        order = [[*self.axes, *missing].index(axis) for axis in "NTHWC"]
        for clip in range(0, sizes["N"], clips):
            for first in range(0, sizes["T"], span):
                part = {"N": slice(clip, clip + clips), "T": slice(first, first + span, stride)}
                part["C"] = slice(3 if self.recipe.fourth_channel == "ignore" else 4)
                slices = tuple(part.get(axis, slice(None)) for axis in self.axes)
                with decoding(self.name):
                    values = np.asarray(self.array[slices])
                yield values.reshape(values.shape + (1,) * len(missing)).transpose(order)


@contextmanager
def open_array(
    path: Path, recipe: ClipsRecipe, one_clip: bool, scratch: Path | None
) -> Iterator[ArrayFile]:
    """Open a file of many clips, or of one. An .npz file is unpacked on the disk of `scratch`."""
    with ExitStack() as stack:
        with decoding(path):
            array, beside = _contents(path, stack, scratch)
        dimensions = (3, 4, 5) if one_clip else (4, 5)
        if array.ndim not in dimensions or array.dtype.kind not in "buif" or not array.size:
            wanted = "a clip is numbers in " if one_clip else "clips are numbers in N × "
            raise Unreadable(
                f"it holds {array.dtype} of the shape {array.shape}, and {wanted}T × H × W, with "
                "or without a last axis of channels"
            )
        labelled = {len(beside[key]) for key in LABELS if key in beside and beside[key].ndim}
        if axes := recipe.axes:  # One clip may be given the order of many, with its N.
            axes = axes.replace("N", "") if one_clip and len(axes) > array.ndim else axes
            if len(axes) != array.ndim:
                raise Unreadable(f"`axes` is {axes}, but the array has the axes {array.shape}")
        else:
            axes = _axes(path, array.shape, one_clip, {array.shape[0]} if one_clip else labelled)
        opened = ArrayFile(path, array, axes, recipe, beside)
        sizes = opened.sizes
        if one_clip and sizes["N"] > 1:
            raise Unreadable(f"read as {axes}, it holds {sizes['N']:,} clips, and not one")
        if sizes["C"] not in CHANNELS:
            raise Unreadable(
                f"read as {axes}, its frames have {sizes['C']} channels, and they need 1, 3 or 4. "
                "`--set axes=…` gives another order"
            )
        errors.check_size(path, sizes["H"], sizes["W"], sizes["N"] * sizes["T"])
        yield opened


def _contents(path: Path, stack: ExitStack, scratch: Path | None) -> tuple[Any, dict[str, Any]]:
    """Give the array of frames, of which nothing is read yet, and the arrays beside it."""
    if (ending := path.suffix.lower()) == ".npy":
        return np.lib.format.open_memmap(path, "r"), {}
    zipped = ending == ".npz"
    held = stack.enter_context(
        np.load(path, allow_pickle=False) if zipped else h5py.File(path, locking=False)
    )
    names = list(held)
    others = [name for name in names if name not in (*LABELS, ACTIONS)]
    if "frames" not in names and len(others) != 1:
        raise Unreadable(f"it has no array named `frames`, only {', '.join(names)}")
    name = "frames" if "frames" in names else others[0]

    def unread(key: str) -> Any:
        return _unpacked(held.zip, key, scratch) if zipped else _dataset(held, key)

    def whole(key: str) -> NDArray[Any]:
        if (array := unread(key)).nbytes > MAX_LABEL_BYTES:
            raise SeqsymError(f"`{key}` in {path} is over the limit of 1 GiB.")
        return np.array(array[()])

    beside = {key: whole(key) for key in LABELS if key in names}
    if ACTIONS in names:
        beside[ACTIONS] = np.array(None)  # Most methods need no actions, so bad ones lose no clip.
        with suppress(Unreadable), decoding(path):
            beside[ACTIONS] = whole(ACTIONS)
    return unread(name), beside


def _unpacked(archive: zipfile.ZipFile, name: str, scratch: Path | None) -> NDArray[Any]:
    """Map a member of an .npz file from an unpacked copy.

    The copy has no name. It lasts as long as the mapping does, and a kill leaves nothing behind.
    """
    with archive.open(f"{name}.npy") as packed, TemporaryFile(dir=scratch) as copy:
        npy = np.lib.format
        is_first_version = npy.read_magic(packed) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(packed)
        if dtype.hasobject:
            raise Unreadable(f"`{name}` holds Python objects")
        if math.prod(shape) * dtype.itemsize > (size := archive.getinfo(packed.name).file_size):
            raise Broken(f"`{name}` ends early")
        check_disk(scratch or Path(gettempdir()), size, "The unpacked arrays", "Make room there.")
        shutil.copyfileobj(packed, copy)
        copy.flush()
        return np.memmap(copy, dtype, "r", shape=shape, order="F" if fortran else "C")


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """Find an array in an HDF5 file, where it may be a link, or be put together from links."""
    if (found := file.get(name)) is None:
        link = file.get(name, getlink=True)
        missing = [getattr(link, "filename", link.path)]
    elif not isinstance(found, h5py.Dataset):
        raise Unreadable(f"`{name}` is a group, and not an array")
    else:  # HDF5 would fill in zeros for the missing parts of a virtual array.
        missing = [part for part in _parts(found) if not part.exists()]
    if missing:
        raise Broken(
            f"`{name}` is a broken link to {missing[0]}. Put that back, or give the file that "
            "holds the array itself"
        )
    storage = found.id.get_create_plist()
    for code, _, _, label in map(storage.get_filter, range(storage.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise SeqsymError(
                f"{file.filename} is compressed with the HDF5 filter {code} "
                f"({label.decode(errors='replace') or 'unnamed'}), which is not installed. Save it "
                "again with gzip, or set HDF5_PLUGIN_PATH to the folder of that filter, such as "
                "the one in the package hdf5plugin."
            )
    return found


def _parts(dataset: h5py.Dataset) -> list[Path]:
    """List the files in which an HDF5 array's values lie."""
    home = Path(dataset.file.filename)
    names = {part.file_name for part in dataset.virtual_sources()} if dataset.is_virtual else set()
    # HDF5 looks for a part under its name, then beside the file, and there without its folders.
    places = [[Path(n), home.parent / n, home.parent / Path(n).name] for n in sorted(names - {"."})]
    return [home, *(next(filter(Path.exists, tried), tried[0]) for tried in places)]


def linked_files(path: Path) -> list[Path]:
    """List the files that an HDF5 file takes its arrays from. Other files have none."""
    if path.suffix.lower() in (".h5", ".hdf5"):
        with suppress(Unreadable), decoding(path), h5py.File(path, locking=False) as file:
            arrays = [found for name in file if isinstance(found := file.get(name), h5py.Dataset)]
            return [part for array in arrays for part in _parts(array)]
    return []


def _axes(path: Path, shape: tuple[int, ...], one_clip: bool, labelled: set[int]) -> str:
    """Name an array's axes, and refuse a shape that has two readings.

    `labelled` holds the lengths of the file's labels, which tell how many clips there are.
    """
    n, clip = ("N", shape[1:]) if len(shape) == 5 or not one_clip else ("", shape)
    if len(clip) == 3 and clip[2] in (CHANNELS if one_clip else (1, 3)):
        raise Unreadable(
            f"its shape {shape} looks like one {'clip' if n else 'picture'}. Give a folder of "
            f"clips, or say that it is grey with {setting('axes', n + 'THW')}"
        )
    if len(clip) == 3:
        frame, other = "HW", "HWT" if clip[0] == clip[1] != clip[2] else None
    elif clip[3] in CHANNELS:
        frame, other = "HWC", None
    else:
        frame, other = "CHW", "CTHW" if clip[0] in CHANNELS else None
    orders = [f"{n}T{frame}"]
    # There are seldom more frames in a clip than there are clips, unless the labels say so.
    if n and shape[0] < shape[1] and labelled != {shape[0]}:
        orders.append(f"TN{frame}")
    if frame == "CHW" and clip[1] not in CHANNELS:
        orders = []
    if not (orders := orders + ([n + other] if other else [])):
        raise Unreadable(f"its shape {shape} has no axis of 1, 3 or 4 channels")
    maybe_colour = frame == "HW" and {clip[0], clip[2]} & {3, 4}
    if len(orders) > 1 or maybe_colour:
        hint = " If it is one clip in colour, give a folder of such." if n and maybe_colour else ""
        raise TwoReadings(
            f"The shape {shape} of {path} leaves open which axis is which. Say so with "
            f"{setting('axes', *orders)}, where N counts clips, T frames, and C channels.{hint}"
        )
    return orders[0]
