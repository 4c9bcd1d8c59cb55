"""Opening a run from its folder."""

from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.registry import find_method
from seqsym.bench.checkpoint import load_weights
from seqsym.bench.config import Config


def load(run: str | Path, device: torch.device | str = "cpu") -> nn.Module:
    """The trained model in a run's folder, in evaluation mode."""
    folder = Path(run).expanduser()
    config = Config.read(folder)
    with torch.random.fork_rng([]):
        model = find_method(config.method).build(config.task, config.options)
    load_weights(model, folder)
    return model.to(device).eval()
