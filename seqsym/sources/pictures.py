"""Pictures as they lie in folders and archives: decoded to upright RGB, and resized.

Resizing is in whole numbers, so that no library's version can change a pixel.
"""

import io
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.sources.local import is_gzipped, unpacked, unusable
from seqsym.sources.source import Integers, Part, Pixels

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 100_000_000
MAX_FILES = 100_000
# Named, so that no file reaches a decoder that starts another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
TEST_EVERY = 5
PART_FOLDERS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "test", "testing"), "test"),
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What each of EXIF's orientations needs."""

Files = Iterator[tuple[PurePosixPath, bytes]]
"""Names and contents; b"" for one that cannot be read."""


def pictures_in(path: Path, on_black: bool = False) -> Iterator[tuple[PurePosixPath, Pixels]]:
    """Each picture in a folder or an archive, with its name. The other files are counted."""
    skipped, found = [], 0
    with progress("Reading pictures", None) as bar:
        for name, content in _in_folder(path) if path.is_dir() else _in_archive(path):
            if (picture := decode(content, on_black)) is None:
                skipped.append(name)
            else:
                yield name, picture
                bar.advance(note=f"{(found := found + 1):,}")
    if skipped and found:
        notice(f"Skipped {len(skipped)} unreadable file(s) in {path}, such as {min(skipped)}.")


def decode(content: bytes, on_black: bool = False) -> Pixels | None:
    """H × W × 3, or None for anything but a whole image within the limit.

    Transparency is dropped, or with `on_black` shows black.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                return None
            image.load()
            turn = _upright(image)
            if image.mode.startswith(("I", "F")):  # which Pillow would clip to 0…255
                image = Image.fromarray(_levels(np.asarray(image)))
            if on_black and image.has_transparency_data:
                black = Image.new("RGBA", image.size, "black")
                image = Image.alpha_composite(black, image.convert("RGBA"))
            image = image.convert("RGB")
            return np.asarray(image if turn is None else image.transpose(turn))
    except Exception:  # a decoder can raise anything at a bad file
        return None


def _upright(image: Image.Image) -> Image.Transpose | None:
    """Pillow's own `exif_transpose` writes the other tags again, and fails on an odd one."""
    with suppress(Exception):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _levels(values: NDArray[Any]) -> Pixels:
    """Grey of any depth, by the least of the usual ranges that holds it."""
    values = np.nan_to_num(values, posinf=0).clip(0)
    top = float(values.max())
    if values.dtype.kind == "f" or top >= 1 << 16:
        white = 1 if top <= 1.5 else max(top, 255)
        return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
    bits = next(bits for bits in (8, 12, 16) if top < 1 << bits)
    return (values >> (bits - 8)).astype(np.uint8)


def filed_under(name: PurePosixPath) -> Part | None:
    folders = (folder.lower() for folder in name.parts[:-1])
    return next((PART_FOLDERS[folder] for folder in folders if folder in PART_FOLDERS), None)


def class_of(name: PurePosixPath) -> str:
    return "/".join(folder for folder in name.parts[:-1] if folder.lower() not in PART_FOLDERS)


def split_pictures(
    filed: Mapping[bytes, set[Part | None]],
    origin: object,
    classes: Mapping[bytes, str] | None = None,
) -> dict[Part, list[bytes]]:
    """By their own folders if all are in one; else every fifth of a class is for testing.

    What was found is told, unless there is no `origin` to name.
    """
    keys, how = sorted(filed), "by their train and val or test folders"
    test = {key for key in keys if "train" not in filed[key]}
    if any(None in parts for parts in filed.values()) or len(test) in (0, len(keys)):
        by_class: dict[str, list[bytes]] = {}
        for key in keys:
            by_class.setdefault(classes[key] if classes else "", []).append(key)
        alike = [some for some in by_class.values() if len(some) > 1] or [keys]
        test, how = {key for some in alike for key in some[::TEST_EVERY]}, "every fifth"
        if any(parts - {None} for parts in filed.values()):
            how += ", since they are not all in train and val or test folders"
    if origin:
        notice(
            f"Found {len(keys):,} different pictures in {origin}: {len(keys) - len(test):,} to "
            f"train on, and {len(test):,} to test on ({how})."
        )
    return {"train": [key for key in keys if key not in test], "test": sorted(test)}


def _hidden(name: PurePosixPath) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.parts)


def _names_in(root: Path, below: PurePosixPath, above: tuple[Path, ...]) -> Iterator[PurePosixPath]:
    """Links are followed, since subsets of ImageNet are often made of them; but not in a circle."""
    if (real := (root / below).resolve()) in above:
        return
    paths: list[Path] = []
    with suppress(PermissionError):  # such as lost+found
        paths += real.iterdir()
    for path in paths:
        if _hidden(name := below / path.name):
            continue
        if path.is_dir():
            yield from _names_in(root, name, (*above, real))
        elif path.is_file() or not path.exists():  # a broken link counts as unreadable
            yield name


def names_in(folder: Path, most: int) -> list[PurePosixPath]:
    """Of the visible files in and below a folder."""
    names = list(islice(_names_in(folder, PurePosixPath(), ()), most + 1))
    _check_count(len(names), folder, most)
    return names


