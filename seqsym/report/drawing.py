"""What all figures share: their style, film strips with labels, and saving."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from seqsym.generators.preview import GAP, contact_sheet

DPI = 200
FONT = 8
CELL_INCHES = 0.36

Strips = Sequence[tuple[str, Tensor]]
"""Labelled rows of T × C × H × W frames. Shorter rows end where the longest does."""


def film_figure(
    groups: Sequence[Strips], columns: Sequence[str], xlabel: str, title: str
) -> Figure:
    """Groups of film strips, one above the other, with a label under each column."""
    heights = [len(group) for group in groups]
    label_inches = 0.07 * max(len(label) for group in groups for label, _ in group)
    size = (
        max(3.5, CELL_INCHES * len(columns) + label_inches + 0.2),
        CELL_INCHES * sum(heights) + 0.08 * len(groups) + 0.7,
    )
    figure = Figure(figsize=size, layout="compressed")
    panels = figure.subplots(len(groups), 1, height_ratios=heights, squeeze=False)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        _, channels, height, width = group[0][1].shape
        frames = np.full((len(group), len(columns), height, width, channels), 255, np.uint8)
        for row, (_, strip) in enumerate(group):
            frames[row, len(columns) - len(strip) :] = as_levels(strip).movedim(1, -1).numpy()
        axes.imshow(contact_sheet(frames), interpolation="nearest")
        axes.set_yticks(_centres(len(group), height), [plain(label) for label, _ in group])
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=FONT)
        axes.spines[:].set_visible(False)
    panels[-1].set_xticks(_centres(len(columns), width), columns)
    panels[-1].set_xlabel(xlabel, fontsize=FONT)
    panels[0].set_title(plain(title), fontsize=FONT + 1)
    return figure


def as_levels(frames: Tensor) -> Tensor:
    """Frames as uint8, if they are not yet."""
    if frames.is_floating_point():
        frames = frames.nan_to_num().clamp(0, 1).mul(255).round().byte()
    return frames.cpu()


def plain(words: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return words.replace("$", r"\$")


def _centres(count: int, size: int) -> list[float]:
    return [(size + GAP) * place + (size - 1) / 2 for place in range(count)]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()
