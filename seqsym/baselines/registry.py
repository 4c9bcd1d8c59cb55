"""Methods by name, file or class, and how one is built from its options."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, create_model
from torch import nn
from torch.nn.parameter import is_lazy

from seqsym.baselines.contrastive import CPC, SimCLR
from seqsym.baselines.isometry import Isometry
from seqsym.baselines.method import Task, can, declarations
from seqsym.baselines.msp import MSP, BlockMSP, ReconstructionMSP, SecondOrderMSP
from seqsym.baselines.muon import Muon
from seqsym.baselines.networks import NETWORKS, Autoencoder
from seqsym.baselines.neural import NeuralM, NeuralTransition
from seqsym.baselines.nft import NFT
from seqsym.baselines.predictor import Predictor
from seqsym.code_hash import Code, built_in_hash
from seqsym.errors import SeqsymError
from seqsym.plugins import Lookup, Plugin, explained, names_a_file
from seqsym.settings import Settings, Values, validate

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
    "isometry": Isometry,
}
METHODS = Lookup(
    "method",
    "seqsym.methods",
    BUILT_IN,
    lambda found: isinstance(found, type) and issubclass(found, nn.Module),
    "a subclass of seqsym.Method or torch.nn.Module, and not an instance of one. "
    "A model that is trained elsewhere goes through seqsym.evaluate",
    "--method FILE.py:Class, or with `method=` in Python",
)
_NO_VALUE = (None, math.inf, -math.inf)
_BASES = (Autoencoder, Predictor)
_NAMES = {cls: name for name, cls in BUILT_IN.items()}


class _Options(Settings):
    model_config = ConfigDict(protected_namespaces=())


@dataclass(frozen=True)
class MethodSpec:
    """A method's class and name."""

    name: str
    cls: type[nn.Module]
    code: Code | None = None
    network: Plugin[Any] | None = None
    """A user's, which then takes the place of the option `network`."""

    @property
    def built_in_sha256(self) -> str | None:
        """Of our own methods and networks that it is made of."""
        ours = (base for base in self.cls.__mro__ if base in _NAMES or base in _BASES)
        modules = [base.__module__ for base in ours]
        return built_in_hash(*modules, Muon.__module__) if modules else None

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

    def resolve(self, options: Mapping[str, Any]) -> Values:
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
        if self.network:
            arguments["network"] = self.network.value
        elif names_a_file(arguments.get("network")):  # in a stranger's run or entry
            raise SeqsymError(
                f"{self.name} has the network {arguments['network']}, whose code runs only when "
                f"you name it. Read it, and then give it as {NETWORKS.option}."
            )
        with explained(f"Building {self.name}"):
            model = self.cls(**({"task": task} if "task" in self._arguments else {}), **arguments)
            _give_lazy_modules_their_sizes(model, task)
        return model


def _give_lazy_modules_their_sizes(model: Any, task: Task) -> None:
    def lazy() -> list[str]:
        return [
            name for name, tensor in model.state_dict(keep_vars=True).items() if is_lazy(tensor)
        ]

    if not lazy():
        return
    frames = torch.rand(2, task.context + task.predicted, task.channels, task.size, task.size)
    context = frames[:, : task.context]
    calls = {
        "loss": (frames,),
        "warmup_loss": (frames,),
        "features": (frames[:, 0],),
        "transition": (context,),
        "predict": (context, 1),
    }
    with torch.no_grad():
        for call, given in calls.items():
            if lazy() and can(model, call) and hasattr(model, call):
                getattr(model.train(call.endswith("loss")), call)(*given)
    model.train()
    if lazy():
        raise SeqsymError(f"No call uses the lazy parameter {lazy()[0]}. Use it, or remove it.")


def _settable(hint: Any, default: Any) -> bool:
    try:
        TypeAdapter(hint)
    except PydanticUserError:  # a module, a device or the like
        return False
    return isinstance(default, int | float | str | list | tuple | None)


def registered() -> list[str]:
    return METHODS.names()


def find_method(method: str | type) -> MethodSpec:
    """From a registered name, FILE.py:Class, or a class."""
    found = METHODS.find(method)
    return MethodSpec(found.name, found.value, found.code)


def recall_method(name: str, code: Code | None, run: Path | None = None) -> MethodSpec:
    """The method that a run records, with the code that it had then."""
    return MethodSpec(name, METHODS.recall(name, code, run).value, code)
