"""A preview shows some sequences as film strips or as an animation."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image
from torch import Tensor

from seqsym.errors import SeqsymError
from seqsym.files import atomic_write
from seqsym.generators.sequences import Sequences
from seqsym.sources.source import Pixels

GAP = 1
STRIP_FRAMES = 40
FRAME_MILLISECONDS = 250


def as_levels(frames: Tensor) -> Tensor:
    """Return frames as uint8 on the CPU. Floats are taken to run from 0 to 1."""
    if frames.is_floating_point():
        frames = frames.nan_to_num().clamp(0, 1).mul(255).round().byte()
    return frames.cpu()


def contact_sheet(frames: Pixels) -> Pixels:
    """Lay out rows × columns × H × W × C frames as one RGB picture, parted by white lines."""
    rgb = np.broadcast_to(frames, (*frames.shape[:-1], 3))
    spaced = np.pad(rgb, [(0, 0), (0, 0), (0, GAP), (0, GAP), (0, 0)], constant_values=255)
    rows, columns, height, width, _ = spaced.shape
    return spaced.swapaxes(1, 2).reshape(rows * height, columns * width, 3)[:-GAP, :-GAP]


def save_preview(sequences: Sequences, path: Path, count: int = 8) -> None:
    """Save the first `count` sequences, as the rows of a .png or side by side in a .gif."""
    kind = path.suffix.lower()
    if kind not in (".png", ".gif"):
        raise SeqsymError(f"A preview's name must end in .png or .gif, and {path} does not.")
    frames = sequences.batch(range(min(count, len(sequences)))).frames.numpy()
    with atomic_write(path) as file:
        if kind == ".png":
            Image.fromarray(contact_sheet(_enlarged(frames[:, :STRIP_FRAMES]))).save(file, "PNG")
        else:
            animation(frames[None], file)


def animation(frames: Pixels, file: IO[bytes]) -> None:
    """Write rows × columns × T × H × W × C frames to `file`, as a GIF of T pictures."""
    first, *rest = (Image.fromarray(contact_sheet(t)) for t in np.moveaxis(_enlarged(frames), 2, 0))
    first.save(file, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)


def _enlarged(frames: Pixels) -> Pixels:
    zoom = max(1, 96 // frames.shape[-2])
    return frames.repeat(zoom, axis=-3).repeat(zoom, axis=-2)
