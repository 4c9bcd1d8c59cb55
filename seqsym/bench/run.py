"""One run, from its config to its result.json: train, score, and write."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from seqsym.baselines.method import count_parameters
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.registry import MethodSpec, find_method, recall_method
from seqsym.bench import machine
from seqsym.bench.checkpoint import CHECKPOINT, WEIGHTS, load_model, save_weights
from seqsym.bench.config import Config, Paths, Setup
from seqsym.bench.data import RunData
from seqsym.bench.log import LOG, TENSORBOARD
from seqsym.bench.result import PAIR_ERRORS, Cost, DataSummary, Result
from seqsym.bench.standard import data_departures, training_departures
from seqsym.bench.step import try_training
from seqsym.bench.train import Diverged, train
from seqsym.code_hash import Code
from seqsym.console import duration, notice
from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, exclusive, file_hash, json_hash
from seqsym.generators.catalog import DATASETS, parse_recipe
from seqsym.generators.data import Locations
from seqsym.plugins import keep_copies
from seqsym.scores.model import TRIAL_SEQUENCES, ScoredModel, most_frames, seeded
from seqsym.scores.score import Scores
from seqsym.scores.suite import BUILT_IN, OWN, SCORES, disagreements, score_model
from seqsym.settings import Values, merge
from seqsym.sources.source import Unavailable

FIGURES = "figures"
OTHER_DATA = "other-data"
UNREPEATABLE = (
    "It may learn state outside its weights and buffers, or read a file that has changed."
)
OTHER_CODE = "scored with other code than it was trained with"


class Named(NamedTuple):
    """The code that a user names for a run, in the place of what it records."""

    method: str | type | None = None
    network: str | type | None = None
    family: str | None = None
    scores: Sequence[str] | None = None


@dataclass(frozen=True)
class Run:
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
        """The same for runs whose models are built alike."""
        return self.method, self.config.task, json_hash(self.config.options)

    @property
    def finished(self) -> bool:
        return (self.folder / Result.FILE).exists()

    def departures(self) -> list[str]:
        """Why it will not be standard."""
        about_data = data_departures(self.config, self.data)
        return about_data + training_departures(
            self.config, self.data, self.config.training.sequences
        )

    def build(self, device: torch.device) -> nn.Module:
        return self.method.build(self.config.task, self.config.options).to(device)

    def check(self, device: torch.device) -> None:
        """Try the method's calls, on a model that is then thrown away."""
        frames = next(self.data.batches(0, TRIAL_SEQUENCES, range(1), device))
        with seeded(0):
            model = self.build(device)
            scored = self._scored(model, device)
            scored.most_frames, scored.warned = None, True  # an untrained model has no scale yet
            scored.try_calls(frames, self.data.lengths())
            try_training(model, self.method.name, frames)

    def execute(self, device: torch.device, force: bool = False) -> Result:
        """The run's result: read if it is there, else trained from wherever it had got to."""
        if force or not self.finished:
            self.data.check()
            with seeded(self.config.seed):
                model = self.build(device)
                with exclusive(self.folder):
                    if force:
                        self.clear()
                    if not self.finished:  # else another process has just done it
                        self.config.write(self.folder)
                        keep_copies(self.config.codes(), self.folder)
                        return self._train_and_score(self._scored(model, device))
        notice(f"{self.title}: already done (--force repeats it).")
        result = Result.read(self.folder)
        has = {name: score.sha256 for name, score in result.own_scores.items()}
        wanted = any(has.get(name) != code.sha256 for name, code in self.config.scores.items())
        return self.rescore(device) if wanted and result.metrics else result

    def _train_and_score(self, model: ScoredModel) -> Result:
        notice(f"{self.title}: {self.config.training.steps:,} steps, into {self.folder}")
        if reasons := self.departures():
            notice(f"It will not be standard: {'; '.join(reasons)}.")
        try:
            state = train(model, self.config, self.data, self.folder)
        except Diverged as diverged:
            notice(f"Diverged by step {diverged.state.step:,}. A lower `--set lr=…` may help.")
            state, scores = diverged.state, None
        else:
            save_weights(model.model, self.folder)
            notice(f"Trained in {duration(state.seconds)}. Scoring.")
            scores = self._score(model)
        cost = self._cost(model.model)
        cost.training_seconds, cost.hardware = state.seconds, machine.hardware(model.device)
        cost.precision = machine.precision(self.config.training, model.device)
        cost.compiled = state.compiled
        result = write_result(self.config, self.data, cost, scores, self.folder)
        if scores:
            (self.folder / CHECKPOINT).unlink()
        return result

    def trained(self, device: torch.device) -> ScoredModel:
        return self._scored(_trained(self.folder, self.config, self.method).to(device), device)

    def _scored(self, model: nn.Module, device: torch.device) -> ScoredModel:
        task = self.config.task
        most = most_frames(task, self.config.training.batch_size)
        horizon = 1 if self.config.dev else None
        return ScoredModel(model, self.method.name, task.context, device, most, horizon)

    def _score(self, model: ScoredModel) -> Scores:
        own = [SCORES.recall(name, code, self.folder) for name, code in self.config.scores.items()]
        if self.config.changes:  # the changed recipe does not know what training showed
            return score_model(model, self.data.split, own, [n for n in BUILT_IN if n != "unseen"])
        if not self.config.dev:
            return score_model(model, self.data.split, own)
        if self.data.split("val") is None or not model.can("predict"):
            notice("--dev scores only the errors on val, which this run cannot have.")
        val = {"val": self.data.split("val")}
        return score_model(model, val.get, own, built_in=["errors"])

    def rescore(self, device: torch.device) -> Result:
        """Score the stored weights again. A first scoring stays, and gains only what it lacked."""
        first = Result.read(self.folder) if self.finished else None
        if first:
            self._check_rescorable(first)
        stored, model = Config.read(self.folder), self.trained(device)
        self.data.check()
        edited = self._edited_since(stored)
        with exclusive(self.folder):
            notice(f"{self.title}: scoring.")
            scores = self._score(model)
            if first is None:
                self.config.write(self.folder)
                reasons = [OTHER_CODE] if edited else []
                return write_result(
                    self.config, self.data, self._cost(model.model), scores, self.folder, *reasons
                )
            # A folder of shards may have gained splits, which then take the rendered ones' place.
            added = self.config.data.stored.keys() - stored.data.stored.keys()
            kept = {name: values for name, values in first.metrics.items() if name not in added}
            kept = {name: v for name, v in kept.items() if not (added and name.startswith("probe"))}
            # A user's score whose code has been edited is a new score, and replaces the old one.
            own = {n: one for n, one in scores.own.items() if one == first.own_scores.get(n)}
            if gaps := list(disagreements(kept, scores.metrics, own)):
                why = "Its code has changed." if edited else UNREPEATABLE
                raise SeqsymError(
                    f"This scoring of {self.title} disagrees with the first, which is kept: "
                    f"{'; '.join(gaps[:3])}. {why}"
                )
            if edited:
                notice(f"It is {OTHER_CODE}, and agrees. Nothing is stored.")
                return first
            for name, values in kept.items():
                again = scores.metrics.get(name, {})
                new = {key: again[key] for key in again.keys() - own} if name == OWN else {}
                scores.metrics[name] = again | values | new
            scores.maps, scores.own = scores.maps | first.maps, first.own_scores | scores.own
            stored.model_copy(update={"data": self.config.data, "paths": self.config.paths}).write(
                self.folder
            )
            return write_result(
                stored.model_copy(update={"data": self.config.data}),
                self.data,
                first.cost(),
                scores,
                self.folder,
                first=first,
            )

    def _edited_since(self, stored: Config) -> bool:
        """Whether the user has named other code than the run was trained with."""
        network = self.method.network.code if self.method.network else None
        pairs = ((stored.code, self.method.code), (stored.network, network))
        return any((was and was.sha256) != (now and now.sha256) for was, now in pairs)

    def _check_rescorable(self, result: Result) -> None:
        if result.status == "diverged":
            raise SeqsymError(f"{self.title} diverged, so it has nothing to score.")
        if lost := [n for n in result.metrics if n != OWN and self.data.split(n) is None]:
            raise SeqsymError(
                f"Scoring again would lose the scores of {', '.join(lost)}, which need the "
                "sources. Say where those are with --source or --backgrounds."
            )

    def on_other_data(self, changes: Values) -> "Run":
        """The same trained model, with changes to the recipe that it is scored on."""
        recipe = self.data.recipe
        values = merge(recipe.model_dump(mode="json", by_alias=True), changes)
        data = RunData(
            parse_recipe(values, "--set", recipe._plugin),
            self.data.locations.matching(self.config.data.sources),
        )
        _check_frames(self.config, data)
        config = self.config.model_copy(
            update={"data": data.config, "changes": changes, "dev": False}
        )
        return replace(self, config=config, data=data)

    @property
    def is_apart(self) -> bool:
        """Whether it is to be scored on other data than its result has."""
        other = (
            self.finished
            and Config.read(self.folder).data.core().identity()
            != self.config.data.core().identity()
        )
        return bool(self.config.changes) or other

    def score_apart(self, device: torch.device) -> Result:
        """Score the trained model into a folder inside the run's, whose own result stays."""
        model, folder = (
            self.trained(device),
            self.folder / OTHER_DATA / self.config.data.identity()[:10],
        )
        cost = Result.read(self.folder).cost() if self.finished else self._cost(model.model)
        edited = [OTHER_CODE] if self._edited_since(Config.read(self.folder)) else []
        with exclusive(folder):
            notice(f"{self.title}: scoring, into {folder}")
            return write_result(self.config, self.data, cost, self._score(model), folder, *edited)

    def clear(self) -> None:
        """Forget all that was done. The caller holds the folder's lock."""
        for name in (Result.FILE, CHECKPOINT, WEIGHTS, LOG, PAIR_ERRORS):
            (self.folder / name).unlink(missing_ok=True)
        for name in (FIGURES, TENSORBOARD, OTHER_DATA):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def _cost(self, model: nn.Module) -> Cost:
        training, weights = self.config.training, self.folder / WEIGHTS
        return Cost(
            steps=training.steps,
            training_sequences=training.sequences,
            parameters=count_parameters(model),
            weights_sha256=file_hash(weights) if weights.exists() else None,
        )