def _in_folder(folder: Path) -> Files:
    names = names_in(folder, MAX_FILES)
    tars = {name: partial((folder / name).open, "rb") for name in names if name.suffix == ".tar"}
    if 2 * len(tars) > len(names):  # the others are stray files
        yield from _in_tars(tars, folder)
        return
    for name in names:
        try:
            small = (folder / name).stat().st_size <= MAX_FILE_BYTES
            content = (folder / name).read_bytes() if small else b""
        except OSError:
            content = b""
        yield name, content


def _in_archive(path: Path) -> Files:
    """Members are read into memory; none is ever written to disk."""
    with path.open("rb") as file:
        head = file.read(512)
    with _reading(path, head):
        if head.startswith(b"PK"):
            with zipfile.ZipFile(path) as zipped:
                _check_count(len(zipped.infolist()), path, MAX_FILES)
                for entry in zipped.infolist():
                    if not (entry.is_dir() or _hidden(name := PurePosixPath(entry.filename))):
                        yield name, zipped.read(entry) if entry.file_size <= MAX_FILE_BYTES else b""
            return
        with tarfile.open(path) as archive:
            inner = {}
            for name, member in _members(archive, path):
                if name.suffix == ".tar":
                    inner[name] = partial(archive.extractfile, member)
                else:
                    yield name, _content(archive, member)
            yield from _in_tars(inner, path)


def _in_tars(tars: Mapping[PurePosixPath, Callable[[], Any]], path: Path) -> Files:
    """ImageNet is a tar for each class. Each gives its share of the most files that are read."""
    share, cut = MAX_FILES // max(1, len(tars)), False
    for outer, opened in tars.items():
        with _reading(path / outer, b""), opened() as file, tarfile.open(fileobj=file) as archive:
            members = _members(archive, path)
            for name, member in islice(members, share):
                yield outer.with_suffix("") / name, _content(archive, member)
            cut |= next(members, None) is not None
    if cut:
        notice(
            f"Of each of the {len(tars):,} archives in {path}, the first {share:,} files are used."
        )


def _members(
    archive: tarfile.TarFile, path: Path
) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    for count, member in enumerate(archive, start=1):
        _check_count(count, path, MAX_FILES)
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise SeqsymError(f"{path} has a member that points outside it: {name}.")
        if member.isfile() and not _hidden(name):
            yield name, member


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member) if member.size <= MAX_FILE_BYTES else None
    return file.read() if file else b""


@contextmanager
def _reading(path: Path, head: bytes) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise SeqsymError(f"Cannot unpack {path}: {error}. Give its unpacked folder.") from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, OSError):
        begins_well = head.startswith((b"PK", b"BZh", b"\xfd7zXZ")) or b"ustar" in head
        if head and is_gzipped(path):
            with unpacked(path) as file:
                begins_well = b"ustar" in (head := file.read(512))
        if head and not begins_well:
            raise unusable(
                path, head, "it is no folder of pictures, nor a tar or zip of them", False
            ) from None
        raise SeqsymError(
            f"{path} is not a whole tar or zip archive. Give a folder of pictures, or, if its "
            "download was cut off, download it again."
        ) from None


def _check_count(count: int, path: Path, most: int) -> None:
    if count > most:
        raise SeqsymError(f"{path} has over {most:,} files, the limit. Give a part of it.")


def bilinear(images: Pixels, size: int) -> Pixels:
    """N × S × S images at `size`: pixel centres aligned, no blur. `size` is at most S."""
    old = images.shape[1]
    # In units of 1 / (2 · size) of an old pixel, every new pixel's centre is a whole number.
    left, past = np.divmod((2 * np.arange(size) + 1) * old - size, 2 * size)
    taps = np.stack([left, np.minimum(left + 1, old - 1)])
    weights = np.stack([2 * size - past, past])
    resized = np.empty((len(images), size, size), np.uint8)
    for first in range(0, len(images), 1024):
        chunk = images[first : first + 1024].transpose(1, 2, 0)
        resized[first : first + 1024] = _resample(chunk, taps, weights).transpose(2, 0, 1)
    return resized


def area(images: Pixels, size: int) -> Pixels:
    """… × H × W × C at size × size: each new pixel is the exact mean of the area that it covers."""
    *_, height, width, _ = images.shape
    if height == width == size:
        return images
    # Whole numbers this small are exact in float64, in which the products are fast.
    planes = np.moveaxis(images, -1, -3).astype(np.float64, order="C")
    sums = (_overlaps(height, size) @ planes @ _overlaps(width, size).T).astype(np.int64)
    means = (sums + height * width // 2) // (height * width)
    return np.moveaxis(means, -3, -1).astype(np.uint8, order="C")


def _overlaps(old: int, size: int) -> NDArray[np.float64]:
    """In units of 1 / size of an old pixel, new pixel i covers i · old to (i + 1) · old."""
    new_low, old_low = np.arange(size)[:, None] * old, np.arange(old) * size
    shared = np.minimum(new_low + old, old_low + size) - np.maximum(new_low, old_low)
    return shared.clip(0).astype(np.float64)


def _resample(image: Pixels, taps: Integers, weights: Integers) -> Pixels:
    """Weighted means along the first two axes, rounded once, halves up."""
    sums: NDArray[np.integer] = image
    for _ in range(2):
        total = np.zeros((taps.shape[1], *sums.shape[1:]), np.int64)
        for tap, weight in zip(taps, weights, strict=True):
            total += weight[:, None, None] * sums[tap]
        sums = total.swapaxes(0, 1)
    divisor = int(weights[:, 0].sum()) ** 2
    return ((sums + divisor // 2) // divisor).astype(np.uint8)
