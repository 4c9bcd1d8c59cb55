"""A folder of the user's pictures as the objects that move. Its subfolders are their classes."""

import hashlib
from pathlib import Path

import numpy as np

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.sources.pictures import area, class_of, filed_under, pictures_in, split_pictures
from seqsym.sources.source import PARTS, Part, Pixels

SIDE = 28
MAX_CLASSES = 256


def read_sprites(path: Path) -> list[Pixels] | None:
    """Training pictures and labels, then test ones, as MNIST has them. None if there is no picture.

    They are N × 28 × 28 if all are grey, and else N × 28 × 28 × 3.
    """
    sprites: dict[bytes, Pixels] = {}
    classes: dict[bytes, str] = {}
    filed: dict[bytes, set[Part | None]] = {}
    for name, picture in pictures_in(path, on_black=True):
        sprite = area(_squared(picture), SIDE)
        sprites[key := hashlib.sha256(sprite.tobytes()).digest()] = sprite
        classes[key] = min(classes.get(key, class_of(name)), class_of(name))
        filed.setdefault(key, set()).add(filed_under(name))
    if not sprites:
        return None
    names = sorted(set(classes.values()))
    if len(sprites) < 2 or len(names) > MAX_CLASSES:
        raise SeqsymError(
            f"{path} has {len(sprites):,} different picture(s) in {len(names):,} subfolder(s). "
            f"Give two or more, one to train on and one to test on, in up to {MAX_CLASSES} classes."
        )
    numbered = all(name in map(str, range(MAX_CLASSES)) for name in names)
    labels = {name: int(name) if numbered else number for number, name in enumerate(names)}
    parts = split_pictures(filed, path, classes)
    if len(names) > 1:
        listed = ", ".join(
            f"{label} is {name or 'the top folder'}" for name, label in labels.items()
        )
        notice(f"{len(names)} classes, for --digits: {listed}.")

    grey = all((sprite == sprite[..., :1]).all() for sprite in sprites.values())
    arrays = []
    for part in PARTS:
        images = np.stack([sprites[key] for key in parts[part]])
        arrays += [images[..., 0] if grey else images]
        arrays += [np.array([labels[classes[key]] for key in parts[part]], np.uint8)]
    return arrays


def _squared(picture: Pixels) -> Pixels:
    """In the middle of a black square, so that it keeps its shape."""
    lacking = [max(picture.shape[:2]) - side for side in picture.shape[:2]]
    return np.pad(picture, [*((n // 2, n - n // 2) for n in lacking), (0, 0)])
