"""One training step, tuned for its device. Nothing in it waits for a GPU."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from seqsym import ranks
from seqsym.baselines import warmup
from seqsym.baselines.method import can, is_gpu_ready
from seqsym.baselines.muon import Muon
from seqsym.baselines.networks import Autoencoder
from seqsym.baselines.networks.background import LESSON
from seqsym.baselines.networks.layers import MixedPrecision
from seqsym.baselines.presets import Training
from seqsym.bench.machine import fast_at_bfloat16, precision
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.scores.model import tf32

Loss = Tensor | Mapping[str, Tensor]


def total(loss: Loss) -> Tensor:
    return reduce(torch.add, loss.values()) if isinstance(loss, Mapping) else loss


class _Calling(nn.Module):
    """DistributedDataParallel watches only `forward`, so this makes a method's loss into that."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Loss]) -> Loss:
        return work()


class Stepper:
    """Takes one optimiser step on one batch. Call it inside `kernels`.

    With `together`, every process takes the step at once, each on its own slice of the batch.
    """

    def __init__(self, model: Any, training: Training, together: bool = False) -> None:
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
        self._path = model.background_path if isinstance(model, Autoencoder) else None
        self._averaged = [p for p in model.parameters() if p.requires_grad] if training.ema else []
        self.average = [parameter.detach().clone() for parameter in self._averaged]

        self.compiled: Callable[..., Loss] | None = None
        # A graph can hold neither the exchange between processes nor gradients that add up.
        self.graphs = on_gpu and not together and training.accumulate == 1
        self.graphs &= training.compile == "graphs" or (
            ready and training.compile in ("auto", True)
        )
        if on_gpu if training.compile == "auto" else training.compile:
            torch.compiler.reset()  # Otherwise earlier runs would use up the recompilations.
            # torch 2.11's mix-order reduction is reported to give wrong gradients in silence
            # (pytorch/pytorch#193061).
            options: Any = {"triton.cudagraphs": self.graphs, "triton.mix_order_reduction": False}
            self.compiled = torch.compile(self.loss, options=options, dynamic=False)
        self._parallel: Any = None
        if together:
            self._parallel = DistributedDataParallel(_Calling(model), find_unused_parameters=True)

    def loss(
        self,
        frames: Tensor,
        warming_up: bool = False,
        call: str = "loss",
        lesson: Tensor | None = None,
        *more: Tensor,
    ) -> Loss:
        """Return the loss of the model's `call`, with the terms of its background path.

        `warming_up` makes `torch.compile` build one graph for the warm-up, and another after it.
        The background path learns from `lesson`, which by default is among `frames`.
        """
        reduced = self.training.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16) if reduced else nullcontext():
            loss = getattr(self.model, call)(frames, *more)
            terms = self._path and self._path.losses(frames if lesson is None else lesson)
        if not terms:
            return loss
        return {**(loss if isinstance(loss, Mapping) else {"method": loss}), **terms}

    def __call__(self, frames: Tensor, step: int, *more: Tensor) -> dict[str, Tensor]:
        """Take the step. Return the loss, under the name "", and its named terms.

        The loss gets any `more` tensors, such as actions, after the frames.
        """
        model, training = self.model, self.training
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * training.rate(step)
        if can(model, "before_step"):
            model.before_step(step / training.steps)
        terms = self.gradients(frames, step < training.warmup * training.steps, *more)
        if training.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        self.optimizer.step()
        with torch.no_grad():
            if can(model, "after_step"):
                model.after_step(step)
            if self.average:  # The untrained weights get no share in the average.
                share = (1 - training.ema) / (1 - training.ema ** (step + 1))
                torch._foreach_lerp_(self.average, self._averaged, share)
        return terms

    def gradients(
        self, frames: Tensor, warming_up: bool = False, *more: Tensor
    ) -> dict[str, Tensor]:
        if self.compiled is None:
            return self._backward(self.loss, frames, warming_up, *more)
        try:
            torch.compiler.cudagraph_mark_step_begin()
            return self._backward(self.compiled, frames, warming_up, *more)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            # After a broken capture the GPU is unreliable, so the step cannot be tried again.
            in_compiler = isinstance(error, torch._dynamo.exc.TorchDynamoException)
            if self.graphs and not in_compiler and "captur" in str(error).lower():
                raise SeqsymError(
                    f"The step could not be captured in a CUDA graph. {failure} Calls that wait "
                    "for the GPU, such as svd or item, cause that. Try `--set compile=no-graphs`."
                ) from error
            if self._parallel:  # One process cannot take a step again without the others.
                raise
        self.compiled, self.graphs = None, False
        terms = self._backward(
            self.loss, frames, warming_up, *more
        )  # A method's own fault is raised here.
        notice(f"Compiling failed, so training goes on eagerly. {failure}")
        return terms

    def _backward(
        self, loss_of: Callable[..., Loss], frames: Tensor, warming_up: bool, *more: Tensor
    ) -> dict[str, Tensor]:
        """Find the gradient of the batch's mean loss, in as many parts as `accumulate` says."""
        self.model.zero_grad()
        count = min(self.training.accumulate, len(frames))
        parts = zip(*(tensor.tensor_split(count) for tensor in (frames, *more)), strict=True)
        found: dict[str, Tensor] = {}
        with (
            ranks.in_step() if self._parallel else nullcontext(),
            warmup.warming_up(self.model) if warming_up else nullcontext("loss") as call,
        ):
            # The lesson is the start of the whole batch, however that is sliced or parted.
            lesson = self._path and ranks.gathered(frames[:LESSON])[:LESSON]
            for number, (part, *rest) in enumerate(parts, start=1):
                work, share = (
                    partial(loss_of, part, warming_up, call, lesson, *rest),
                    len(part) / len(frames),
                )
                # The processes exchange their gradients only after the last part.
                waits = self._parallel and number < count
                with self._parallel.no_sync() if waits else nullcontext():
                    loss = self._parallel(work) if self._parallel else work()
                    terms = {"": total(loss), **(loss if isinstance(loss, Mapping) else {})}
                    (share * terms[""]).backward()
                # The product is a copy, which matters since a CUDA graph reuses its loss's memory.
                for name, term in terms.items():
                    found[name] = share * term.detach().float() + found.get(name, 0)
        return found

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


def _optimizer(model: Any, training: Training, device: torch.device) -> torch.optim.Optimizer:
    if can(model, "optimizer"):
        return model.optimizer(training.lr)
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


@contextmanager
def kernels(training: Training, device: torch.device) -> Iterator[None]:
    """Set torch's global choices of kernel for training, and put them back afterwards."""
    cudnn, cuda, on_gpu = torch.backends.cudnn, torch.backends.cuda, device.type == "cuda"
    before = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    cudnn.benchmark = not training.deterministic
    if training.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if on_gpu:
        solver = cuda.preferred_linalg_library()
        cuda.preferred_linalg_library("cusolver")  # MAGMA's calls cannot go into a CUDA graph.
    try:
        with tf32(on_gpu and training.precision != "float32"):
            yield
    finally:
        cudnn.benchmark = before[0]
        if training.deterministic:
            torch.use_deterministic_algorithms(before[1])
        if on_gpu:
            cuda.preferred_linalg_library(solver)
