"""One run: train, score, and record."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from seqsym.baselines.registry import MethodSpec
from seqsym.bench import machine
from seqsym.bench.checkpoint import CHECKPOINT, WEIGHTS, Progress, save_weights
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.result import DataSummary, Result
from seqsym.bench.standard import data_departures, training_departures
from seqsym.bench.train import LOG, Diverged, train
from seqsym.console import duration, notice
from seqsym.files import exclusive, file_hash
from seqsym.scores.subject import Subject
from seqsym.scores.suite import Metrics, score

FIGURES = "figures"


@dataclass(frozen=True)
class Run:
    config: Config
    method: MethodSpec
    data: RunData
    folder: Path

    @property
    def title(self) -> str:
        return f"{self.config.method} on {self.config.dataset}, seed {self.config.seed}"

    @property
    def finished(self) -> bool:
        return (self.folder / Result.FILE).exists()

    def execute(self, device: torch.device, force: bool = False) -> Result:
        """The run's result: read if it is there, else trained from wherever it had got to."""
        if self.finished and not force:
            notice(f"{self.title}: already done (--force repeats it).")
            return Result.read(self.folder)
        self.data.check()
        devices = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(devices):
            torch.manual_seed(self.config.seed)
            model = self.method.build(self.config.task, self.config.options).to(device)
            with exclusive(self.folder):
                if force:
                    self._clear()
                self.config.write(self.folder)
                return self._train_and_score(model, device)

    def _clear(self) -> None:
        for name in (Result.FILE, CHECKPOINT, WEIGHTS, LOG):
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.folder / FIGURES, ignore_errors=True)

    def _train_and_score(self, model: nn.Module, device: torch.device) -> Result:
        notice(f"{self.title}: {self.config.training.steps:,} steps, into {self.folder}")
        try:
            state = train(model, self.config, self.data, self.folder, device)
        except Diverged as diverged:
            notice(f"Diverged by step {diverged.state.step:,}. A lower `--set lr=…` may help.")
            return self.record(model, {}, diverged.state, device)
        save_weights(model, self.folder)
        notice(f"Trained in {duration(state.seconds)}. Scoring.")
        metrics = score(Subject(model, self.config.task.context, device), self.data.split)
        result = self.record(model, metrics, state, device)
        (self.folder / CHECKPOINT).unlink()
        return result

    def record(
        self, model: nn.Module, metrics: Metrics, state: Progress, device: torch.device
    ) -> Result:
        config, data, weights = self.config, self.data, self.folder / WEIGHTS
        about_data = data_departures(config, data)
        reasons = about_data + training_departures(config, data)
        result = Result(
            protocol_version=config.protocol_version,
            dataset=config.dataset,
            method=config.method,
            tier=config.tier,
            seed=config.seed,
            status="finished" if metrics else "diverged",
            standard=not reasons,
            reasons=reasons,
            metrics=metrics,
            baselines=data.baselines,
            data=DataSummary(
                identity=config.data.identity(),
                standard=not about_data,
                sources=config.data.sources,
                fingerprints=data.fingerprints,
            ),
            settings=config.settings(),
            steps=config.training.steps,
            training_sequences=config.training.steps * config.training.batch_size,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            training_seconds=state.seconds,
            hardware=machine.hardware(device),
            precision="float32",
            versions=machine.versions(),
            commit=machine.commit(),
            weights_sha256=file_hash(weights) if weights.exists() else None,
        )
        result.write(self.folder)
        return result
