"""A user's pictures can move in place of digits. Their subfolders are their classes."""

import hashlib
from pathlib import Path

import numpy as np

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.sources.pictures import NEARLY_BLACK, area_on_square, pictures_in, split_pictures
from seqsym.sources.source import PARTS, Pixels, Skipped
from seqsym.sources.splits import marks

SIDE = 28
MAX_CLASSES = 256


def read_sprites(path: Path, skipped: Skipped) -> list[Pixels] | None:
    """Read the training pictures and their labels, and then the test ones, in MNIST's form.

    The pictures are N × 28 × 28 if all are grey, and else N × 28 × 28 × 3. The result is None if
    the path holds no picture.
    """
    sprites: dict[bytes, Pixels] = {}
    named, invisible = [], []
    for name, picture in pictures_in(path, skipped, on_black=True):
        sprite = area_on_square(picture, SIDE)
        if sprite.max() < NEARLY_BLACK:
            invisible.append(name)
        else:
            sprites[key := hashlib.sha256(sprite.tobytes()).digest()] = sprite
            named.append((name, key))
    if len(invisible) > len(named):
        raise SeqsymError(
            f"Most pictures in {path}, such as {min(invisible)}, are black or nearly so at "
            f"{SIDE} × {SIDE} pixels, and cannot be seen on the black ground. What is transparent "
            "becomes black too. Draw them in a light colour, and crop them closely."
        )
    if not sprites:
        return None
    skipped.add("picture(s) that are too dark to be seen on black", *sorted(invisible))
    filed = marks([name for name, _ in named])
    parts, classes = split_pictures(named, filed, skipped, path, by_class=True)
    skipped.report()
    names = sorted(set(classes.values()))
    if len(classes) < 2 or len(names) > MAX_CLASSES:
        raise SeqsymError(
            f"{path} has {len(classes):,} different picture(s) in {len(names):,} subfolder(s). "
            f"Give two or more, one to train on and one to test on, in up to {MAX_CLASSES} classes."
        )
    numbered = all(name in map(str, range(MAX_CLASSES)) for name in names)
    labels = {name: int(name) if numbered else number for number, name in enumerate(names)}
    if len(names) > 1:
        listed = ", ".join(
            f"{label} is {name or 'the top folder'}" for name, label in labels.items()
        )
        notice(f"The pictures have {len(names)} classes, which --digits knows by number: {listed}.")

    grey = all((sprites[key] == sprites[key][..., :1]).all() for key in classes)
    arrays = []
    for part in PARTS:
        images = np.stack([sprites[key] for key in parts[part]])
        arrays += [images[..., 0] if grey else images]
        arrays += [np.array([labels[classes[key]] for key in parts[part]], np.uint8)]
    return arrays
