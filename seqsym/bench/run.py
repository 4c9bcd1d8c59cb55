"""One run, from its config to its result.json: train, score, and write."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqsym.baselines.registry import MethodSpec, find_method, recall_method
from seqsym.bench import machine
from seqsym.bench.checkpoint import CHECKPOINT, WEIGHTS, load_model, save_weights
from seqsym.bench.config import Config, Paths, Setup
from seqsym.bench.data import RunData
from seqsym.bench.result import Cost, DataSummary, Result
from seqsym.bench.standard import data_departures, training_departures
from seqsym.bench.step import try_training
from seqsym.bench.train import LOG, Diverged, train
from seqsym.console import duration, notice
from seqsym.errors import SeqsymError
from seqsym.files import exclusive, file_hash, json_hash
from seqsym.generators.data import Locations
from seqsym.generators.sequences import Sequences
from seqsym.scores.model import TRIAL_SEQUENCES, ScoredModel, seeded
from seqsym.scores.score import Scores
from seqsym.scores.suite import score_model

FIGURES = "figures"


@dataclass(frozen=True)
class Run:
    config: Config
    method: MethodSpec
    data: RunData
    folder: Path

    def __reduce__(self) -> tuple[Callable[..., "Run"], tuple[Any, ...]]:
        """Another process is sent the config, and finds the method and the data for itself."""
        return open_run, (self.folder.resolve(), Paths(), None, self.config)

    @property
    def title(self) -> str:
        return self.config.title

    @property
    def kind(self) -> tuple[object, ...]:
        """The same for runs whose models are built alike."""
        return self.method.cls, self.config.task, json_hash(self.config.options)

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
            self._scored(model, device).try_calls(frames)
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
                        return self._train_and_score(model, device)
        notice(f"{self.title}: already done (--force repeats it).")
        return Result.read(self.folder)

    def _train_and_score(self, model: nn.Module, device: torch.device) -> Result:
        notice(f"{self.title}: {self.config.training.steps:,} steps, into {self.folder}")
        if reasons := self.departures():
            notice(f"It will not be standard: {'; '.join(reasons)}.")
        try:
            state = train(model, self.config, self.data, self.folder, device)
        except Diverged as diverged:
            notice(f"Diverged by step {diverged.state.step:,}. A lower `--set lr=…` may help.")
            state, scores = diverged.state, None
        else:
            save_weights(model, self.folder)
            notice(f"Trained in {duration(state.seconds)}. Scoring.")
            scores = score_model(self._scored(model, device), self._split)
        cost = self._cost(model)
        cost.training_seconds, cost.hardware = state.seconds, machine.hardware(device)
        cost.precision = machine.precision(self.config.training, device)
        cost.compiled = state.compiled
        result = write_result(self.config, self.data, cost, scores, self.folder)
        if scores:
            (self.folder / CHECKPOINT).unlink()
        return result

    def trained(self, device: torch.device) -> ScoredModel:
        model = load_model(
            self.method, self.config.task, self.config.options, self.folder / WEIGHTS
        )
        return self._scored(model.to(device), device)

    def _scored(self, model: nn.Module, device: torch.device) -> ScoredModel:
        return ScoredModel(model, self.method.name, self.config.task.context, device)

    def _split(self, name: str) -> Sequences | None:
        return None if self.config.dev and name != "val" else self.data.split(name)

    def rescore(self, device: torch.device) -> Result:
        """Score the stored weights again. What is recorded of their training stays."""
        if self.finished:
            self._check_rescorable(Result.read(self.folder))
        model = self.trained(device)
        self.data.check()
        edited = len({code and code.sha256 for code in (self.config.code, self.method.code)}) > 1
        with exclusive(self.folder):
            cost = self._cost(model.model)
            if self.finished:
                before = Result.read(self.folder).cost()
                if before.weights_sha256 != cost.weights_sha256:
                    raise SeqsymError(
                        f"{self.folder / WEIGHTS} is not the file that {Result.FILE} records. "
                        "Put the right one back, or train the run again with --force."
                    )
                cost = before
            notice(f"{self.title}: scoring.")
            scores = score_model(model, self._split)
            self.config.write(self.folder)
            shutil.rmtree(self.folder / FIGURES, ignore_errors=True)
            reasons = ["scored with other code than it was trained with"] if edited else []
            return write_result(self.config, self.data, cost, scores, self.folder, *reasons)

    def _check_rescorable(self, result: Result) -> None:
        if result.status == "diverged":
            raise SeqsymError(f"{self.title} diverged, so it has no weights to score.")
        if lost := [name for name in result.metrics if self.data.split(name) is None]:
            raise SeqsymError(
                f"Scoring again would lose the scores of {', '.join(lost)}, which need the "
                "sources. Say where those are with --source or --backgrounds."
            )

    def clear(self) -> None:
        """Forget all that was done. The caller holds the folder's lock."""
        for name in (Result.FILE, CHECKPOINT, WEIGHTS, LOG):
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.folder / FIGURES, ignore_errors=True)

    def _cost(self, model: nn.Module) -> Cost:
        training, weights = self.config.training, self.folder / WEIGHTS
        return Cost(
            steps=training.steps,
            training_sequences=training.sequences,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            weights_sha256=file_hash(weights) if weights.exists() else None,
        )


def write_result(
    setup: Setup, data: RunData, cost: Cost, scores: Scores | None, folder: Path, *reasons: str
) -> Result:
    """A run with no scores has diverged."""
    about_data = data_departures(setup, data)
    departures = [*about_data, *training_departures(setup, data, cost.training_sequences), *reasons]
    result = Result(
        **setup.model_dump(include=Result.model_fields.keys() - {"data"}),
        **dict(cost),
        status="finished" if scores else "diverged",
        standard=not departures,
        reasons=departures,
        metrics=scores.metrics if scores else {},
        maps=scores.maps if scores else {},
        baselines={} if setup.dev else data.baselines,
        data=DataSummary(
            identity=setup.data.identity(),
            standard=not about_data,
            sources=setup.data.sources,
            fingerprints={} if setup.dev else data.fingerprints,
        ),
        settings=setup.settings(),
        source_sha256=setup.code.sha256 if setup.code else None,
        versions=machine.versions(),
        commit=machine.commit(),
    )
    result.write(folder)
    return Result.read(folder)


def load(
    run: str | Path, device: torch.device | str = "cpu", method: str | type | None = None
) -> nn.Module:
    """The trained model in a run's folder, in evaluation mode.

    A method of your own is loaded from the file that it was trained from. If that has moved or
    changed, give the class, or FILE.py:Class, as `method`.
    """
    folder = Path(run).expanduser()
    config = _config(folder)
    return load_model(_method(config, method), config.task, config.options, folder / WEIGHTS).to(
        device
    )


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
