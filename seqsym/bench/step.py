"""One training step, tuned for its device. Nothing in it waits for a GPU."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import can, is_gpu_ready
from seqsym.baselines.muon import Muon
from seqsym.baselines.networks.layers import MixedPrecision
from seqsym.baselines.predictor import Predictor
from seqsym.baselines.presets import Training
from seqsym.bench.machine import fast_at_bfloat16, precision
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.plugins import explained
from seqsym.scores.model import described, fits, tf32

Loss = Tensor | Mapping[str, Tensor]


def total(loss: Loss) -> Tensor:
    return reduce(torch.add, loss.values()) if isinstance(loss, Mapping) else loss


def warmup_call(model: Any) -> str:
    """`warmup_loss`; but `loss` where a subclass has overridden that alone, so that it counts."""
    for cls in type(model).__mro__:
        for call in ("warmup_loss", "loss"):
            if vars(cls).get(call):
                return call
    return "loss"


class Stepper:
    """Takes one optimiser step on one batch. Call it inside `kernels`."""

    def __init__(self, model: Any, training: Training) -> None:
        self.model, self.training = model, training
        self.device = next(model.parameters()).device
        on_gpu, ready = self.device.type == "cuda", is_gpu_ready(model)
        if on_gpu and ready:
            model.to(memory_format=torch.channels_last)
        for module in model.modules():
            if isinstance(module, MixedPrecision):
                module.use_bfloat16 = precision(training, self.device) == "bfloat16"
        self.optimizer = _optimizer(model, training, self.device)
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self._warmup_call = warmup_call(model)
        self._averaged = [p for p in model.parameters() if p.requires_grad] if training.ema else []
        self.average = [parameter.detach().clone() for parameter in self._averaged]

        self.compiled: Callable[[Tensor, bool], Loss] | None = None
        self.graphs = on_gpu and training.compile not in (False, "no-graphs")
        self.graphs &= ready or training.compile == "graphs"
        if on_gpu if training.compile == "auto" else training.compile:
            torch.compiler.reset()  # else the runs before this use up its recompilations
            mode = "reduce-overhead" if self.graphs else None
            self.compiled = torch.compile(self.loss, mode=mode, dynamic=False)

    def loss(self, frames: Tensor, warming_up: bool) -> Loss:
        call = getattr(self.model, self._warmup_call if warming_up else "loss")
        if self.training.precision != "bfloat16":
            return call(frames)
        with torch.autocast(self.device.type, torch.bfloat16):
            return call(frames)

    def __call__(self, frames: Tensor, step: int) -> dict[str, Tensor]:
        """The loss, under the name "", and its named terms."""
        model, training = self.model, self.training
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * training.rate(step)
        terms = self.gradients(frames, warming_up=step < training.warmup * training.steps)
        if training.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        self.optimizer.step()
        with torch.no_grad():
            if can(model, "after_step"):
                model.after_step(step)
            if self.average:  # the weights that it starts from have no share in it
                share = (1 - training.ema) / (1 - training.ema ** (step + 1))
                torch._foreach_lerp_(self.average, self._averaged, share)
        return terms

    def gradients(self, frames: Tensor, warming_up: bool = False) -> dict[str, Tensor]:
        if self.compiled is None:
            return self._backward(self.loss, frames, warming_up)
        try:
            torch.compiler.cudagraph_mark_step_begin()
            return self._backward(self.compiled, frames, warming_up)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            in_compiler = isinstance(error, torch._dynamo.exc.TorchDynamoException)
            if (
                self.graphs and not in_compiler
            ):  # after a broken capture, the GPU is not to be trusted
                raise SeqsymError(
                    f"The step failed in a CUDA graph, which svd, eigh, lstsq and solve break. "
                    f"Try `--set compile=no-graphs`. {failure}"
                ) from error
        self.compiled, self.graphs = None, False
        terms = self._backward(self.loss, frames, warming_up)  # which raises a fault of its own
        notice(f"Compiling failed, so training goes on eagerly. {failure}")
        return terms

    def _backward(
        self, loss_of: Callable[[Tensor, bool], Loss], frames: Tensor, warming_up: bool
    ) -> dict[str, Tensor]:
        self.model.zero_grad()
        if warming_up and self._warmup_call == "loss" and isinstance(self.model, Predictor):
            self.model.in_warmup_steps = True
            try:
                loss = loss_of(frames, warming_up)
            finally:
                self.model.in_warmup_steps = False
        else:
            loss = loss_of(frames, warming_up)
        terms = {"": total(loss), **(loss if isinstance(loss, Mapping) else {})}
        terms[""].backward()
        # Copies, since a CUDA graph writes its next loss to the same place.
        return {name: term.detach().to(torch.float32, copy=True) for name, term in terms.items()}

    def swap_average(self) -> None:
        """Exchange the weights with their moving average, if there is one."""
        with torch.no_grad():
            for parameter, average in zip(self._averaged, self.average, strict=True):
                before = parameter.clone()
                parameter.copy_(average)
                average.copy_(before)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        self.swap_average()
        try:
            yield
        finally:
            self.swap_average()


def try_training(model: Any, name: str, frames: Tensor) -> None:
    if not can(model, "loss"):
        raise SeqsymError(f"{name} has no loss() to train on. Add one, or use seqsym.evaluate.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SeqsymError(f"{name} has no parameters to train. Use seqsym.evaluate to score it.")
    for call in filter(lambda call: can(model, call), ("loss", "warmup_loss")):
        with explained(f"{name}.{call}()"), torch.enable_grad():
            loss = getattr(model, call)(frames)
            terms: Mapping[Any, Any] = loss if isinstance(loss, Mapping) and loss else {"": loss}
            for term, value in terms.items():
                if not (isinstance(term, str) and fits(value, ())) or value.is_complex():
                    named = f" for {term!r}" if term != "" else ""
                    raise SeqsymError(
                        f"{name}.{call}() must give a scalar, not {described(value)}{named}. "
                        "That is a real tensor with no axes, or a dict of those by their names."
                    )
            if not total(loss).requires_grad:
                raise SeqsymError(f"{name}.{call}() has no gradient. Is something detached?")
            total(loss).backward()
        path = model.background_path if isinstance(model, Predictor) else None
        if call == "loss" and path and path.opacity.grad is None:
            notice(
                f"Warning: {name}.loss() never lays its frames on the background, as its "
                "predictions do. Use `decode_over` for `decode`, or `--set background=false`."
            )
    if can(model, "after_step"):
        with explained(f"{name}.after_step(step)"), torch.no_grad():
            model.after_step(0)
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
    reduced = precision(training, device) != "float32" and fast_at_bfloat16(device)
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
        with tf32(on_gpu and training.precision != "float32"):
            yield
    finally:
        cudnn.benchmark = before[0]
        if training.deterministic:
            torch.use_deterministic_algorithms(before[1])
        if on_gpu:
            cuda.preferred_linalg_library(solver)
