"""One run: train, score, and record."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from seqsym.baselines.registry import MethodSpec
from seqsym.bench import machine
from seqsym.bench.checkpoint import CHECKPOINT, WEIGHTS, load_weights, save_weights
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.record import record
from seqsym.bench.result import Cost, Result
from seqsym.bench.standard import data_departures, training_departures
from seqsym.bench.train import LOG, Diverged, train
from seqsym.console import duration, notice
from seqsym.errors import SeqsymError
from seqsym.files import exclusive, file_hash, json_hash
from seqsym.generators.sequences import Sequences
from seqsym.scores.contract import SEQUENCES, check_calls, check_training
from seqsym.scores.subject import Subject, seeded
from seqsym.scores.suite import score

FIGURES = "figures"


@dataclass(frozen=True)
class Run:
    config: Config
    method: MethodSpec
    data: RunData
    folder: Path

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

    def subject(self, device: torch.device) -> Subject:
        """The trained model."""
        with seeded(0):
            model = self._build(device)
        load_weights(model, self.folder)
        return Subject(model.eval(), self.config.task.context, device)

    def check(self, device: torch.device) -> None:
        """Try the method's calls, on a model that is then thrown away."""
        frames: Tensor = next(self.data.batches(0, SEQUENCES, range(1), device))
        with seeded(0):
            model = self._build(device)
            check_calls(Subject(model, self.config.task.context, device), self.method.name, frames)
            check_training(model, self.method.name, frames)

    def execute(self, device: torch.device, force: bool = False) -> Result:
        """The run's result: read if it is there, else trained from wherever it had got to."""
        if force or not self.finished:
            self.data.check()
            with seeded(self.config.seed):
                model = self._build(device)
                with exclusive(self.folder):
                    if force:
                        self.clear()
                    if not self.finished:  # else another process has just done it
                        self.config.write(self.folder)
                        return self._train_and_score(model, device)
        notice(f"{self.title}: already done (--force repeats it).")
        return Result.read(self.folder)

    def rescore(self, device: torch.device) -> Result:
        """Score the stored weights again. What is recorded of their training stays."""
        if self.finished:
            self._check_rescorable(Result.read(self.folder))
        subject = self.subject(device)
        self.data.check()
        edited = len({code and code.sha256 for code in (self.config.code, self.method.code)}) > 1
        with exclusive(self.folder):
            cost = self._cost(subject.model)
            if self.finished:
                before = Result.read(self.folder).cost()
                if before.weights_sha256 != cost.weights_sha256:
                    raise SeqsymError(
                        f"{self.folder / WEIGHTS} is not the file that {Result.FILE} records. "
                        "Put the right one back, or train the run again with --force."
                    )
                cost = before
            notice(f"{self.title}: scoring.")
            scores = score(subject, self._split)
            self.config.write(self.folder)
            shutil.rmtree(self.folder / FIGURES, ignore_errors=True)
            reasons = ["scored with other code than it was trained with"] if edited else []
            return record(self.config, self.data, cost, scores, self.folder, *reasons)

    def _check_rescorable(self, result: Result) -> None:
        if result.status == "diverged":
            raise SeqsymError(f"{self.title} diverged, so it has no weights to score.")
        if lost := [name for name in result.metrics if self.data.split(name) is None]:
            raise SeqsymError(
                f"Scoring again would lose the scores of {', '.join(lost)}, which need the "
                "sources. Say where those are with --source or --backgrounds."
            )

    def _split(self, name: str) -> Sequences | None:
        return None if self.config.dev and name != "val" else self.data.split(name)

    def departures(self) -> list[str]:
        """Why it will not be standard."""
        training = self.config.training
        cost = Cost(training_sequences=training.steps * training.batch_size)
        about_data = data_departures(self.config, self.data)
        return about_data + training_departures(self.config, self.data, cost)

    def _build(self, device: torch.device) -> nn.Module:
        return self.method.build(self.config.task, self.config.options).to(device)

    def clear(self) -> None:
        """Forget all that was done. The caller holds the folder's lock."""
        for name in (Result.FILE, CHECKPOINT, WEIGHTS, LOG):
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.folder / FIGURES, ignore_errors=True)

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
            scores = score(Subject(model, self.config.task.context, device), self._split)
        cost = self._cost(model)
        cost.training_seconds, cost.hardware = state.seconds, machine.hardware(device)
        cost.precision = machine.precision(self.config.training, device)
        cost.compiled = state.compiled
        result = record(self.config, self.data, cost, scores, self.folder)
        if scores:
            (self.folder / CHECKPOINT).unlink()
        return result

    def _cost(self, model: nn.Module) -> Cost:
        training, weights = self.config.training, self.folder / WEIGHTS
        return Cost(
            steps=training.steps,
            training_sequences=training.steps * training.batch_size,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            weights_sha256=file_hash(weights) if weights.exists() else None,
        )
