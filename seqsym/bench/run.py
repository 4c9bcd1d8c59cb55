"""A run: its config, its method, its data and its folder; and how a stored one is opened."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from seqsym.baselines.method import count_parameters
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.registry import MethodSpec, find_method, recall_method
from seqsym.bench.checkpoint import WEIGHTS, checkpoints, load_model
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData
from seqsym.bench.log import LOG, TENSORBOARD
from seqsym.bench.readout import READOUT, load_readout
from seqsym.bench.result import PAIR_ERRORS, Cost, Result
from seqsym.bench.scoring import for_scoring, own_scores
from seqsym.bench.standard import data_departures, training_departures
from seqsym.errors import SeqsymError
from seqsym.files import file_hash, json_hash
from seqsym.generators.catalog import DATASETS
from seqsym.generators.data import Locations
from seqsym.scores.errors import FAR
from seqsym.scores.model import ScoredModel
from seqsym.settings import Values

FIGURES = "figures"
OTHER_DATA = "other-data"
MISREAD = (
    " If these are the same pictures, they were misread, with invisible ones left in or their "
    "train and test folders ignored, and the model must be trained again to be scored."
)


class Named(NamedTuple):
    """The code that a user names for a stored run, in the place of the code that it records."""

    method: str | type | None = None
    network: str | type | None = None
    family: str | None = None
    scores: Sequence[str] | None = None


@dataclass(frozen=True)
class Run:
    """One method on one dataset, with one seed. execute.py takes it through to its result."""

    config: Config
    method: MethodSpec
    data: RunData
    folder: Path

    def __reduce__(self) -> tuple[Callable[..., "Run"], tuple[Any, ...]]:
        """Another process is sent the config, and finds the method and the data for itself."""
        return open_run, (self.folder.resolve(), Paths(), Named(), self.config)

    @property
    def title(self) -> str:
        return self.config.title

    @property
    def kind(self) -> tuple[object, ...]:
        """Runs whose models are built alike have the same kind."""
        return self.method, self.config.task, json_hash(self.config.options)

    @property
    def finished(self) -> bool:
        return (self.folder / Result.FILE).exists()

    def departures(self) -> list[str]:
        """List the reasons why the run will not be standard."""
        about_data = data_departures(self.config, self.data)
        sequences = self.config.training.sequences
        return about_data + training_departures(self.config, self.data, sequences)

    def untrained(self, device: torch.device) -> ScoredModel:
        return self._for_scoring(self.method.build(self.config.task, self.config.options), device)

    def trained(self, device: torch.device) -> ScoredModel:
        model = self._for_scoring(_trained(self.folder, self.config, self.method), device)
        return _with_readout(model, self.folder, self.config)

    def _for_scoring(self, model: nn.Module, device: torch.device) -> ScoredModel:
        config = self.config
        scored = for_scoring(model, config.method, config.task, device, config.training.batch_size)
        one_step = config.dev and config.training.select != FAR.key
        actions = self.data.actions if scored.can("act") else None
        return replace(scored, horizon=1 if one_step else None, actions=actions)

    def cost(self, model: nn.Module) -> Cost:
        """Return as much of the run's cost as its config and its weights tell."""
        training, weights = self.config.training, self.folder / WEIGHTS
        steps = training.steps if has_something_to_train(model) else 0
        return Cost(
            steps=steps,
            training_sequences=steps * training.batch_size,
            parameters=count_parameters(model),
            weights_sha256=file_hash(weights) if weights.exists() else None,
        )

    def clear(self) -> None:
        """Delete all that the run has done. The caller holds the folder's lock."""
        for name in (Result.FILE, WEIGHTS, READOUT, LOG, PAIR_ERRORS):
            (self.folder / name).unlink(missing_ok=True)
        for path in checkpoints(self.folder):
            path.unlink()
        for name in (FIGURES, TENSORBOARD, OTHER_DATA):
            shutil.rmtree(self.folder / name, ignore_errors=True)


def has_something_to_train(model: nn.Module) -> bool:
    """Whether any parameter is not frozen. A model that has none is scored as it was built."""
    return any(parameter.requires_grad for parameter in model.parameters())


def load(
    run: str | Path,
    device: torch.device | str = "cpu",
    method: str | type | None = None,
    network: str | type | None = None,
) -> nn.Module:
    """Load the trained model in a run's folder, in evaluation mode.

    A method or network of your own is loaded with the code that it was trained with, even after
    you edit your file. Code that came with a run from elsewhere runs only if you name it.

    Args:
        run: The run's folder.
        device: Where to put the model.
        method: A class, or FILE.py:Class, in the place of the one that the run records.
        network: The same, for a network of your own.
    """
    folder = Path(run).expanduser()
    config = _config(folder)
    return moved(_trained(folder, config, _method(folder, config, Named(method, network))), device)


