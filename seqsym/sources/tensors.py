"""Files that others saved with torch. Only tensors are loaded, so nothing in them is run."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqsym.errors import SeqsymError
from seqsym.sources.source import Part, Pixels

PHOTO_FILES: dict[Part, str] = {"train": "train_dat.pt", "test": "test_dat.pt"}
"""As the paper's authors keep their backgrounds."""
PHOTO_SHAPE = (3, 32, 32)


def load_tensors(path: Path) -> Any:
    """None if the file is damaged, or holds other objects. It is mapped, not read, if it can be."""
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        return None


def photo_tensors(path: Path, most: int) -> dict[Part, Pixels] | None:
    """The first `most` of each part, if `path` is one of the two files or the folder with them."""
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
