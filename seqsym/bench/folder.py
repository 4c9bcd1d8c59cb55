"""Opening a run from its folder."""

from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.registry import MethodSpec, find_method, recall_method
from seqsym.bench.checkpoint import load_weights
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.run import Run
from seqsym.errors import SeqsymError
from seqsym.generators.data import Locations
from seqsym.scores.subject import seeded


def load(
    run: str | Path, device: torch.device | str = "cpu", method: str | type | None = None
) -> nn.Module:
    """The trained model in a run's folder, in evaluation mode.

    A method of your own is loaded from the file that it was trained from. If that has moved or
    changed, give the class, or FILE.py:Class, as `method`.
    """
    folder = Path(run).expanduser()
    config = _config(folder)
    with seeded(0):
        model = _method(config, method).build(config.task, config.options)
    load_weights(model, folder)
    return model.to(device).eval()


def open_run(
    folder: Path, paths: Paths, method: str | None = None, config: Config | None = None
) -> Run:
    """A run with its method and its data, which are where they were unless `paths` says not."""
    config = config or _config(folder)
    spec = _method(config, method)
    paths = config.paths.model_copy(update=paths.model_dump(exclude_none=True))
    locations = Locations(paths.source, paths.backgrounds)
    data = RunData(config.data.parsed_recipe(), locations, Path(paths.data) if paths.data else None)
    ours, theirs = data.task, config.task
    if (ours.size, ours.channels) != (theirs.size, theirs.channels):
        raise SeqsymError(
            f"The model takes frames of {theirs.size}×{theirs.size}×{theirs.channels}, "
            f"and {config.dataset} has {ours.size}×{ours.size}×{ours.channels}."
        )
    # An imported model was trained on none of our data, so any source may score it.
    same = data.config.core().identity() == config.data.core().identity()
    if config.origin != "imported" and not same:
        names = " and ".join(source.name for source in config.data.sources.values())
        raise SeqsymError(
            f"That is not the data of {folder}, which was made from {names}. "
            "Say where that is with --source, --backgrounds or --data."
        )
    return Run(config.model_copy(update={"data": data.config, "paths": paths}), spec, data, folder)


def _config(folder: Path) -> Config:
    if not (folder / Config.FILE).exists() and (folder / Result.FILE).exists():
        raise SeqsymError(
            f"{folder} has a result but no {Config.FILE}, as when seqsym.evaluate scores a model "
            "that was trained elsewhere. There is no model to load."
        )
    return Config.read(folder)


def _method(config: Config, given: str | type | None) -> MethodSpec:
    return recall_method(config.method, config.code) if given is None else find_method(given)
