"""One training step, tuned for its device. Nothing in it waits for a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from seqsym import ranks
from seqsym.baselines.method import Loss, can, is_gpu_ready, total
from seqsym.baselines.networks.layers import AuxiliaryLoss, MixedPrecision
from seqsym.baselines.predictor import choose_loss
from seqsym.baselines.presets import Training
from seqsym.bench.machine import precision
from seqsym.bench.optimizer import Optimization
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.scores.model import tf32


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
        self.optimization = Optimization(model, training, self.device)
        self._auxiliary = [part for part in model.modules() if isinstance(part, AuxiliaryLoss)]
        self._trained = nn.ParameterList(p for p in model.parameters() if p.requires_grad)
        self.average: Any = None
        if training.ema:
            self.average = AveragedModel(self._trained, multi_avg_fn=self._blend)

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

    def parts(self) -> dict[str, Any]:
        """Return by name all that has a `state_dict` for the checkpoint, beside the model."""
        return self.optimization.parts() | ({"average": self.average} if self.average else {})

    def loss(self, call: str, batch: Tensor, *given: Tensor) -> Loss:
        """Return the loss of the model's `call` on a part of `batch`, with any auxiliary terms."""
        reduced = self.training.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16) if reduced else nullcontext():
            loss = getattr(self.model, call)(*given)
            terms = {k: term for part in self._auxiliary for k, term in part.losses(batch).items()}
        if not terms:
            return loss
        return {**(loss if isinstance(loss, Mapping) else {"method": loss}), **terms}

    def __call__(self, frames: Tensor, step: int, *more: Tensor) -> dict[str, Tensor]:
        """Take the step. Return the loss, under the name "", and its named terms.

        The loss gets any `more` tensors, such as actions, after the frames.
        """
        model, training = self.model, self.training
        self.optimization.begin(step)
        if can(model, "before_step"):
            model.before_step(step / training.steps)
        terms = self.gradients(frames, step < training.warmup * training.steps, *more)
        if training.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        self.optimization.step()
        with torch.no_grad():
            if can(model, "after_step"):
                model.after_step(step)
            if self.average:
                self.average.update_parameters(self._trained)
        self.optimization.end()
        return terms

    def _blend(self, averages: Any, weights: Any, _count: object) -> None:
        """Move the average towards the weights. The untrained ones have no share in it."""
        decay, count = self.training.ema, int(self.average.n_averaged) + 1
        torch._foreach_lerp_(averages, weights, (1 - decay) / (1 - decay**count))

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
        # A method's own fault is raised here.
        terms = self._backward(self.loss, frames, warming_up, *more)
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
        call = choose_loss(self.model, warming_up)
        with ranks.in_step() if self._parallel else nullcontext():
            for number, part in enumerate(parts, start=1):
                work, share = partial(loss_of, call, frames, *part), len(part[0]) / len(frames)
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

    @contextmanager
    def scored_weights(self) -> Iterator[None]:
        """Put in the weights that are saved and scored, for a block that may call `eval()`.

        They are those of the optimiser's own `eval()`, or the moving average.
        """
        self.optimization.set_mode("eval")
        current = [weight.detach().clone() for weight in self._trained] if self.average else []
        self._put_in(self.average.module if self.average else [])
        try:
            yield
        finally:
            self._put_in(current)
            self.optimization.set_mode("train")

    @torch.no_grad()
    def _put_in(self, weights: Iterable[Tensor]) -> None:
        for parameter, weight in zip(self._trained, weights, strict=False):
            parameter.copy_(weight)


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
