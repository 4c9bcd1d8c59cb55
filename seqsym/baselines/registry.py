"""Finds a method by its name, file or class, and builds it from its options."""

import inspect
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, create_model
from torch import nn
from torch.nn.parameter import is_lazy

from seqsym.baselines.contrastive import CPC, SimCLR
from seqsym.baselines.isometry import Isometry
from seqsym.baselines.latent_action import LatentAction
from seqsym.baselines.lie import LieM
from seqsym.baselines.method import Task, can, declarations, evaluating, is_given_the_motion
from seqsym.baselines.msp import MSP, BlockMSP, ReconstructionMSP, SecondOrderMSP
from seqsym.baselines.muon import Muon
from seqsym.baselines.networks import NETWORKS, Autoencoder
from seqsym.baselines.neural import NeuralM, NeuralTransition
from seqsym.baselines.nft import NFT, TwoStepNFT
from seqsym.baselines.points import Points
from seqsym.baselines.predictor import Predictor
from seqsym.baselines.registration import Registration
from seqsym.code_hash import Code, edited_hash
from seqsym.errors import SeqsymError
from seqsym.generators.actions import NO_ACTIONS
from seqsym.generators.recipe import Recipe
from seqsym.global_state import Changes, contained, remember
from seqsym.plugins import Lookup, Plugin, explained, names_a_file, without_exit
from seqsym.settings import Settings, Values, validate

BUILT_IN: dict[str, type[nn.Module]] = {
    "msp": MSP,
    "msp-blocks": BlockMSP,
    "msp-rec": ReconstructionMSP,
    "msp-order2": SecondOrderMSP,
    "neural-m": NeuralM,
    "neural-transition": NeuralTransition,
    "latent-action": LatentAction,
    "simclr": SimCLR,
    "cpc": CPC,
    "nft": NFT,
    "isometry": Isometry,
    "nft-two-step": TwoStepNFT,
}
"""These built-in methods learn from frames alone, with the preset's network."""
OURS: dict[str, type[nn.Module]] = BUILT_IN | {
    "points": Points,
    "lie-m": LieM,
    "registration": Registration,
}
"""These are all the methods that ship."""
VERSIONS = dict.fromkeys(OURS, 1)
"""A method's version rises when the same settings no longer give the same loss, so that its stored
runs are not taken for today's. A test holds each version to its losses."""
METHODS = Lookup(
    "method",
    "seqsym.methods",
    OURS,
    lambda found: isinstance(found, type) and issubclass(found, nn.Module),
    "a subclass of seqsym.Method or torch.nn.Module, and not an instance of one. "
    "A model that is trained elsewhere goes through seqsym.evaluate",
    "--method FILE.py:Class, or with `method=` in Python",
)
_NO_VALUE = (None, math.inf, -math.inf)
_BASES = (Autoencoder, Predictor)
NAMES = {cls: name for name, cls in OURS.items()}
"""This gives the name of each method that ships, by its class."""


class _Options(Settings):
    model_config = ConfigDict(protected_namespaces=())


