"""Backgrounds are 32 × 32 cuts of photos, in a training and a test part that share no photo."""

import contextlib
import hashlib
import zipfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, file_hash
from seqsym.sources.download import Remote, downloadable, fetch
from seqsym.sources.local import existing, load_tensors, packaged_file
from seqsym.sources.pictures import MAX_FILES, area, decode, pictures_in, split_pictures
from seqsym.sources.source import (
    PARTS,
    SAMPLE,
    Part,
    Pixels,
    Skipped,
    SourceInfo,
    StandardSource,
    content_hash,
)
from seqsym.sources.splits import BESIDE, PLAIN_NAMES, SPLITS, TRAIN, HalfSplit, Mark, marks

SIZE = 32
THUMBNAIL = 128
ENOUGH = 1000
"""If there are fewer photos than this, crops of them are added to reach about this number."""

IMAGENETTE_MD5 = "e793b78cc4c9e9a4ccc0c1155377a412"
IMAGENETTE = Remote(
    "imagenette",
    "imagenette2-160.tgz",
    ("https://s3.amazonaws.com/fast-ai-imageclas/",),
    max_bytes=200_000_000,
    is_right=lambda path: file_hash(path, "md5") == IMAGENETTE_MD5,
)
SAMPLE_PHOTOS = (
    "train/astronaut.png",
    "train/coffee.png",
    "train/hubble_deep_field.jpg",
    "test/chelsea.png",
    "test/rocket.jpg",
)
SAMPLE_HASH = "53554d3d929b9942f810445737d38f055037786c1c141d5fb51110602d45dcba"
PHOTO_FILES: dict[Part, str] = {"train": "train_dat.pt", "test": "test_dat.pt"}
"""The paper's authors keep their backgrounds in files of these names."""
PHOTO_SHAPE = (3, 32, 32)

Marking = Callable[[Sequence[PurePosixPath]], list[Mark] | None]


@dataclass(frozen=True)
class Backgrounds:
    info: SourceInfo
    images: dict[Part, Pixels]
    """Each part's backgrounds are an array of N × 32 × 32 × 3, which is already shuffled."""


def load_backgrounds(location: str | Path | None, wanted: Collection[str] = ()) -> Backgrounds:
    """Load backgrounds from a path or the sample. With None, use the cache or a download.

    `wanted` holds the hashes that a stored run recorded, which gets the split that it had.
    """
    if location == SAMPLE:
        return _sample()
    if location is None:
        return _named("imagenette", _cached_imagenette(), published=True)
    path = existing(location, "a folder of photos")
    if ready := photo_tensors(path, MAX_FILES):
        shuffled = {part: np.stack(sorted(cuts, key=_key)) for part, cuts in ready.items()}
        return _named("custom-photos", shuffled, published=False)
    standard = path.is_file() and IMAGENETTE.is_right(path)
    name = "imagenette" if standard else "custom-photos"
    skipped = Skipped()
    found = _named(name, _cut(pictures_in(path, skipped), path, skipped), standard, skipped)
    skipped.report()
    for any_name in (True, False) if wanted and found.info.sha256 not in wanted else ():
        marking = partial(_stored_marks, any_name=any_name)
        images = _cut(pictures_in(path, Skipped()), None, Skipped(), marking)
        if (stored := _named(name, images, standard)).info.sha256 in wanted:
            notice("The photos are split as they were for this run, and not by their folders.")
            return stored
    return found


def _marks(names: Sequence[PurePosixPath]) -> list[Mark] | None:
    """Photos have no classes, so a lone folder such as train_station is only one more folder."""
    try:
        return marks(names)
    except HalfSplit:
        return None


def _stored_marks(names: Sequence[PurePosixPath], any_name: bool) -> list[Mark] | None:
    """Stored runs were split by folders only if every photo was in one that has a plain name.

    Some knew only train, val and test, in lower case.
    """
    known = PLAIN_NAMES if any_name else SPLITS
    splits = []
    for name in names:
        folders = (folder.lower() if any_name else folder for folder in name.parts[:-1])
        splits.append(next((PLAIN_NAMES[f] for f in folders if f in known), BESIDE))
    return list(map(Mark, splits)) if min(splits) == TRAIN else None


def _named(
    name: str, images: dict[Part, Pixels], published: bool, skipped: Skipped | None = None
) -> Backgrounds:
    sha256 = content_hash(images["train"], images["test"])
    counts = skipped.counts() if skipped else {}
    info = SourceInfo(name=name, sha256=sha256, published=published, skipped=counts)
    return Backgrounds(info, images)


@cache
def _sample() -> Backgrounds:
    names = map(PurePosixPath, SAMPLE_PHOTOS)
    files = [(name, packaged_file("skimage", f"data/{name.name}").read_bytes()) for name in names]
    photos = [(name, photo) for name, file in files if (photo := decode(file)) is not None]
    images = _cut(photos, None, Skipped())
    as_published = content_hash(images["train"], images["test"]) == SAMPLE_HASH
    return _named("sample-photos", images, as_published)


