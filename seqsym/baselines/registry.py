"""Methods by name, file or class, and how one is built from its options."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, create_model
from torch import nn

from seqsym.baselines.code import explained, load_class, source_file, source_hash
from seqsym.baselines.contrastive import CPC, SimCLR
from seqsym.baselines.method import Task, declarations
from seqsym.baselines.msp import MSP, BlockMSP, ReconstructionMSP, SecondOrderMSP
from seqsym.baselines.neural import NeuralM, NeuralTransition
from seqsym.baselines.nft import NFT
from seqsym.errors import SeqsymError, unknown
from seqsym.settings import Settings, Table, validate

BUILT_IN: dict[str, type[nn.Module]] = {
    "msp": MSP,
    "msp-blocks": BlockMSP,
    "msp-rec": ReconstructionMSP,
    "msp-order2": SecondOrderMSP,
    "neural-m": NeuralM,
    "neural-transition": NeuralTransition,
    "simclr": SimCLR,
    "cpc": CPC,
    "nft": NFT,
}
ENTRY_POINTS = "seqsym.methods"
_NO_VALUE = (None, math.inf, -math.inf)
_NAMES = {cls: name for name, cls in BUILT_IN.items()}


class Code(BaseModel, frozen=True):
    """A user's method, as a run records it."""

    reference: str | None
    """What `--method` would take to find it again; None for a class that is in no file."""
    sha256: str


class _Options(Settings):
    model_config = ConfigDict(protected_namespaces=())


@dataclass(frozen=True)
class MethodSpec:
    """A method's class and name."""

    name: str
    cls: type[nn.Module]
    code: Code | None = None

    @property
    def preset(self) -> str:
        """A subclass of a built-in method takes its preset."""
        return next((_NAMES[base] for base in self.cls.__mro__ if base in _NAMES), "default")

    @cached_property
    def _arguments(self) -> dict[str, tuple[Any, Any]]:
        """The type and default of each constructor argument, following `**options` to the bases."""
        found: dict[str, tuple[Any, Any]] = {}
        for base in self.cls.__mro__[: self.cls.__mro__.index(nn.Module)]:
            if (constructor := vars(base).get("__init__")) is None:
                continue
            try:
                hints = get_type_hints(constructor, include_extras=True)
            except NameError:  # a hint that only a type checker can resolve
                hints = {}
            _self, *arguments = inspect.signature(constructor).parameters.values()
            for given in arguments:
                if given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
                    default = ... if given.default is given.empty else given.default
                    found.setdefault(given.name, (hints.get(given.name, Any), default))
            if not any(given.kind is given.VAR_KEYWORD for given in arguments):
                break
        return found

    @cached_property
    def options(self) -> type[Settings]:
        """The arguments that presets and `--set` can give: those that TOML can express."""
        fields: dict[str, Any] = {
            name: (tuple if hint is Any and isinstance(default, tuple) else hint, default)
            for name, (hint, default) in self._arguments.items()
            if name != "task" and (default is ... or _settable(hint, default))
        }
        with explained(f"Reading the arguments of {self.name}"):
            return create_model("Options", __base__=_Options, **fields)

    def resolve(self, options: Mapping[str, Any]) -> Table:
        """`options` checked, with the defaults filled in but for None and infinity."""
        checked = validate(self.options, options, f"the settings for {self.name}")
        unset = {key for key, value in checked if key not in options and value in _NO_VALUE}
        return checked.model_dump(mode="json", exclude=unset)

    @property
    def declares(self) -> tuple[str, ...]:
        return declarations(self.cls)

    def unsuitable(self, task: Task) -> str | None:
        """Why the method cannot take the task, if it cannot."""
        return getattr(self.cls, "unsuitable", lambda _: None)(task)

    def build(self, task: Task, options: Mapping[str, Any]) -> nn.Module:
        checked = validate(self.options, options, f"the settings for {self.name}")
        arguments = {key: value for key, value in checked if key in options}
        with explained(f"Building {self.name}"):
            return self.cls(**({"task": task} if "task" in self._arguments else {}), **arguments)


def _settable(hint: Any, default: Any) -> bool:
    try:
        TypeAdapter(hint)
    except PydanticUserError:  # a module, a device or the like
        return False
    return isinstance(default, int | float | str | list | tuple | None)


_MET: dict[str, MethodSpec] = {}
"""The users' methods that this process has loaded, by the hash of their source."""


def registered() -> list[str]:
    """The built-in methods, then those that installed packages add."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def find_method(method: str | type) -> MethodSpec:
    """From a registered name, FILE.py:Class, or a class."""
    if isinstance(method, str):
        file, _, name = method.rpartition(":")
        if method in BUILT_IN:
            return MethodSpec(method, BUILT_IN[method])
        if method in registered():
            with explained(f"Loading the method {method}"):
                cls = entry_points(group=ENTRY_POINTS)[method].load()
            return _users(method, cls, method)
        if file.endswith(".py") or name.endswith(".py"):
            return _users(name, load_class(method), f"{Path(file).expanduser().resolve()}:{name}")
        raise unknown("method", method, [*registered(), "FILE.py:Class"])
    if not isinstance(method, type):
        raise SeqsymError("Give a method's class, not an instance: each seed builds its own.")
    if method in _NAMES:
        return find_method(_NAMES[method])
    path, name = source_file(method), method.__name__
    return _users(name, method, f"{path}:{name}" if path and name == method.__qualname__ else None)


def _users(name: str, cls: Any, reference: str | None) -> MethodSpec:
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise SeqsymError(
            f"{name} must be a subclass of seqsym.Method or torch.nn.Module. "
            "A model that is trained elsewhere goes through seqsym.evaluate."
        )
    if name in BUILT_IN:
        raise SeqsymError(f"{name} is the name of a built-in method. Rename the class.")
    code = Code(reference=reference, sha256=source_hash(cls))
    spec = _MET[code.sha256] = MethodSpec(name, cls, code)
    return spec


def recall_method(name: str, code: Code | None) -> MethodSpec:
    """The method that a run records, provided that its code is still the same."""
    cure = "Name it with --method FILE.py:Class, or with `method=` in Python."
    if code is None:
        if name not in BUILT_IN:
            raise unknown("method", name, BUILT_IN)
        return find_method(name)
    if code.sha256 not in _MET:
        file = Path((code.reference or "").rpartition(":")[0])
        # We record only real, absolute paths. Any other could point into a stranger's folder.
        if code.reference not in registered() and not (file.is_file() and file == file.resolve()):
            raise SeqsymError(f"The code of {name} is not where it was when it ran. {cure}")
        find_method(str(code.reference))
    if code.sha256 not in _MET:
        raise SeqsymError(f"{code.reference} has been edited since the run. {cure}")
    return _MET[code.sha256]
