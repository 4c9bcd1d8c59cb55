"""Pictures are found in folders and archives, decoded to upright RGB, and resized.

Resizing is done in whole numbers, so that no library's version can change a pixel.
"""

import io
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from seqsym.sources.local import is_gzipped, raise_if_system_error, unpacked, unusable
from seqsym.sources.source import Integers, Part, Pixels, Skipped
from seqsym.sources.splits import BESIDE, LIES_BESIDE, TRAIN, Mark, class_of

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 100_000_000
MAX_FILES = 100_000
# Pillow may try only these formats, because some of its other decoders start another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
TEST_EVERY = 5
NEARLY_BLACK = 32
"""A picture can hardly be seen if its brightest level, out of 255, is below this one."""
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""Each of EXIF's orientations is set upright by one of these turns."""
_BITS = {255: 8, 4095: 12, 65_535: 16}
"""Cameras store grey in these numbers of bits, which are listed by the value that is white."""

Files = Iterator[tuple[PurePosixPath, bytes]]
"""A file comes as its name and its content. The content is empty if the file cannot be read."""


def pictures_in(
    path: Path, skipped: Skipped, on_black: bool = False
) -> Iterator[tuple[PurePosixPath, Pixels]]:
    """Yield each picture in a folder or an archive with its name, and skip the other files."""
    found = 0
    with progress("Reading pictures", None) as bar:
        for name, content in _in_folder(path) if path.is_dir() else _in_archive(path):
            if (picture := decode(content, on_black)) is None:
                skipped.add("unreadable file(s)", name)
            else:
                yield name, picture
                bar.advance(note=f"{(found := found + 1):,}")


def decode(content: bytes, on_black: bool = False) -> Pixels | None:
    """Decode a picture to H × W × 3 bytes, or give None if it is damaged or too large.

    Transparency is ignored, unless `on_black` asks for what is transparent to be black.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            values = upright_values(Image.open(io.BytesIO(content), formats=FORMATS), on_black)
    except Exception as error:  # A decoder can raise anything at a bad file.
        raise_if_system_error(error, "a picture")
        return None
    if values.dtype == np.uint8:
        return values
    return as_bytes(values, usual_white(float(values.max()), values.dtype)).repeat(3, -1)


def upright_values(image: Image.Image, on_black: bool) -> NDArray[Any]:
    """Decode the current page of a picture, and turn it as its EXIF tag says.

    The result is H × W × 3 bytes. Grey of more than 8 bits, which Pillow would clip, is instead
    H × W × 1 in its own type, so that the caller can choose which value is white.
    """
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels, the limit")
    image.load()
    if (turn := _upright(image)) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        grey = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)[..., None]
        return grey * (grey != image.info.get("transparency", 0)) if on_black else grey
    if on_black and image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _upright(image: Image.Image) -> Image.Transpose | None:
    """Pillow's own `exif_transpose` is not used, as it rewrites all tags and fails on odd ones."""
    with suppress(Exception):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def usual_white(highest: float, dtype: np.dtype[Any]) -> float:
    """Choose white for deep grey pictures: it is the top of the least usual range that fits."""
    if dtype.kind == "f" or highest > max(_BITS):
        return 1 if highest <= 1.5 else max(highest, 255)
    return next(white for white in _BITS if highest <= white)


def as_bytes(values: NDArray[Any], white: float) -> Pixels:
    """Scale values so that `white` becomes 255. A camera's levels just lose their low bits."""
    if values.dtype.kind != "f" and white in _BITS:
        return (values >> (_BITS[int(white)] - 8)).clip(0, 255).astype(np.uint8)
    return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)


def split_pictures(
    pictures: Sequence[tuple[PurePosixPath, bytes]],
    marks: Sequence[Mark] | None,
    skipped: Skipped,
    origin: Path | None,
    by_class: bool = False,
) -> tuple[dict[Part, list[bytes]], dict[bytes, str]]:
    """Part pictures, each given by its name and its hash, into those for training and testing.

    With no `marks` from the user's folders, every fifth picture is for testing. The second result
    has each picture's class. A notice gives the counts, unless `origin` is None.
    """
    classes: dict[bytes, str] = {}
    trained = set()
    for (name, key), mark in zip(pictures, marks or [Mark(TRAIN)] * len(pictures), strict=True):
        if mark.split == BESIDE:
            skipped.add(f"picture(s) {LIES_BESIDE}", name)
            continue
        kind = class_of(name, mark) if by_class else ""
        classes[key] = min(classes.get(key, kind), kind)
        if mark.split == TRAIN:
            trained.add(key)
    keys, how = sorted(classes), "by their train and val or test folders"
    if not (test := classes.keys() - trained):
        alike: dict[str, list[bytes]] = {}
        for key in keys:
            alike.setdefault(classes[key], []).append(key)
        several = [some for some in alike.values() if len(some) > 1] or [keys]
        test, how = {key for some in several for key in some[::TEST_EVERY]}, "every fifth"
    if origin:
        notice(
            f"Found {len(keys):,} different pictures in {origin}: {len(keys) - len(test):,} to "
            f"train on, and {len(test):,} to test on ({how})."
        )
    return {"train": [key for key in keys if key not in test], "test": sorted(test)}, classes


