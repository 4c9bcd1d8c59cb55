"""What a run tells while it trains: log.jsonl, the progress line, and TensorBoard."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import frame_error, total
from seqsym.bench.checkpoint import Progress
from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.step import Stepper
from seqsym.console import Bar, duration, notice, progress
from seqsym.errors import needs_extra
from seqsym.files import write_file
from seqsym.generators.preview import as_levels, contact_sheet
from seqsym.scores.matrices import orthogonality
from seqsym.scores.model import ScoredModel, restoring, scoring

LOG = "log.jsonl"
TENSORBOARD = "tensorboard"
CURVE = {
    "val_prediction_error": "prediction",
    "val_equivariance_error": "equivariance",
    "val_loss": "loss",
}
NOT_TERMS = ("step", "loss", "lr", "seconds", "orthogonality", *CURVE)
MOST_WATCHED = 64
"""The validation curve is on a batch's worth of `val`, up to this many sequences."""


def read_log(folder: Path) -> list[dict[str, float]]:
    """Read a run's log. A last line that a kill has cut off is left out."""
    text = (folder / LOG).read_bytes() if (folder / LOG).exists() else b""
    return [json.loads(line) for line in text.split(b"\n")[:-1]]


def summary_writer() -> Any:
    with needs_extra("tensorboard", "--tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter


@dataclass
class Log:
    path: Path
    stepper: Stepper
    model: ScoredModel
    val: Tensor | None
    paired: bool
    bar: Bar
    board: Any
    actions: Tensor | None = None
    """These are the actions of `val` after its context, for a method that is given the motion."""

    def write(self, state: Progress, frames: Tensor) -> None:
        """Write an entry for the steps since the last one. `frames` is their last batch."""
        training, since = self.stepper.training, state.step - len(state.losses)
        entry = {
            "step": state.step,
            "loss": fmean(state.losses),
            "lr": self.stepper.optimization.rate,
            "seconds": state.seconds,
        }
        entry |= {f"loss_{k}" if k in NOT_TERMS else k: fmean(v) for k, v in state.terms.items()}
        tenth = 10 * state.step // training.steps > 10 * since // training.steps
        with self.looking():
            entry |= self._watched(frames)
            if self.board and tenth and self.val is not None and self.model.can("predict"):
                self.board.add_image(
                    "val/predictions", self._film(self.val[:4]), state.step, dataformats="HWC"
                )
        state.log.append(entry)
        state.losses, state.terms = [], {}
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps(entry), file=file)
        if self.board:
            for name in entry.keys() - {"step", "seconds"}:
                tag = name.replace("val_", "val/") if name in CURVE else f"train/{name}"
                self.board.add_scalar(tag, entry[name], state.step)
            self.board.flush()

        curve = (f", val {word} {entry[key]:.2f}" for key, word in CURVE.items() if key in entry)
        line = f"loss {entry['loss']:.2f}{''.join(curve)}"
        self.bar.advance(0, note=line)
        if tenth and not self.bar.visible:
            left = duration(state.seconds / state.step * (training.steps - state.step))
            notice(f"  step {state.step:,} of {training.steps:,}, {line}, {left} left")

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Put in the weights that would be scored now, and afterwards leave training as it was."""
        model = self.model.model
        with restoring(model.buffers()), self.stepper.scored_weights(), scoring(model):
            yield

    def _watched(self, frames: Tensor) -> dict[str, float]:
        model, found = self.model, dict[str, float]()
        if (val := self.val) is None:
            matrices = model.matrices(model.shown(frames[:MOST_WATCHED]))
        elif self.actions is not None:
            acted = model.rollout(model.last_shown(val), self.actions, 1)
            error = frame_error(acted, val[:, model.context, None])
            matrices, found["val_prediction_error"] = None, error.mean().item()
        else:
            context, truth = model.shown(val), val[:, model.context, None]
            moves = model.transition(context) if model.can("transition") else None
            matrices = None if moves is None else model.matrices_in(moves)
            if model.can("predict"):
                found["val_prediction_error"] = (
                    frame_error(model.predict(context, 1), truth).mean().item()
                )
            else:
                found["val_loss"] = total(
                    model.model.loss(val[0::2, : frames.shape[1]].contiguous())
                ).item()
            if moves is not None and self.paired and model.can("rollout"):
                partners = moves[torch.arange(len(val), device=val.device) ^ 1]
                rolled = model.rollout(model.last_shown(val), partners, 1)
                found["val_equivariance_error"] = frame_error(rolled, truth).mean().item()
        if matrices is not None:
            found["orthogonality"] = orthogonality(matrices)
        return {name: value for name, value in found.items() if torch.tensor(value).isfinite()}

    def _film(self, truth: Tensor) -> Any:
        """Draw each sequence, with its context and predictions under it."""
        context = self.model.shown(truth)
        predicted = self.model.predict(context, truth.shape[1] - self.model.context)
        rows = torch.stack([truth, torch.cat([context, predicted], dim=1)], dim=1).flatten(0, 1)
        return contact_sheet(as_levels(rows).movedim(2, -1).numpy())


@contextmanager
def logging(
    stepper: Stepper,
    model: ScoredModel,
    config: Config,
    data: RunData,
    folder: Path,
    state: Progress,
) -> Iterator[Log]:
    """What was logged after the checkpoint is dropped, since those steps will be taken again."""
    if state.log or (folder / LOG).exists():
        write_file(folder / LOG, "".join(f"{json.dumps(entry)}\n" for entry in state.log))
    split, val, actions = data.split("val"), None, None
    if split and (
        count := min(max(4, config.training.batch_size), MOST_WATCHED, len(split)) // 2 * 2
    ):
        val = model.frames(split, range(count))
        actions = model.true_actions(split, range(count)) if model.can("act") else None
    board = (
        summary_writer()(folder / TENSORBOARD, purge_step=state.step + 1)
        if config.tensorboard
        else None
    )
    with (
        closing(board) if board else nullcontext(),
        progress("Training", config.training.steps, state.step) as bar,
    ):
        yield Log(
            folder / LOG,
            stepper,
            model,
            val,
            bool(split and split.split.paired),
            bar,
            board,
            actions,
        )
