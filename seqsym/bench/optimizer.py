"""The optimiser of a run and its learning rate: the preset's, or the method's own."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from seqsym.baselines.method import can
from seqsym.baselines.muon import Muon
from seqsym.baselines.presets import Training
from seqsym.bench.machine import fast_at_bfloat16, precision
from seqsym.errors import SeqsymError
from seqsym.plugins import explained


class OwnSchedule(Exception):
    """The method has changed a learning rate that the preset's schedule was setting."""


class Optimization:
    """An optimiser, and whatever sets its rate.

    That is the preset's schedule, unless the method has a scheduler or sets the rate itself.

    Attributes:
        rate: The rate that the last step used, in the first parameter group.
    """

    def __init__(self, model: Any, training: Training, device: torch.device) -> None:
        self.model, self.training, self.rate = model, training, 0.0
        self.scheduler: Any
        self.optimizer, self.scheduler = (
            _own(model, training)
            if can(model, "optimizer")
            else (_of_preset(model, training, device), None)
        )
        # Every torch scheduler leaves `initial_lr` in the groups.
        self.own_schedule = bool(self.scheduler) or any(
            "initial_lr" in group or group.get("lr") is None
            for group in self.optimizer.param_groups
        )
        self.own_schedule |= any(hasattr(part, "optimizer") for part in self.parts().values())
        self._peaks = self._rates()
        self._expected: tuple[list[float], object] = [], None
        self.set_mode("train")

    def parts(self) -> dict[str, Any]:
        """Return the optimiser and the scheduler, and any more that the model keeps, by name."""
        own = {"optimizer": self.optimizer, "scheduler": self.scheduler}
        kept = {
            f"model.{name}": value
            for name, value in plain_attributes(self.model)
            if isinstance(getattr(value, "optimizer", value), Optimizer)
            if can(value, "load_state_dict") and not isinstance(value, nn.Module)
            if all(value is not part for part in own.values())
        }
        return {name: part for name, part in own.items() if part} | kept

    def set_mode(self, mode: str) -> None:
        """Call `train` or `eval` on each optimiser that has them, as a schedule-free one does."""
        for part in self.parts().values():
            if can(part, "train") and can(part, "eval"):
                getattr(part, mode)()

    @property
    def _is_scheduled(self) -> bool:
        return not self.own_schedule and self.training.schedule != "constant"

    def begin(self, step: int) -> None:
        """Set a step's rate, before the method's first hook."""
        if self._is_scheduled:
            groups = self.optimizer.param_groups
            # A group that a hook has added carries its own peak, so that a checkpoint keeps it.
            added = (g.setdefault("peak_lr", g["lr"]) for g in groups[len(self._peaks) :])
            for group, peak in zip(groups, [*self._peaks, *added], strict=True):
                group["lr"] = peak * self.training.rate(step)
        self._expected = self._rates(), self._scheduler_place()

    def step(self) -> None:
        self.rate = self._rates()[0]
        self.optimizer.step()

    def end(self) -> None:
        """Advance the scheduler after the method's last hook, unless a hook has done so."""
        rates, place = self._expected
        if self.scheduler and self._scheduler_place() == place:
            self.scheduler.step()
        if self._is_scheduled and self._rates()[: len(rates)] != rates:
            raise OwnSchedule

    def _scheduler_place(self) -> object:
        """Return what changes when the scheduler steps. A chain of schedulers counts no steps."""
        return getattr(self.scheduler, "last_epoch", self._rates())

    def _rates(self) -> list[float]:
        return [float(group.get("lr") or 0) for group in self.optimizer.param_groups]


def plain_attributes(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield by name all that a model's modules hold outside torch's lists, in containers too."""

    def within(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        yield name, value
        if depth and isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from within(f"{name}[{key!r}]", item, depth - 1)

    of_torch = vars(nn.Module()).keys()
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in of_torch:
                yield from within(f"{path}.{name}".lstrip("."), value, depth=3)


def _own(model: Any, training: Training) -> tuple[Optimizer, Any]:
    name = type(model).__name__
    wants_steps = "steps" in inspect.signature(model.optimizer).parameters
    with explained(f"{name}.optimizer()"):
        made = model.optimizer(training.lr, **({"steps": training.steps} if wants_steps else {}))
    optimizer, scheduler = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    is_scheduler = isinstance(scheduler, LRScheduler | None) or hasattr(scheduler, "last_epoch")
    if not (isinstance(optimizer, Optimizer) and is_scheduler):
        raise SeqsymError(
            f"{name}.optimizer() must give one torch optimiser, or that and its torch scheduler."
        )
    if isinstance(scheduler, ReduceLROnPlateau):
        raise SeqsymError(
            f"{name}'s scheduler needs a score at each step, and seqsym has none to give it. "
            "Keep it as an attribute, and step it in `after_step`."
        )
    return optimizer, scheduler


def _of_preset(model: nn.Module, training: Training, device: torch.device) -> Optimizer:
    for name in (name for name, kept in plain_attributes(model) if isinstance(kept, Optimizer)):
        raise SeqsymError(
            f"{type(model).__name__} keeps an optimiser as {name}, but the preset's would train "
            "it. Make yours in `def optimizer(self, lr)`, and return it."
        )
    parameters = list(model.parameters())
    fused = not any(parameter.is_complex() for parameter in parameters)
    adam: dict[str, Any] = {"lr": training.lr, "betas": (0.9, training.beta2), "fused": fused}
    if training.optimizer == "adam":
        return torch.optim.AdamW(parameters, weight_decay=training.weight_decay, **adam)
    reduced = precision(training, device) != "float32" and fast_at_bfloat16(device)
    # On a CPU, groups of rows are fastest in Muon's Gram form, which needs float32.
    by_gram = training.muon_rows and device.type == "cpu"
    dtype = torch.bfloat16 if reduced and not by_gram else torch.float32
    return Muon(parameters, training.weight_decay, dtype, training.muon_rows, **adam)