def write_result(
    setup: Setup,
    data: RunData,
    cost: Cost,
    scores: Scores | None,
    folder: Path,
    *reasons: str,
    first: Result | None = None,
) -> Result:
    """A run with no scores has diverged. One that had a `first` result keeps its provenance."""
    next_frames = [
        values[0]
        for name in ("test", "val")
        for key, values in (scores.metrics.get(name, {}) if scores else {}).items()
        if key in ("prediction_error", "equivariance_error")
    ]
    if what := "next frames" if None in next_frames else scores and scores.diverged:
        notice(f"{setup.title}: its {what} are not finite, so it counts as diverged.")
        scores = None
    about_data = data_departures(setup, data)
    departures = [*about_data, *training_departures(setup, data, cost.training_sequences), *reasons]
    departures += [OTHER_CODE] if first and OTHER_CODE in first.reasons else []
    found = scores or Scores()
    result = Result(
        **setup.model_dump(include=Result.model_fields.keys() - {"data"}),
        **dict(cost),
        status="finished" if scores else "diverged",
        standard=not departures,
        reasons=departures,
        metrics=found.metrics,
        maps=found.maps,
        skipped=found.skipped,
        own_scores=found.own,
        baselines={} if setup.dev else first.baselines if first else data.baselines,
        data=DataSummary(
            identity=setup.data.identity(),
            standard=not about_data,
            sources=setup.data.sources,
            fingerprints={} if setup.dev else data.fingerprints,
        ),
        settings=first.settings if first else setup.settings(),
        source_sha256=setup.code.sha256 if setup.code else None,
        date=first.date if first else date.today().isoformat(),
        versions=first.versions if first else machine.versions(),
        commit=first.commit if first else machine.commit(),
    )
    if found.pairs:
        with atomic_write(folder / PAIR_ERRORS) as file:
            arrays: Values = {name: each.numpy() for name, each in found.pairs.items()}
            np.savez(file, **arrays)
    result.write(folder)
    return Result.read(folder)


