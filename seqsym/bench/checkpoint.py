"""A run's weights, as safetensors, and its checkpoint. Loading either runs no code."""

import io
import pickle
import random
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from seqsym import migrate
from seqsym.baselines.method import Task, start_training
from seqsym.baselines.registry import MethodSpec
from seqsym.bench.step import Stepper
from seqsym.errors import SeqsymError
from seqsym.files import atomic_write, write_file
from seqsym.global_state import as_set_by
from seqsym.plugins import explained
from seqsym.scores.model import described, seeded
from seqsym.settings import Values

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.pt"
OF_THE_DEVICE = ("fused", "foreach", "capturable")
"""An optimiser chooses these flags for its device, and a run may go on on another."""


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    compiled: bool = False
    own_schedule: bool = False
    """Whether seqsym leaves the learning rate to the method."""
    losses: list[float] = field(default_factory=list)
    """The losses of the steps since the last entry in the log."""
    terms: dict[str, list[float]] = field(default_factory=dict)
    """The named terms of those losses."""
    log: list[dict[str, float]] = field(default_factory=list)
    answers: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """The outputs of a user's model for a few fixed sequences, when it was saved. A resumed run
    must repeat them. The key is "cpu" or "cuda", say, since each draws other random numbers."""


def save_weights(model: nn.Module, folder: Path) -> None:
    """Save a model's `state_dict`. It must be in training mode, as it is when it is loaded."""
    copies = {}
    for name, value in model.state_dict().items():
        if not isinstance(value, Tensor):
            raise SeqsymError(
                f"{name} is {described(value)}, and weights can hold only tensors. "
                "Keep that state with `register_buffer`."
            )
        if value.layout != torch.strided or not _fits_safetensors(value.dtype):
            raise SeqsymError(
                f"Weights cannot hold {name}, which is a {value.layout} tensor of {value.dtype}. "
                "Keep it as a dense one of real numbers, as `torch.view_as_real` gives."
            )
        # safetensors takes neither tied weights nor the channels-last layout.
        copies[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    write_file(folder / WEIGHTS, save(copies))


def _fits_safetensors(dtype: torch.dtype) -> bool:
    try:
        return bool(save({"": torch.empty(1, dtype=dtype)}))
    except (KeyError, SafetensorError):
        return False


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return {name: tensor.clone() for name, tensor in load_file(path).items()}
    except SafetensorError as error:
        raise SeqsymError(
            f"{path} is damaged ({error}). Put back a good copy, or train again into another --out."
        ) from None


def load_model(
    method: MethodSpec, task: Task, options: Values, weights: Path, seed: int
) -> nn.Module:
    """Load a model in evaluation mode, on the CPU.

    It is built with its run's seed, so that whatever it draws outside its weights is as it was.
    """
    if not weights.exists():
        raise SeqsymError(f"There is no {weights}. Its `seqsym bench` command will finish the run.")
    with seeded(seed):
        model, state = method.build(task, options), read_weights(weights)
        with as_set_by(model), explained(f"Loading {weights} into {method.name}"):
            # Some layers, such as e2cnn's, are built with a cached filter that they delete in
            # training mode. The model is loaded in that mode, so a stored filter is left out.
            built = model.state_dict().keys()
            dropped = built - start_training(model).state_dict().keys()
            state = {name: tensor for name, tensor in state.items() if name not in dropped}
            try:
                model.load_state_dict(state)
            except RuntimeError as error:
                raise SeqsymError(
                    f"The weights in {weights} do not fit the method. {error}"
                ) from None
            model.eval()
    return model


def checkpoints(folder: Path) -> list[Path]:
    return list(folder.glob("checkpoint.*"))


def save_checkpoint(folder: Path, stepper: Stepper, progress: Progress) -> None:
    device, numpy = stepper.device, np.random.get_state(legacy=False)
    numpy["state"]["key"] = numpy["state"]["key"].tolist()
    names = {parameter: name for name, parameter in stepper.model.named_parameters()}
    state = {
        "progress": asdict(progress),
        "model": stepper.model.state_dict(),
        # A hook may unfreeze layers as training goes on, and give them to the optimiser.
        "trainable": {name: parameter.requires_grad for parameter, name in names.items()},
        "groups": [
            [names.get(parameter) for parameter in group["params"]]
            for group in stepper.optimization.optimizer.param_groups
        ],
        "parts": {name: _state_of(part) for name, part in stepper.parts().items()},
        "random": {
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
            "numpy": numpy,
            "python": random.getstate(),
        },
    }
    for name in _unloadable(state["parts"]):
        raise SeqsymError(
            f"A checkpoint cannot hold {name}, in the state of an optimiser or a scheduler. "
            "Its `state_dict()` may have tensors, numbers and text, in lists and dicts."
        )
    with atomic_write(folder / CHECKPOINT) as file:
        torch.save(state, file)


def _state_of(part: Any) -> Values:
    """Return a `state_dict`, less the values of parameter groups that a new optimiser supplies."""
    state = _without_numpy(part.state_dict())
    if "param_groups" in state:
        state["param_groups"] = [
            {k: v for k, v in group.items() if k not in OF_THE_DEVICE and not any(_unloadable(v))}
            for group in state["param_groups"]
        ]
    return state


def _without_numpy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    return value.item() if isinstance(value, np.generic) else value


def _unloadable(value: Any, name: str = "") -> Iterator[str]:
    """Name each value that torch would load only by running code."""
    if type(value) in (dict, list, tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _unloadable(item, f"{name}[{key!r}]" if name else str(key))
    elif type(value) not in (Tensor, nn.Parameter, bool, int, float, str, type(None)):
        try:
            torch.save(value, file := io.BytesIO())
            torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        except (pickle.PickleError, AttributeError, TypeError):
            yield f"{name}, which is {described(value)}"


def load_checkpoint(folder: Path, stepper: Stepper) -> Progress:
    """Restore the folder's checkpoint, if it has one."""
    try:
        state = _read(folder / CHECKPOINT) or migrate.checkpoint_in(folder)
    except (ValueError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise SeqsymError(
            f"{max(checkpoints(folder), key=lambda path: path.name == CHECKPOINT)} is damaged "
            f"({str(error).partition('.')[0]}). Delete it, or give --force, to start again."
        ) from None
    if state is None:
        return Progress()
    parts = stepper.parts()
    for name in state["parts"].keys() - parts.keys():
        raise SeqsymError(
            f"The run cannot go on, since the method has no {name} before its first step. "
            "Make that in `optimizer()`."
        )
    with explained("Loading the checkpoint into the model and its optimiser"):
        model, optimizer = stepper.model, stepper.optimization.optimizer
        model.load_state_dict(state["model"])
        for name, trainable in state.get("trainable", {}).items():
            model.get_parameter(name).requires_grad_(trainable)
        for names in state.get("groups", [])[len(optimizer.param_groups) :]:
            optimizer.add_param_group({"params": list(map(model.get_parameter, names))})
        for name, saved in state["parts"].items():
            _restore(parts[name], saved)
    draws = state["random"]
    torch.set_rng_state(draws["torch"])
    if stepper.device.type == "cuda" and draws["cuda"] is not None:
        torch.cuda.set_rng_state(draws["cuda"], stepper.device)
    random.setstate(draws["python"] or random.getstate())
    np.random.set_state(draws["numpy"] or np.random.get_state())
    return Progress(**state["progress"])


def _read(path: Path) -> Values | None:
    if not path.exists():
        return None
    with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not check them.
        if archive.testzip():
            raise ValueError("it does not have the checksums that it records")
    return torch.load(path, map_location="cpu", weights_only=True)


def _restore(part: Any, saved: Values) -> None:
    if "param_groups" in saved:
        new = part.state_dict()["param_groups"]
        groups: Any = zip_longest(new, saved["param_groups"], fillvalue={})
        saved = saved | {"param_groups": [fresh | stored for fresh, stored in groups]}
    part.load_state_dict(saved)
    # Fused optimisers need their state laid out in memory as its parameter is.
    for parameter, held in part.state.items() if isinstance(part, torch.optim.Adam) else ():
        for name, value in held.items():
            if isinstance(value, Tensor) and value.ndim == 4 and value.shape == parameter.shape:
                held[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
