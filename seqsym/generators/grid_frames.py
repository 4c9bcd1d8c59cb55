"""Looking up a grid's pictures: in a GPU's memory if they fit there, else in the mapped cache."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqsym.generators.draws import Integers
from seqsym.generators.sequences import Device
from seqsym.sources.grid import Grid

GPU_SHARE = 0.25
"""Of a GPU's free memory, the most that one class may take. The rest is for the model."""


def look_up(grid: Grid, rows: Integers, device: Device) -> Tensor:
    """The pictures in these rows of the source, as uint8 … × H × W × C."""
    device = torch.device(device)
    classes, places = grid.classes[rows.ravel()], grid.places[rows.ravel()]
    frames = torch.empty((rows.size, *grid.frame_shape), dtype=torch.uint8, device=device)
    for label in np.unique(classes).tolist():
        pictures = _pictures(grid.file(label), device).view(-1, *grid.frame_shape)
        chosen = np.flatnonzero(classes == label)
        found = pictures.index_select(0, torch.as_tensor(places[chosen], device=pictures.device))
        if len(chosen) == rows.size:
            frames = found.to(device)
        else:
            frames.index_copy_(0, torch.as_tensor(chosen, device=device), found.to(device))
    return frames.unflatten(0, rows.shape)


@cache
def _pictures(path: Path, device: torch.device) -> Tensor:
    """Kept here, so that all splits share one copy and a pickled generator carries none."""
    mapped = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)
    fits = device.type == "cuda" and len(mapped) <= GPU_SHARE * torch.cuda.mem_get_info(device)[0]
    return mapped.to(device) if fits else mapped
