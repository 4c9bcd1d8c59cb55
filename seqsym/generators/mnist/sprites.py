"""A user's pictures can move in place of digits. Their subfolders are their classes."""

import hashlib
from pathlib import Path

import numpy as np

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.sources.pictures import (
    NEARLY_BLACK,
    area_on_square,
    class_of,
    filed_under,
    pictures_in,
    split_pictures,
)
from seqsym.sources.source import PARTS, Part, Pixels

SIDE = 28
MAX_CLASSES = 256


def read_sprites(path: Path) -> list[Pixels] | None:
    """Read the training pictures and their labels, and then the test ones, in MNIST's form.

    The pictures are N × 28 × 28 if all are grey, and else N × 28 × 28 × 3. The result is None if
    the path holds no picture.
    """
    sprites: dict[bytes, Pixels] = {}
    classes: dict[bytes, str] = {}
    filed: dict[bytes, set[Part | None]] = {}
    invisible = []
    for name, picture in pictures_in(path, on_black=True):
        sprite = area_on_square(picture, SIDE)
        if sprite.max() < NEARLY_BLACK:
            invisible.append(name)
        sprites[key := hashlib.sha256(sprite.tobytes()).digest()] = sprite
        classes[key] = min(classes.get(key, class_of(name)), class_of(name))
        filed.setdefault(key, set()).add(filed_under(name))
    if not sprites:
        return None
    if invisible:
        notice(
            f"Warning: {len(invisible):,} picture(s) in {path}, such as {min(invisible)}, are "
            f"black or nearly so at {SIDE} × {SIDE} pixels, and cannot be seen on the black "
            "ground. What is transparent becomes black too. Draw them in a light colour, and crop "
            "them closely."
        )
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
        notice(f"The pictures have {len(names)} classes, which --digits knows by number: {listed}.")

    grey = all((sprite == sprite[..., :1]).all() for sprite in sprites.values())
    arrays = []
    for part in PARTS:
        images = np.stack([sprites[key] for key in parts[part]])
        arrays += [images[..., 0] if grey else images]
        arrays += [np.array([labels[classes[key]] for key in parts[part]], np.uint8)]
    return arrays
