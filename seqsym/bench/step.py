"""One training step, tuned for its device. Nothing in it waits for a GPU."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import can
from seqsym.baselines.muon import Muon
from seqsym.baselines.networks.layers import MixedPrecision
from seqsym.baselines.presets import Training
from seqsym.bench.machine import fast_at_bfloat16, precision
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.plugins import explained
from seqsym.scores.model import described, fits, tf32


class Stepper:
    """Takes one optimiser step on one batch. Call it inside `kernels`."""

    def __init__(self, model: Any, training: Training, channels_last: bool = False) -> None:
        self.model, self.training = model, training
        self.device = next(model.parameters()).device
        if channels_last:
            model.to(memory_format=torch.channels_last)
        for module in model.modules():
            if isinstance(module, MixedPrecision):
                module.use_bfloat16 = precision(training, self.device) == "bfloat16"
        self.optimizer = _optimizer(model, training, self.device)
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]

        on_gpu = self.device.type == "cuda"
        self.compiled: Callable[[Tensor, bool], Tensor] | None = None
        if training.compile is True or (training.compile == "auto" and on_gpu):
            with self._or_eagerly():
                torch.compiler.reset()  # else the runs before this use up its recompilations
                mode = "reduce-overhead" if on_gpu else None  # CUDA graphs
                self.compiled = torch.compile(self.loss, mode=mode, dynamic=False)

    def loss(self, frames: Tensor, warming_up: bool) -> Tensor:
        call = self.model.warmup_loss if warming_up else self.model.loss
        if self.training.precision != "bfloat16":
            return call(frames)
        with torch.autocast(self.device.type, torch.bfloat16):
            return call(frames)

    def __call__(self, frames: Tensor, step: int) -> Tensor:
        model, training = self.model, self.training
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * training.rate(step)
        warming_up = step < training.warmup * training.steps and can(model, "warmup_loss")
        if self.compiled:
            with self._or_eagerly():
                torch.compiler.cudagraph_mark_step_begin()
                loss = self._gradients(self.compiled, frames, warming_up)
        if not self.compiled:
            loss = self._gradients(self.loss, frames, warming_up)
        if training.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        self.optimizer.step()
        return loss

    def _gradients(
        self, loss_of: Callable[..., Tensor], frames: Tensor, warming_up: bool
    ) -> Tensor:
        self.model.zero_grad()
        loss = loss_of(frames, warming_up)
        loss.backward()
        return loss.detach().clone()  # a CUDA graph writes its next loss to the same place

    @contextmanager
    def _or_eagerly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            notice(f"Compiling failed, so training goes on eagerly. {cause}")
            self.compiled = None


def try_training(model: Any, name: str, frames: Tensor) -> None:
    if not can(model, "loss"):
        raise SeqsymError(f"{name} has no loss() to train on. Add one, or use seqsym.evaluate.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SeqsymError(f"{name} has no parameters to train. Use seqsym.evaluate to score it.")
    for call in filter(lambda call: can(model, call), ("loss", "warmup_loss")):
        with explained(f"{name}.{call}()"), torch.enable_grad():
            loss = getattr(model, call)(frames)
            if not fits(loss, ()):
                raise SeqsymError(f"{name}.{call}() must give a scalar, not {described(loss)}.")
            if not loss.requires_grad:
                raise SeqsymError(f"{name}.{call}() has no gradient. Is something detached?")
            loss.backward()
    if can(model, "optimizer"):
        with explained(f"{name}.optimizer()"):
            optimizer = model.optimizer(1e-3)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise SeqsymError(f"{name}.optimizer() must give one torch optimiser.")
        with explained(f"A step of {name}'s optimiser"):
            optimizer.step()


def _optimizer(model: Any, training: Training, device: torch.device) -> torch.optim.Optimizer:
    if can(model, "optimizer"):
        return model.optimizer(training.lr)
    parameters = list(model.parameters())
    fused = not any(parameter.is_complex() for parameter in parameters)
    adam: dict[str, Any] = {"lr": training.lr, "betas": (0.9, training.beta2), "fused": fused}
    if training.optimizer == "adam":
        return torch.optim.AdamW(parameters, weight_decay=training.weight_decay, **adam)
    reduced = training.precision != "float32" and fast_at_bfloat16(device)
    dtype = torch.bfloat16 if reduced else torch.float32
    return Muon(parameters, training.weight_decay, dtype, **adam)


@contextmanager
def kernels(training: Training, device: torch.device) -> Iterator[None]:
    """torch's global choices for training, which are put back afterwards."""
    cudnn, cuda, on_gpu = torch.backends.cudnn, torch.backends.cuda, device.type == "cuda"
    before = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    cudnn.benchmark = not training.deterministic
    if training.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if on_gpu:
        solver = cuda.preferred_linalg_library()
        cuda.preferred_linalg_library("cusolver")  # MAGMA's calls cannot go into a CUDA graph
    try:
        with tf32(training.precision != "float32"):
            yield
    finally:
        cudnn.benchmark = before[0]
        if training.deterministic:
            torch.use_deterministic_algorithms(before[1])
        if on_gpu:
            cuda.preferred_linalg_library(solver)
