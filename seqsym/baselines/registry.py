"""Methods by name, and how one is built from its options."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import create_model
from torch import nn

from seqsym.baselines.method import Task
from seqsym.baselines.msp import MSP
from seqsym.errors import unknown
from seqsym.settings import Settings, Table, validate

BUILT_IN: dict[str, type[nn.Module]] = {"msp": MSP}


@dataclass(frozen=True)
class MethodSpec:
    """A method's class and name."""

    name: str
    cls: type[nn.Module]

    @cached_property
    def options(self) -> type[Settings]:
        """The constructor's arguments other than `task`, which presets and `--set` can give."""
        hints = get_type_hints(self.cls.__init__, include_extras=True)
        fields: dict[str, Any] = {
            name: (hints.get(name, Any), ... if given.default is given.empty else given.default)
            for name, given in inspect.signature(self.cls).parameters.items()
            if name != "task" and given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD)
        }
        return create_model("Options", __base__=Settings, **fields)

    def resolve(self, options: Mapping[str, Any]) -> Table:
        """`options` checked, with every default filled in."""
        checked = validate(self.options, options, f"the settings for {self.name}")
        return checked.model_dump(mode="json")

    def build(self, task: Task, options: Mapping[str, Any]) -> nn.Module:
        return self.cls(task=task, **options)


def find_method(name: str) -> MethodSpec:
    if name not in BUILT_IN:
        raise unknown("method", name, BUILT_IN)
    return MethodSpec(name, BUILT_IN[name])
