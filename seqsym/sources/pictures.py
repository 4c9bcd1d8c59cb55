"""Pictures as they lie in folders and archives: decoded to upright RGB, and resized.

Resizing is in whole numbers, so that no library's version can change a pixel.
"""

import io
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from seqsym.errors import SeqsymError
from seqsym.sources.source import Integers, Pixels

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 100_000_000
MAX_FILES = 100_000
# Named, so that no file reaches a decoder that starts another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")


def photo_files(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and content of each visible file in a folder or tar archive; b"" if unreadable."""
    return _in_folder(path) if path.is_dir() else _in_archive(path)


def decode(content: bytes) -> Pixels | None:
    """H × W × 3, or None for anything but a whole image within the limit."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                return None
            image = ImageOps.exif_transpose(image) or image
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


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


def _in_folder(folder: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    names = []
    for name in _names_in(folder, PurePosixPath(), ()):
        names.append(name)
        _check_count(len(names), folder)
    for name in names:
        try:
            small = (folder / name).stat().st_size <= MAX_FILE_BYTES
            content = (folder / name).read_bytes() if small else b""
        except OSError:
            content = b""
        yield name, content


def _in_archive(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Members are read into memory; none is ever written to disk."""
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive, start=1):
                _check_count(count, path)
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise SeqsymError(f"{path} has a member that points outside it: {name}.")
                if member.isfile() and not _hidden(name):
                    file = archive.extractfile(member) if member.size <= MAX_FILE_BYTES else None
                    yield name, file.read() if file else b""
    except (tarfile.TarError, EOFError, zlib.error, OSError):
        raise SeqsymError(
            f"{path} is not a whole tar archive. Give a folder of photos, or download it again."
        ) from None


def _check_count(count: int, path: Path) -> None:
    if count > MAX_FILES:
        raise SeqsymError(f"{path} has over {MAX_FILES:,} files, the limit. Give a part of it.")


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


def area(image: Pixels, size: int) -> Pixels:
    """An S × S × C image at `size`: each new pixel is the exact mean of the area that it covers."""
    old = len(image)
    # In units of 1 / size of an old pixel, new pixel i covers i · old to (i + 1) · old.
    low = np.arange(size) * old
    taps = low // size + np.arange(old // size + 2)[:, None]
    overlap = np.minimum((taps + 1) * size, low + old) - np.maximum(taps * size, low)
    return _resample(image, np.minimum(taps, old - 1), np.maximum(overlap, 0))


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