def _cached_imagenette() -> dict[Part, Pixels]:
    archive = fetch([IMAGENETTE]) / IMAGENETTE.file
    cuts = archive.with_name("backgrounds-v1.npz")
    with (
        contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
        np.load(cuts, allow_pickle=False) as saved,
    ):
        return {part: saved[part] for part in PARTS}
    images = _cut(pictures_in(archive, Skipped()), archive, Skipped())
    # If the cache is read-only, the photos are simply decoded again the next time.
    with contextlib.suppress(OSError), atomic_write(cuts) as file:
        np.savez(file, train=images["train"], test=images["test"])
    return images


def _cut(
    photos: Iterable[tuple[PurePosixPath, Pixels]],
    origin: Path | None,
    skipped: Skipped,
    marking: Marking = _marks,
) -> dict[Part, Pixels]:
    """Cut backgrounds from these photos, and divide them into the two parts.

    Their order depends only on their pixels, and never on file names or the order of a listing.
    """
    centres: dict[bytes, Pixels] = {}
    thumbnails: dict[bytes, Pixels] = {}
    named = []
    for name, photo in photos:
        square = _centre_square(photo)
        centre = area(square, SIZE)
        centres[key := _key(centre)] = centre
        named.append((name, key))
        if len(centres) < ENOUGH:
            thumbnails[key] = area(square, THUMBNAIL)
    parts, kept = split_pictures(named, marking([name for name, _ in named]), skipped, origin)
    if len(kept) < 2:
        raise SeqsymError(
            f"Backgrounds need two different photos at least, one to train on and one to test on, "
            f"but {origin} has {len(kept)} that can be read."
        )

    crops_each = (ENOUGH - 1) // len(kept) if len(centres) < ENOUGH else 0
    images = {}
    for part, keys in parts.items():
        cuts = [centres[key] for key in keys]
        cuts += [_crop(thumbnails[key], key, n) for key in keys for n in range(crops_each)]
        images[part] = np.stack(sorted(cuts, key=_key))
    return images


def _key(image: Pixels) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()


def _centre_square(photo: Pixels) -> Pixels:
    height, width = photo.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return photo[top : top + side, left : left + side]


def _crop(thumbnail: Pixels, key: bytes, number: int) -> Pixels:
    """Return the `number`-th crop of a photo, whose size and place come from the photo's hash."""
    draw = hashlib.sha256(key + number.to_bytes(4, "big")).digest()
    side = SIZE + draw[0] % (2 * SIZE)
    top, left = (byte % (THUMBNAIL - side + 1) for byte in draw[1:3])
    return area(thumbnail[top : top + side, left : left + side], SIZE)


def photo_tensors(path: Path, most: int) -> dict[Part, Pixels] | None:
    """Read the authors' tensors of backgrounds, and return the first `most` of each part.

    `path` may be either of the two files, or their folder. For any other path, return None.
    """
    folder = path.parent if path.name in PHOTO_FILES.values() else path
    files = {part: folder / name for part, name in PHOTO_FILES.items()}
    if not any(file.is_file() for file in files.values()):
        return None
    return {part: _photos(file, most) for part, file in files.items()}


def _photos(path: Path, most: int) -> Pixels:
    if not path.is_file():
        raise SeqsymError(
            f"There is no {path}. Backgrounds need {' and '.join(PHOTO_FILES.values())}."
        )
    items = load_tensors(path)
    if not (isinstance(items, list | tuple) or (torch.is_tensor(items) and items.ndim)):
        raise SeqsymError(f"{path} is damaged, or is not a tensor or a list of them.")
    photos = np.empty((min(len(items), most), *PHOTO_SHAPE[1:], 3), np.uint8)
    for row, item in enumerate(items[:most]):
        usable = torch.is_tensor(item) and item.shape == PHOTO_SHAPE and item.is_floating_point()
        levels = (255 * item.detach().double()).round() if usable else None
        if levels is None or not 0 <= levels.min() <= levels.max() <= 255:
            raise SeqsymError(f"Item {row} of {path} is not 3 × 32 × 32 floats from 0 to 1.")
        photos[row] = levels.permute(1, 2, 0).numpy()
    if not len(photos):
        raise SeqsymError(f"{path} holds no photo.")
    return photos


SOURCES = (
    downloadable(
        [IMAGENETTE],
        load_backgrounds,
        "Imagenette, fast.ai's subset of ImageNet; ImageNet's terms of use apply.",
    ),
    StandardSource(
        "sample-photos", "Five free photos, as scikit-image ships and credits them.", SAMPLE_HASH
    ),
)