@dataclass(frozen=True)
class MethodSpec:
    """A method's class and name."""

    name: str
    cls: type[nn.Module]
    code: Code | None = None
    network: Plugin[Any] | None = None
    """A user's own network takes the place of the option `network`."""
    changes: Changes = field(default_factory=dict, compare=False)
    """What the method's file set for the whole process, which holds while its code runs."""

    @property
    def version(self) -> int:
        """The version of the built-in method that this is or inherits from, and else MSP's."""
        return VERSIONS.get(self.preset, VERSIONS["msp"]) if self._built_in_modules else 1

    @property
    def _built_in_modules(self) -> list[str]:
        return [base.__module__ for base in self.cls.__mro__ if base in NAMES or base in _BASES]

    @property
    def built_in_sha256(self) -> str | None:
        """A hash of the edits to the built-in code that the method is made of, if there are any."""
        modules = self._built_in_modules
        return edited_hash(*modules, Muon.__module__) if modules else None

    @property
    def preset(self) -> str:
        """This names the method's preset file. A subclass of a built-in method takes that one's."""
        return next((NAMES[base] for base in self.cls.__mro__ if base in NAMES), "default")

    @property
    def has_priors(self) -> bool:
        """Whether options such as `centring` are our priors, and not the user's own namesakes."""
        return self.preset != "default"

    @cached_property
    def _arguments(self) -> dict[str, tuple[Any, Any]]:
        """Map each constructor argument to its type and default, following `**options` upward."""
        found: dict[str, tuple[Any, Any]] = {}
        for base in self.cls.__mro__[: self.cls.__mro__.index(nn.Module)]:
            if (constructor := vars(base).get("__init__")) is None:
                continue
            try:
                hints = get_type_hints(constructor, include_extras=True)
            except NameError:  # Only a type checker can resolve such a hint.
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
        """Presets and `--set` can give these arguments, which are those that TOML can express."""
        fields: dict[str, Any] = {
            name: (tuple if hint is Any and isinstance(default, tuple) else hint, default)
            for name, (hint, default) in self._arguments.items()
            if name != "task" and (default is ... or _settable(hint, default))
        }
        with explained(f"Reading the arguments of {self.name}"):
            return create_model("Options", __base__=_Options, **fields)

    def resolve(self, options: Mapping[str, Any]) -> Values:
        """Check `options`, and fill in every default except None and infinity."""
        checked = validate(self.options, options, f"the settings for {self.name}")
        unset = {key for key, value in checked if key not in options and value in _NO_VALUE}
        return checked.model_dump(mode="json", exclude=unset)

    @property
    def declares(self) -> tuple[str, ...]:
        """A user's network may declare something too, such as pretraining."""
        of_network = declarations(self.network.value) if self.network else ()
        return tuple(dict.fromkeys([*declarations(self.cls), *of_network]))

    def unsuitable(self, task: Task) -> str | None:
        """Say why the method cannot take the task, if it cannot."""
        if is_given_the_motion(self.cls) and not task.actions:
            return f"it needs actions, and {NO_ACTIONS}"
        return getattr(self.cls, "unsuitable", lambda _: None)(task)

    def unsuitable_data(self, recipe: Recipe) -> str | None:
        """Say why a method that is written for certain data cannot take this, if it cannot."""
        return getattr(self.cls, "unsuitable_data", lambda _: None)(recipe)

    def build(self, task: Task, options: Mapping[str, Any]) -> nn.Module:
        checked = validate(self.options, options, f"the settings for {self.name}")
        arguments = {key: value for key, value in checked if key in options}
        if self.network:
            arguments["network"] = self.network.value
        elif names_a_file(arguments.get("network")):  # A stranger's run or entry names it.
            raise SeqsymError(
                f"{self.name} has the network {arguments['network']}, whose code runs only when "
                f"you name it. Read it, and then give it as {NETWORKS.option}."
            )
        changes = {**self.changes, **(self.network.changes if self.network else {})}
        with contained(changes) as left, explained(f"Building {self.name}"), without_exit():
            model = self.cls(**({"task": task} if "task" in self._arguments else {}), **arguments)
            _give_lazy_modules_their_sizes(model, task)
        if self.code or self.network:
            remember(model, left)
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
    actions = [torch.zeros(2, frames.shape[1] - 1, task.actions)] * is_given_the_motion(model)
    calls = {
        "loss": (frames, *actions),
        "warmup_loss": (frames, *actions),
        "features": (frames[:, 0],),
        "transition": (context,),
        "predict": (context, 1),
    }
    for call, given in calls.items():
        if lazy() and can(model, call) and hasattr(model, call):
            with torch.no_grad(), nullcontext() if call.endswith("loss") else evaluating(model):
                getattr(model, call)(*given)
    if lazy():
        raise SeqsymError(f"No call uses the lazy parameter {lazy()[0]}. Use it, or remove it.")


def _settable(hint: Any, default: Any) -> bool:
    try:
        TypeAdapter(hint)
    except PydanticUserError:  # The argument is a module, a device or the like.
        return False
    return isinstance(default, int | float | str | list | tuple | None)


def registered() -> list[str]:
    return METHODS.names()


def find_method(method: str | type) -> MethodSpec:
    """Find a method from a registered name, FILE.py:Class, or a class."""
    found = METHODS.find(method)
    return MethodSpec(found.name, found.value, found.code, changes=found.changes)


def recall_method(name: str, code: Code | None, run: Path | None = None) -> MethodSpec:
    """Find the method that a run records, with the code that it had then."""
    found = METHODS.recall(name, code, run)
    return MethodSpec(name, found.value, code, changes=found.changes)
