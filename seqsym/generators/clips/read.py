"""A user's arrays, videos and folders of frames, resized once into a file in the cache."""

import hashlib
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError, needs_extra
from seqsym.files import atomic_write, cache_dir, check_disk, json_hash, locked
from seqsym.sources.local import stamp
from seqsym.sources.pictures import PART_FOLDERS, area, class_of, decode, names_in
from seqsym.sources.source import SAMPLE, Integers, Pixels, SourceInfo

ARRAYS = (".npy", ".npz", ".h5", ".hdf5")
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv")
STILLS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
LABELS = ("label", "velocity", "group")
SPLITS = ("train", "val", "test")
VALUES_AT_ONCE = 1 << 23
MAX_FILES = 5_000_000


@dataclass(frozen=True)
class Clips:
    info: SourceInfo
    file: Path
    """All frames, clip after clip, as raw bytes."""
    frame_shape: tuple[int, int, int]
    lengths: Integers
    label: Integers
    velocity: NDArray[np.float64]
    """N × factors, of which there may be none."""
    group: Integers | None
    filed: Integers | None
    """For clips in train and val or test folders: which of SPLITS each is under."""

    @cached_property
    def _firsts(self) -> Integers:
        return self.lengths.cumsum() - self.lengths

    def frames(self, clips: Integers, firsts: Integers, length: int) -> Pixels:
        rows = (self._firsts[clips] + firsts)[:, None] + np.arange(length)
        return np.asarray(_mapped(self.file).reshape(-1, *self.frame_shape)[rows])


@cache
def _mapped(path: Path) -> Pixels:
    """Kept here, so that a pickled generator carries no frames."""
    return np.memmap(path, np.uint8, "r")


def load_clips(location: str | Path | None, size: int, axes: str, shortest: int) -> Clips:
    path = Path(location or "").expanduser()
    if location in (None, SAMPLE) or not path.exists():
        cause = "clips has no sample" if location in (None, SAMPLE) else f"There is no {path}"
        raise SeqsymError(
            f"{cause}. Give --source an .npy, .npz or .h5 array of sequences, or a folder of "
            "videos, GIFs or folders of frames."
        )
    names = sorted(names_in(path, MAX_FILES), key=_natural) if path.is_dir() else []
    stamps = [stamp(file) for file in [path / name for name in names] or [path] if file.exists()]
    folder = cache_dir() / "clips" / json_hash([stamps, size, axes, shortest])[:16]
    if not (folder / "index.npz").exists():
        with locked(folder, wait=True):
            if not (folder / "index.npz").exists():  # else another process has just done it
                with atomic_write(folder / "frames.uint8") as file:
                    store = _Store(file, size)
                    if path.is_dir():
                        labels = _from_folder(path, names, store, shortest)
                    else:
                        labels = _from_array(path, axes, store, shortest, folder)
                with atomic_write(folder / "index.npz") as file:
                    np.savez(file, **store.index(labels))
    with np.load(folder / "index.npz", allow_pickle=False) as index:
        count = len(index["lengths"])
        return Clips(
            SourceInfo(name="custom-clips", sha256=str(index["sha256"]), published=False),
            folder / "frames.uint8",
            (size, size, int(index["channels"])),
            index["lengths"],
            index.get("label", np.zeros(count, np.int64)),
            index.get("velocity", np.zeros((count, 0))),
            index.get("group"),
            index.get("filed"),
        )


class _Store:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.channels = file, size, 3
        self.lengths: list[int] = []
        self._digest = hashlib.sha256()

    def add(self, resized: Pixels) -> None:
        self.channels, content = resized.shape[-1], np.ascontiguousarray(resized).data
        self.file.write(content)
        self._digest.update(content)

    def index(self, labels: dict[str, Any]) -> dict[str, Any]:
        listed = {name: values.tolist() for name, values in labels.items()}
        sha256 = json_hash([self._digest.hexdigest(), self.channels, self.lengths, listed])
        return {"sha256": sha256, "channels": self.channels, "lengths": self.lengths, **labels}