def moved(model: nn.Module, device: torch.device | str) -> nn.Module:
    """Put a model on a device that the user has named in Python."""
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].removesuffix(".")
        raise SeqsymError(
            f"Cannot use the device '{device}' ({cause}). Use 'cpu', or else 'cuda', 'cuda:N' or "
            "'mps' where there is such a GPU."
        ) from None
    return model.to(device)


def load_for_scoring(folder: Path, named: Named, device: torch.device) -> ScoredModel:
    """Load a run's model, with its readout if it has one. The run's data need not be at hand."""
    config, model = _config(folder), load(folder, device, named.method, named.network)
    return _with_readout(for_scoring(model, config.method, config.task, device), folder, config)


def _with_readout(model: ScoredModel, folder: Path, config: Config) -> ScoredModel:
    if model.needs_readout and (folder / READOUT).exists():
        model.readout = load_readout(folder / READOUT, config.task, model.device)
    return model


def _trained(folder: Path, config: Config, method: MethodSpec) -> nn.Module:
    weights, done = folder / WEIGHTS, (folder / Result.FILE).exists()
    if done and weights.exists() and Result.read(folder).weights_sha256 != file_hash(weights):
        raise SeqsymError(
            f"{weights} is not the file that {Result.FILE} records. "
            "Put the right one back, or train the run again into another --out."
        )
    return load_model(method, config.task, config.options, weights, config.seed)


def open_run(folder: Path, paths: Paths, named: Named, config: Config | None = None) -> Run:
    """Open a stored run. Its data is looked for where it was, unless `paths` says otherwise."""
    config = config or _config(folder)
    spec = _method(folder, config, named)
    family = DATASETS.find(named.family) if named.family else None
    if config.family and not family:
        family = DATASETS.recall(config.data.recipe["family"], config.family, folder)
    paths = config.paths.model_copy(update=paths.model_dump(exclude_none=True))
    hashes = frozenset(source.sha256 for source in config.data.sources.values())
    locations = Locations(paths.source, paths.backgrounds, wanted=hashes)
    shards = Path(paths.data) if paths.data else None
    data = RunData(config.data.parsed_recipe(family), locations, shards)
    check_frames(config, data)
    changes: Values = {"data": data.config, "paths": paths}
    # An imported model was trained on none of our data, so any source may score it.
    same = data.config.core().identity() == config.data.core().identity()
    if config.origin != "imported" and not same:
        names = " and ".join(source.name for source in config.data.sources.values())
        raise SeqsymError(
            f"That is not the data of {folder}, which was made from {names or 'other code'}. "
            "Say where that is with --source, --backgrounds or --data."
            + (MISREAD if "custom-pictures" in names else "")
        )
    if named.scores is not None:
        changes["scores"] = own_scores(named.scores)
    return Run(config.model_copy(update=changes), spec, data, folder)


def check_frames(config: Config, data: RunData) -> None:
    """Refuse data that is missing, or whose frames the run's model cannot take."""
    data.require_sources()
    ours, theirs = data.task, config.task
    recorded = data.actions and data.actions.sha256
    if (
        theirs.actions
        and "actions" in config.declares
        and (ours.actions, recorded) != (theirs.actions, config.actions_sha256)
    ):
        raise SeqsymError(
            f"The model was given other actions than this data has. It takes {theirs.actions} "
            f"numbers for each, and the data has {ours.actions}. Score it on its own actions."
        )
    if (ours.size, ours.channels, ours.context) != (theirs.size, theirs.channels, theirs.context):
        raise SeqsymError(
            f"The model takes {theirs.context} frames of "
            f"{theirs.size}×{theirs.size}×{theirs.channels}, "
            f"and {config.dataset} has {ours.context} of {ours.size}×{ours.size}×{ours.channels}."
        )


def _config(folder: Path) -> Config:
    if not (folder / Config.FILE).exists() and (folder / Result.FILE).exists():
        raise SeqsymError(
            f"{folder} has a result but no {Config.FILE}, as when seqsym.evaluate scores a model "
            "that was trained elsewhere. There is no model to load."
        )
    return Config.read(folder)


def _method(folder: Path, config: Config, named: Named) -> MethodSpec:
    spec = (
        find_method(named.method)
        if named.method
        else recall_method(config.method, config.code, folder)
    )
    if named.network:
        return replace(spec, network=NETWORKS.find(named.network))
    name = str(config.options.get("network"))
    return (
        replace(spec, network=NETWORKS.recall(name, config.network, folder))
        if config.network
        else spec
    )