def load(
    run: str | Path,
    device: torch.device | str = "cpu",
    method: str | type | None = None,
    network: str | type | None = None,
) -> nn.Module:
    """The trained model in a run's folder, in evaluation mode.

    A method or network of your own is loaded with the code that it was trained with, even after
    you edit your file. Code that came with a run from elsewhere runs only if you name it.

    Args:
        run: The run's folder.
        device: Where to put the model.
        method: Its class, or FILE.py:Class, in the place of the one that the run records.
        network: The same, for a network of your own.
    """
    folder = Path(run).expanduser()
    config = _config(folder)
    return _trained(folder, config, _method(folder, config, Named(method, network))).to(device)


def _trained(folder: Path, config: Config, method: MethodSpec) -> nn.Module:
    weights, done = folder / WEIGHTS, (folder / Result.FILE).exists()
    if done and weights.exists() and Result.read(folder).weights_sha256 != file_hash(weights):
        raise SeqsymError(
            f"{weights} is not the file that {Result.FILE} records. "
            "Put the right one back, or train the run again into another --out."
        )
    return load_model(method, config.task, config.options, weights, config.seed)


def open_run(folder: Path, paths: Paths, named: Named, config: Config | None = None) -> Run:
    """A run with its method and its data, which are where they were unless `paths` says not."""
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
    _check_frames(config, data)
    changes: Values = {"data": data.config, "paths": paths}
    # An imported model was trained on none of our data, so any source may score it.
    same = data.config.core().identity() == config.data.core().identity()
    if config.origin != "imported" and not same:
        names = " and ".join(source.name for source in config.data.sources.values())
        raise SeqsymError(
            f"That is not the data of {folder}, which was made from {names or 'other code'}. "
            "Say where that is with --source, --backgrounds or --data."
        )
    if named.scores is not None:
        changes["scores"] = own_scores(named.scores)
    return Run(config.model_copy(update=changes), spec, data, folder)


def own_scores(given: Iterable[Any]) -> dict[str, Code]:
    return {score.name: score.code for score in map(SCORES.find, given) if score.code}


def _check_frames(config: Config, data: RunData) -> None:
    if data.missing:
        raise Unavailable(data.missing)
    ours, theirs = data.task, config.task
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
