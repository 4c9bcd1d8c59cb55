"""Saves and loads weights and training state, as safetensors. Nothing here is ever pickled."""

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from seqsym.baselines.method import Task
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.step import Stepper
from seqsym.errors import SeqsymError
from seqsym.files import write_file
from seqsym.scores.model import seeded
from seqsym.settings import Values

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    compiled: bool = False
    losses: list[float] = field(default_factory=list)
    """These are the losses of the steps since the last entry in the log."""
    terms: dict[str, list[float]] = field(default_factory=dict)
    """These are the named terms of those losses."""
    log: list[dict[str, float]] = field(default_factory=list)


def save_weights(model: nn.Module, folder: Path) -> None:
    _write(folder / WEIGHTS, model.state_dict())


def read_weights(path: Path) -> dict[str, Tensor]:
    return _read(path)[0]


def load_model(
    method: MethodSpec, task: Task, options: Values, weights: Path, seed: int
) -> nn.Module:
    """Load a model in evaluation mode, on the CPU.

    It is built with its run's seed, so that whatever it draws outside its weights is as it was.
    """
    if not weights.exists():
        raise SeqsymError(f"There is no {weights}. Its `seqsym bench` command will finish the run.")
    with seeded(seed):
        model = method.build(task, options)
    try:
        model.load_state_dict(read_weights(weights))
    except RuntimeError as error:
        raise SeqsymError(f"The weights in {weights} do not fit the method. {error}") from None
    return model.eval()


def save_checkpoint(folder: Path, stepper: Stepper, progress: Progress) -> None:
    tensors: dict[str, Tensor] = {}
    device, numpy = stepper.device, np.random.get_state(legacy=False)
    numpy["state"]["key"] = numpy["state"]["key"].tolist()
    optimizer = stepper.optimizer.state_dict()
    state = {
        "model": dict(stepper.model.state_dict()),
        "optimizer": optimizer["state"],
        "param_groups": [_plain_values(group) for group in optimizer["param_groups"]],
        "average": stepper.average,
        "random": torch.get_rng_state(),
        "cuda_random": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "numpy_random": numpy,
        "python_random": random.getstate(),
    }
    outline = json.dumps({"state": _take_tensors(state, tensors), "progress": asdict(progress)})
    _write(folder / CHECKPOINT, tensors, {"format_version": "1", "outline": outline})


def load_checkpoint(folder: Path, stepper: Stepper) -> Progress:
    """Restore the folder's checkpoint, if it has one."""
    if not (folder / CHECKPOINT).exists():
        return Progress()
    tensors, metadata = _read(folder / CHECKPOINT)
    if "outline" not in metadata or not metadata.keys() <= {"format_version", "outline", "sha256"}:
        raise _damaged(folder / CHECKPOINT, "its header is altered")
    outline = json.loads(metadata["outline"])
    state = _put_tensors(outline["state"], tensors)
    stepper.model.load_state_dict(state["model"])
    _restore_optimizer(stepper, state["optimizer"], state.get("param_groups", ()))
    for average, saved in zip(stepper.average, state.get("average", ()), strict=True):
        average.copy_(saved)
    torch.set_rng_state(state["random"])
    if stepper.device.type == "cuda" and state["cuda_random"] is not None:
        torch.cuda.set_rng_state(state["cuda_random"], stepper.device)
    if "numpy_random" in state:  # The first release did not keep these two states.
        version, words, gaussian = state["python_random"]
        random.setstate((version, tuple(words), gaussian))
        np.random.set_state(state["numpy_random"])
    return Progress(**outline["progress"])


def _plain_values(group: Values) -> Values:
    """Pick the values to save of a parameter group, which may hold an adaptive step size.

    Objects are left out, and so are the flags that an optimiser chooses for its device.
    """

    def is_plain(value: Any) -> bool:
        if isinstance(value, dict | list | tuple):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return isinstance(value, Tensor | Real | str | None)

    left_out = {"params", "fused", "foreach", "capturable"}
    return {key: value for key, value in group.items() if key not in left_out and is_plain(value)}


def _restore_optimizer(stepper: Stepper, state: Values, groups: Sequence[Values]) -> None:
    optimizer = stepper.optimizer
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    for group, saved in zip(optimizer.param_groups, groups, strict=False):
        for key, value in saved.items():
            if isinstance(value, Tensor):
                value = value.to(getattr(group.get(key), "device", stepper.device))
            group[key] = tuple(value) if isinstance(group.get(key), tuple) else value
    # Fused optimisers need their state laid out in memory as its parameter is.
    for parameter, held in optimizer.state.items():
        for name, value in held.items():
            if isinstance(value, Tensor) and value.ndim == 4 and value.shape == parameter.shape:
                held[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _take_tensors(value: Any, tensors: dict[str, Tensor], name: str = "") -> Any:
    """Return `value` as JSON, with its tensors moved to `tensors` and named in their place."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, dict):
        return {"dict": [[k, _take_tensors(v, tensors, f"{name}/{k}")] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        return [_take_tensors(item, tensors, f"{name}/{n}") for n, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _put_tensors(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_put_tensors(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return {key: _put_tensors(item, tensors) for key, item in value["dict"]}


def _write(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    # safetensors takes neither tied weights nor the channels-last layout, so each tensor is copied.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write_file(path, save(copies, metadata and metadata | {"sha256": _hash(copies, metadata)}))


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise _damaged(path, str(error)) from None
    if "sha256" in metadata and metadata["sha256"] != _hash(tensors, metadata):
        raise _damaged(path, "it does not have the hash that it records")
    return tensors, metadata


def _hash(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    digest = hashlib.sha256(metadata.get("outline", "").encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _damaged(path: Path, how: str) -> SeqsymError:
    if path.name == CHECKPOINT:
        return SeqsymError(
            f"{path} is damaged ({how}). Delete it, or give --force, to train from the start."
        )
    return SeqsymError(
        f"{path} is damaged ({how}). Put back a good copy, or train again into another --out."
    )