def _hidden(name: PurePosixPath) -> bool:
    return any(part.startswith((".", *_SYSTEM_FOLDERS)) for part in name.parts)


def _names_in(root: Path, below: PurePosixPath, above: tuple[Path, ...]) -> Iterator[PurePosixPath]:
    """Links are followed, since subsets of ImageNet are often made of them, but never in a loop."""
    if (real := (root / below).resolve()) in above:
        return
    for path in real.iterdir():
        if _hidden(name := below / path.name):
            continue
        if path.is_dir():
            yield from _names_in(root, name, (*above, real))
        elif path.is_file() or not path.exists():  # A broken link counts as an unreadable file.
            yield name


def names_in(folder: Path, most: int) -> list[PurePosixPath]:
    """List the visible files in and below a folder, and refuse more than `most` of them."""
    names = list(islice(_names_in(folder, PurePosixPath(), ()), most + 1))
    _check_count(len(names), folder, most)
    return names


def _in_folder(folder: Path) -> Files:
    names = names_in(folder, MAX_FILES)
    tars = {name: partial((folder / name).open, "rb") for name in names if name.suffix == ".tar"}
    if 2 * len(tars) > len(names):  # The folder is one of archives, and its other files are strays.
        yield from _in_tars(tars, folder)
        return
    for name in names:
        try:
            small = (folder / name).stat().st_size <= MAX_FILE_BYTES
            content = (folder / name).read_bytes() if small else b""
        except FileNotFoundError:  # A broken link.
            content = b""
        yield name, content


def _in_archive(path: Path) -> Files:
    """The archive's members are read into memory, and none is ever written to disk."""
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
    """ImageNet comes as one tar for each class. The tars share the limit on files equally."""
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
    except RuntimeError as error:  # The archive has a password, or a compression that Python lacks.
        raise SeqsymError(f"Cannot unpack {path}: {error}. Give its unpacked folder.") from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, OSError) as error:
        raise_if_system_error(error, path)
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
    """Shrink N × S × S images to `size` pixels a side, with pixel centres aligned and no blur."""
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
    """Resize … × H × W × C images to a square. A new pixel is the exact mean of its area."""
    *_, height, width, _ = images.shape
    return images if height == width == size else _means(images, size, height, width)


def area_on_square(images: Pixels, size: int) -> Pixels:
    """Resize like `area`, but keep the images' shape by centring them on a black square.

    The square is never built, since that of a long, thin picture would not fit in memory.
    """
    side = max(images.shape[-3:-1])
    return _means(images, size, side, side)


def _means(images: Pixels, size: int, height: int, width: int) -> Pixels:
    """Resize a black ground of `height` × `width` pixels that has the images in its middle."""
    # Whole numbers this small are exact in float64, in which the products are fast.
    planes = np.moveaxis(images, -1, -3).astype(np.float64, order="C")
    rows, columns = planes.shape[-2:]
    sums = _overlaps(rows, height, size) @ planes @ _overlaps(columns, width, size).T
    means = (sums.astype(np.int64) + height * width // 2) // (height * width)
    return np.moveaxis(means, -3, -1).astype(np.uint8, order="C")


def _overlaps(old: int, ground: int, size: int) -> NDArray[np.float64]:
    """Tell how much each new pixel covers of each of the `old` pixels in the middle of `ground`.

    In units of 1 / size of an old pixel, new pixel i reaches from i · ground to (i + 1) · ground.
    """
    new_low = np.arange(size)[:, None] * ground
    old_low = (np.arange(old) + (ground - old) // 2) * size
    shared = np.minimum(new_low + ground, old_low + size) - np.maximum(new_low, old_low)
    return shared.clip(0).astype(np.float64)


def _resample(image: Pixels, taps: Integers, weights: Integers) -> Pixels:
    """Take weighted means along the first two axes. They are rounded once, with halves going up."""
    sums: NDArray[np.integer] = image
    for _ in range(2):
        total = np.zeros((taps.shape[1], *sums.shape[1:]), np.int64)
        for tap, weight in zip(taps, weights, strict=True):
            total += weight[:, None, None] * sums[tap]
        sums = total.swapaxes(0, 1)
    divisor = int(weights[:, 0].sum()) ** 2
    return ((sums + divisor // 2) // divisor).astype(np.uint8)
