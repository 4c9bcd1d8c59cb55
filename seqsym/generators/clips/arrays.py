"""An .npy, .npz or HDF5 file holds frames, of which only a few megabytes are read at a time."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from seqsym.generators.clips.findings import Findings, Unreadable
from seqsym.generators.clips.labels import ACTIONS, LABELS
from seqsym.generators.clips.recipe import ClipsRecipe

ARRAYS = (".npy", ".npz", ".h5", ".hdf5")
CHANNELS = (1, 3, 4)
VALUES_AT_ONCE = 1 << 23
_ERRORS = (ValueError, TypeError, EOFError, OSError, KeyError, zipfile.BadZipFile, zlib.error)

COULD_BE_CHANNELS = (
    "Warning: {count} array(s) have an axis of 3 or 4 that could be colour channels, and it was "
    "not read so: {names}. Say which axis is which with `--set axes=…`."
)


@dataclass(frozen=True)
class ArrayFile:
    """An open array file holds one clip or many, and perhaps labels and actions beside them."""

    array: Any
    axes: str
    stride: int
    beside: dict[str, NDArray[Any]]
    """These are the file's labels and actions, by name. They are not yet checked."""

    is_array = True

    @property
    def sizes(self) -> dict[str, int]:
        return {"N": 1, "C": 1} | dict(zip(self.axes, self.array.shape, strict=True))

    @property
    def length(self) -> int:
        """Each clip has this many frames once the stride is applied."""
        return len(range(0, self.sizes["T"], self.stride))

    def frames(self) -> Iterator[NDArray[Any]]:
        """Yield the frames in their order, in N × T × H × W × C parts of a few megabytes."""
        sizes = self.sizes
        frames = max(1, VALUES_AT_ONCE // (sizes["H"] * sizes["W"] * sizes["C"]))
        clips, span = max(1, frames // self.length), frames * self.stride
        missing = [axis for axis in "NC" if axis not in self.axes]
        order = [[*self.axes, *missing].index(axis) for axis in "NTHWC"]
        for clip in range(0, sizes["N"], clips):
            for first in range(0, sizes["T"], span):
                part = {
                    "N": slice(clip, clip + clips),
                    "T": slice(first, first + span, self.stride),
                }
                values = _read(self.array, tuple(part.get(a, slice(None)) for a in self.axes))
                yield values.reshape(values.shape + (1,) * len(missing)).transpose(order)


@contextmanager
def open_array(
    path: Path, recipe: ClipsRecipe, findings: Findings, one_clip: bool, scratch: Path | None
) -> Iterator[ArrayFile]:
    """Open a file of many clips, or of one. An .npz file is unpacked on the disk of `scratch`."""
    with ExitStack() as stack:
        try:
            array, beside = _contents(path, stack, scratch)
        except _ERRORS as error:
            raise Unreadable(f"it is no whole array of numbers: {error}") from None
        dimensions = (3, 4, 5) if one_clip else (4, 5)
        if array.ndim not in dimensions or array.dtype.kind not in "buif" or not array.size:
            wanted = "a clip is numbers in " if one_clip else "clips are numbers in N × "
            raise Unreadable(
                f"it holds {array.dtype} of the shape {array.shape}, and {wanted}T × H × W, with "
                "or without a last axis of channels"
            )
        if one_clip:
            axes = _axes_of_one(array.shape, recipe.axes)
        else:
            counts = {len(beside[key]) for key in LABELS if key in beside and beside[key].ndim}
            axes = _axes_of_many(array.shape, recipe.axes, counts)
        opened = ArrayFile(array, axes, recipe.stride, beside)
        sizes = opened.sizes
        if one_clip and sizes["N"] > 1:
            raise Unreadable(f"read as {axes}, it holds {sizes['N']:,} clips, and not one")
        if sizes["C"] not in CHANNELS:
            raise Unreadable(
                f"read as {axes}, its frames have {sizes['C']} channels, and they need 1, 3 or 4. "
                "`--set axes=…` gives another order"
            )
        if not recipe.axes and axes[-1] != "C" and {sizes["T"], sizes["W"]} & {3, 4}:
            findings.add(COULD_BE_CHANNELS, f"{path.name} (read as {axes})")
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

    def whole(key: str) -> NDArray[Any]:
        return np.asarray(held[key]) if zipped else _read(_dataset(held, key), ())

    beside = {key: whole(key) for key in LABELS if key in names}
    if ACTIONS in names:
        try:
            beside[ACTIONS] = whole(ACTIONS)
        except (Unreadable, *_ERRORS):  # Most methods need no actions, so bad ones only warn.
            beside[ACTIONS] = np.array(None)
    return _unpacked(held.zip, f"{name}.npy", scratch) if zipped else _dataset(held, name), beside


def _unpacked(archive: zipfile.ZipFile, member: str, scratch: Path | None) -> NDArray[Any]:
    """Map a member of an .npz file from an unpacked copy.

    The copy has no name. It lasts as long as the mapping does, and a kill leaves nothing behind.
    """
    with archive.open(member) as packed, TemporaryFile(dir=scratch) as copy:
        npy = np.lib.format
        is_first_version = npy.read_magic(packed) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(packed)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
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
        raise Unreadable(
            f"`{name}` is a broken link to {missing[0]}. Put that back, or give the file that "
            "holds the array itself"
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
        with suppress(*_ERRORS), h5py.File(path, locking=False) as file:
            arrays = [found for name in file if isinstance(found := file.get(name), h5py.Dataset)]
            return [part for array in arrays for part in _parts(array)]
    return []


def _read(array: Any, part: tuple[slice, ...]) -> NDArray[Any]:
    try:
        return np.asarray(array[part])
    except OSError as error:  # Only HDF5 fails here, and its message does not name the filter.
        storage = array.id.get_create_plist()
        for code, _, _, name in map(storage.get_filter, range(storage.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise Unreadable(
                    f"it is compressed with the HDF5 filter {code} "
                    f"({name.decode(errors='replace') or 'unnamed'}), which is not installed. "
                    "Save it again with gzip, or set HDF5_PLUGIN_PATH to the folder of that "
                    "filter, such as the one in the package hdf5plugin"
                ) from None
        raise Unreadable(f"its HDF5 data is damaged: {error}") from None


def _axes_of_many(shape: tuple[int, ...], given: str, labelled: set[int]) -> str:
    """Name the axes of an array of clips. They are never guessed where the shape has two readings.

    `labelled` holds the lengths of the file's labels, which tell how many clips there are.
    """
    if given:
        return _fitting(given, shape)
    if len(shape) == 4 and shape[3] in (1, 3):
        raise Unreadable(
            f"its shape {shape} looks like the frames of one clip. Give N × T × H × W × C, or a "
            "folder of such files, or say that it is N clips with `--set axes=NTHW`"
        )
    # There are seldom more frames in a clip than there are clips, unless the labels say so.
    firsts = ["NT"] if shape[0] >= shape[1] or labelled == {shape[0]} else ["NT", "TN"]
    orders = [first + frame for first in firsts for frame in _axes_of_frame(shape[2:])]
    return _only(orders + [f"N{order}" for order in _time_elsewhere(shape[1:])], shape, "NTHWC")


def _axes_of_one(shape: tuple[int, ...], given: str) -> str:
    """Name the axes of one clip. The `given` order may be that of many clips, with its N."""
    if given:
        return _fitting(given if len(given) == len(shape) else given.replace("N", ""), shape)
    if len(shape) == 5:
        return _axes_of_many(shape, given, {shape[0]})
    if len(shape) == 3 and shape[2] in CHANNELS:
        raise Unreadable(f"its shape {shape} looks like one picture. `--set axes=…` says otherwise")
    orders = [f"T{frame}" for frame in _axes_of_frame(shape[1:])]
    return _only(orders + _time_elsewhere(shape), shape, "THWC")


def _axes_of_frame(shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2:
        return ["HW"]
    return ["HWC"] if shape[2] in CHANNELS else ["CHW"] if shape[0] in (1, 3) else []


def _time_elsewhere(shape: tuple[int, ...]) -> list[str]:
    """List the usual orders that fit one clip's shape and do not begin with time."""
    if len(shape) == 3:
        return ["HWT"] if shape[0] == shape[1] != shape[2] else []
    return ["CTHW"] if shape[3] not in CHANNELS and shape[0] in (1, 3) else []


def _fitting(axes: str, shape: tuple[int, ...]) -> str:
    if len(axes) != len(shape):
        raise Unreadable(f"`axes` is {axes}, but the array has the {len(shape)} axes {shape}")
    return axes


def _only(orders: list[str], shape: tuple[int, ...], example: str) -> str:
    if len(orders) != 1:
        choices = " or ".join(f"`--set axes={order}`" for order in orders or [example])
        raise Unreadable(
            f"its shape {shape} leaves open which axis is which. Say so with {choices}, where N "
            "counts the clips, T their frames, and C the channels"
        )
    return orders[0]