def _natural(name: PurePosixPath) -> list[Any]:
    """So that frame 10 comes after frame 9."""
    pieces = re.split(r"([0-9]+)", name.as_posix())
    return [[int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name]


def _from_folder(
    folder: Path, names: list[PurePosixPath], store: _Store, shortest: int
) -> dict[str, Any]:
    found: dict[PurePosixPath, list[Path]] = {}
    for name in names:
        if name.suffix.lower() in (*VIDEOS, ".gif"):
            found[name] = [folder / name]
        elif name.suffix.lower() in STILLS:
            found.setdefault(name.parent, []).append(folder / name)
    read, skipped = [], []
    with progress("Reading clips", len(found)) as bar:
        for name, files in found.items():
            try:
                frames = [area(frame, store.size) for file in files for frame in _frames(file)]
                if len(frames) < shortest:
                    raise ValueError(f"it has {len(frames)} frame(s), and {shortest} are needed")
            except ValueError as error:
                skipped.append(f"{name}: {error}")
            else:
                store.add(np.stack(frames))
                store.lengths.append(len(frames))
                read.append(name)
            bar.advance()
    if skipped:
        notice(f"Skipped {len(skipped):,} clip(s) in {folder}, such as {skipped[0]}.")
    if not read:
        raise SeqsymError(
            f"Found no clip in {folder}. Give a folder of videos, GIFs or folders of frames, "
            "or the path of an array's file."
        )
    labels = {"label": np.unique(list(map(class_of, read)), return_inverse=True)[1]}
    filed = list(map(_filed_under, read))
    if None in filed or "train" not in filed or set(filed) == {"train"}:
        return labels
    return labels | {"filed": np.array([SPLITS.index(str(split)) for split in filed])}


def _filed_under(name: PurePosixPath) -> str | None:
    for folder in (folder.lower() for folder in name.parts[:-1]):
        if folder in PART_FOLDERS:
            return "val" if folder.startswith("val") else PART_FOLDERS[folder]
    return None


def _frames(file: Path) -> Iterator[Pixels]:
    """H × W × 3 each. ValueError if the file cannot be read."""
    try:
        if file.suffix.lower() in VIDEOS:
            yield from _video_frames(file)
        elif file.suffix.lower() == ".gif":
            with Image.open(file, formats=["GIF"]) as gif:
                yield from (np.asarray(f.convert("RGB")) for f in ImageSequence.Iterator(gif))
        elif (picture := decode(file.read_bytes(), on_black=True)) is not None:
            yield picture
        else:
            raise OSError
    except (OSError, EOFError, IndexError, Image.DecompressionBombError):
        raise ValueError(f"{file.name} cannot be read") from None


def _video_frames(file: Path) -> Iterator[Pixels]:
    with needs_extra("video", "Videos"):
        import av
    try:
        # Given a name, FFmpeg would follow a playlist to other files or addresses.
        with (
            file.open("rb") as content,
            av.open(content, "r", options={"protocol_whitelist": "none"}) as video,
        ):
            for frame in video.decode(video=0):
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    except av.FFmpegError:
        raise OSError from None


def _from_array(
    path: Path, axes: str, store: _Store, shortest: int, scratch: Path
) -> dict[str, Any]:
    with _opened(path, scratch) as (array, labels):
        if array.ndim not in (4, 5) or array.dtype.kind not in "buif" or not array.size:
            raise SeqsymError(
                f"{path} holds {array.dtype} of shape {array.shape}, and clips are numbers in "
                "N × T × H × W, or N × T × H × W × C."
            )
        axes = _order(path, array.shape, axes, {len(v) for v in labels.values() if v.ndim})
        sizes = {"C": 1} | dict(zip(axes, array.shape, strict=True))
        if sizes["C"] not in (1, 3, 4) or sizes["T"] < shortest:
            raise SeqsymError(
                f"Read as {axes}, {path} has clips of {sizes['T']} frames and {sizes['C']} "
                f"channels. They need {shortest} frames or more, and 1, 3 or 4 channels. "
                "`--set axes=…` gives another order."
            )
        labels = {name: _checked(path, name, values, sizes["N"]) for name, values in labels.items()}
        needed = sizes["N"] * sizes["T"] * store.size**2 * min(3, sizes["C"])
        check_disk(scratch, needed, "The resized frames", "Lower `size`, or move SEQSYM_CACHE.")
        scale = _scale(path, array, axes)
        with progress(f"Resizing {path.name}", sizes["N"] * sizes["T"]) as bar:
            for slab in _slabs(array, axes):
                levels = slab if scale is None else np.rint(slab.astype(float) * scale).clip(0, 255)
                store.add(area(levels[..., :3].astype(np.uint8), store.size))
                bar.advance(prod(slab.shape[:2]))
        store.lengths = [sizes["T"]] * sizes["N"]
        return labels


@contextmanager
def _opened(path: Path, scratch: Path) -> Iterator[tuple[Any, dict[str, NDArray[Any]]]]:
    """The frames, of which only what is sliced is read, and the labels beside them."""
    if (kind := path.suffix.lower()) not in ARRAYS:
        raise SeqsymError(
            f"{path} is not an .npy, .npz or .h5 file, nor a folder. For videos, give their folder."
        )
    with ExitStack() as stack:
        try:
            if kind == ".npy":
                array, labels = np.lib.format.open_memmap(path, "r"), {}
            else:
                opened = (
                    np.load(path, allow_pickle=False)
                    if kind == ".npz"
                    else h5py.File(path, locking=False)
                )
                held = stack.enter_context(opened)
                others = [name for name in held if name not in LABELS]
                if "frames" not in held and len(others) != 1:
                    raise ValueError(f"it has no array named `frames`, only {', '.join(held)}")
                name = "frames" if "frames" in held else others[0]
                labels = {key: np.asarray(held[key]) for key in LABELS if key in held}
                if kind == ".npz":  # only a file of its own can be mapped
                    copy = Path(stack.enter_context(TemporaryDirectory(dir=scratch)), "frames.npy")
                    with held.zip.open(f"{name}.npy") as packed, copy.open("wb") as file:
                        shutil.copyfileobj(packed, file)
                array = np.lib.format.open_memmap(copy, "r") if kind == ".npz" else held[name]
                if isinstance(array, h5py.Group):
                    raise ValueError(f"`{name}` is a group, and not an array")
        except (ValueError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise SeqsymError(f"Cannot read {path} as an array of numbers: {error}") from None
        yield array, labels


def _order(path: Path, shape: tuple[int, ...], given: str, labelled: set[int]) -> str:
    """The axes' names. They are never guessed where the shape could mean two things."""
    if given and len(given) != len(shape):
        raise SeqsymError(f"`axes` is {given}, but {path} has the {len(shape)} axes {shape}.")
    if given:
        return given
    frame = ["HW"] if len(shape) == 4 else ["HWC"] if shape[4] in (1, 3, 4) else []
    if len(shape) == 5 and not frame and shape[2] in (1, 3):
        frame = ["CHW"]
    # There are seldom more frames in a clip than there are clips, unless the labels say so.
    firsts = ["NT"] if shape[0] >= shape[1] or labelled == {shape[0]} else ["NT", "TN"]
    orders = [first + rest for first in firsts for rest in frame]
    if len(shape) == 4 and shape[1] == shape[2] != shape[3]:
        orders.append("NHWT")
    if len(shape) == 5 and shape[4] not in (1, 3, 4) and shape[1] in (1, 3):
        orders.append("NCTHW")
    if len(shape) == 4 and shape[3] in (1, 3):
        raise SeqsymError(
            f"{path} has the shape {shape}, which looks like the frames of one clip. "
            "Give N × T × H × W × C, or say that it is N clips with `--set axes=NTHW`."
        )
    if len(orders) != 1:
        choices = " or ".join(f"`--set axes={order}`" for order in orders or ["NTHWC"])
        raise SeqsymError(
            f"The shape {shape} of {path} leaves open which axis is which. Say so with {choices}, "
            "where N counts the clips, T their frames, and C the channels."
        )
    return orders[0]


def _slabs(array: Any, axes: str) -> Iterator[NDArray[Any]]:
    """N × T × H × W × C parts of a few megabytes, in the order of the clips."""
    count, length = (array.shape[axes.index(axis)] for axis in "NT")
    frames = max(1, VALUES_AT_ONCE // (array.size // (count * length)))
    clips = max(1, frames // length)
    for clip in range(0, count, clips):
        for frame in range(0, length, frames):
            chosen = {"N": slice(clip, clip + clips), "T": slice(frame, frame + frames)}
            slab = np.asarray(array[tuple(chosen.get(axis, slice(None)) for axis in axes)])
            slab = slab.transpose([axes.index(axis) for axis in "NTHWC" if axis in axes])
            yield slab if "C" in axes else slab[..., None]


def _scale(path: Path, array: Any, axes: str) -> float | None:
    """What turns the array's values into levels from 0 to 255."""
    if array.dtype == np.uint8 and any(slab.max() > 1 for slab in _slabs(array, axes)):
        return None
    ends = np.array([(slab.min(), slab.max()) for slab in _slabs(array, axes)], float)
    low, high = ends.min(), ends.max()
    top = 1 if high <= 1.01 else 65_535 if array.dtype == np.uint16 and high > 255 else 255
    # Floats that reach only a few units have been standardised, and are not dark levels.
    if not -0.01 <= low <= high <= 1.01 * top or (array.dtype.kind == "f" and 1.01 < high < 8):
        raise SeqsymError(
            f"{path} has values from {low:g} to {high:g}. Scale them to 0…1, or to 0…255."
        )
    return 255 / top


def _checked(path: Path, name: str, values: NDArray[Any], count: int) -> NDArray[Any]:
    wide = values.ndim > 2 or (name != "velocity" and values.size != count)
    if not values.ndim or len(values) != count or wide:
        wanted = f"{count} × factors" if name == "velocity" else f"{count} long"
        raise SeqsymError(
            f"In {path}, `{name}` must be {wanted}, and has the shape {values.shape}."
        )
    if name == "velocity":
        if values.dtype.kind not in "buif" or not np.isfinite(values).all():
            raise SeqsymError(f"In {path}, `velocity` must hold finite numbers.")
        return values.reshape(count, -1).astype(np.float64)
    if values.dtype.kind in "bui":
        return values.ravel().astype(np.int64)
    return np.unique(values.ravel(), return_inverse=True)[1]
