"""Keeps what a user's code sets for the whole process, such as torch's default dtype, to that code.

Such changes are undone after the code has been loaded or called, and made again for its next call.
"""

import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

Changes = Mapping[str, Any]
"""Each key is the name of a switch, or `$` and the name of an environment variable."""

_of_models: WeakKeyDictionary[object, Changes] = WeakKeyDictionary()


@cache
def _switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Return the function that reads each switch, and the one that sets it."""
    import numpy as np
    import torch

    cudnn = {
        name: (
            partial(getattr, torch.backends.cudnn, name),
            partial(setattr, torch.backends.cudnn, name),
        )
        for name in ("enabled", "benchmark", "deterministic")
    }
    return {
        "argv": (lambda: list(sys.argv), partial(setattr, sys, "argv")),
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        # None is the CPU too, and spares every torch call the cost of a default device.
        "device": (
            torch.get_default_device,
            lambda device: torch.set_default_device(None if device.type == "cpu" else device),
        ),
        "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
        "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "algorithms": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "numpy": (np.geterr, lambda errors: np.seterr(**errors)),
        **cudnn,
    }


def _read() -> dict[str, Any]:
    switches = {name: read() for name, (read, _) in _switches().items()}
    return switches | {f"${name}": value for name, value in os.environ.items()}


def _make(changes: Changes) -> None:
    for name, value in changes.items():
        if name in _switches():
            _switches()[name][1](value)
        elif value is None:
            os.environ.pop(name[1:], None)
        else:
            os.environ[name[1:]] = value


@contextmanager
def contained(changes: Changes) -> Iterator[Changes]:
    """Make these changes for a block, and afterwards undo them and the block's own.

    The mapping that this gives then holds all that was undone. The working folder is put back too,
    but is not among those, since seqsym's paths are relative to it.
    """
    before, folder, undone = _read(), Path.cwd(), dict[str, Any]()
    _make(changes)
    try:
        yield undone
    finally:
        after = _read()
        undone |= {k: after.get(k) for k in before | after if after.get(k) != before.get(k)}
        _make({name: before.get(name) for name in undone})
        os.chdir(folder)


def remember(model: object, changes: Changes) -> None:
    _of_models[model] = changes


def as_set_by(model: object) -> AbstractContextManager[object]:
    """Give a block the state that a model's file and its constructor left."""
    is_users = isinstance(model, Hashable) and model in _of_models
    return contained(_of_models[model]) if is_users else nullcontext()
