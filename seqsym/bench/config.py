"""config.json: everything that decides a run's result, resolved."""

import re
from typing import Any

from pydantic import BaseModel

from seqsym.baselines.method import Task
from seqsym.baselines.presets import Tier, Training
from seqsym.files import json_hash
from seqsym.generators.catalog import parse_recipe
from seqsym.generators.recipe import Recipe
from seqsym.records import Record
from seqsym.sources.source import SourceInfo

PROTOCOL_VERSION = 1


class DataConfig(BaseModel):
    recipe: dict[str, Any]
    sources: dict[str, SourceInfo]
    stored: dict[str, str] = {}
    """The fingerprint of each split that is read from shards."""

    def parsed_recipe(self) -> Recipe:
        return parse_recipe(self.recipe, "the run's recipe")

    def identity(self) -> str:
        """The same for runs that train and are scored on the same data, and only for those."""
        recipe = self.parsed_recipe()
        sources = {role: source.sha256 for role, source in self.sources.items()}
        return json_hash([recipe.definition(), recipe.counts.model_dump(), sources, self.stored])


class Paths(BaseModel):
    """Where things were on the machine that made the run. No part of its identity."""

    source: str | None = None
    backgrounds: str | None = None
    data: str | None = None


class Config(Record):
    FILE = "config.json"

    protocol_version: int = PROTOCOL_VERSION
    dataset: str
    method: str
    tier: Tier
    seed: int
    data: DataConfig
    task: Task
    options: dict[str, Any]
    """The arguments of the method's constructor."""
    training: Training
    paths: Paths = Paths()

    def settings(self) -> dict[str, Any]:
        """All that a preset or `--set` decides about the method, in one flat table."""
        size = {"paper.width": self.task.width, "paper.blocks": self.task.blocks}
        return self.options | self.training.model_dump() | size

    def folder_name(self) -> str:
        data, settings = self.data.identity(), self.settings()
        identity = json_hash([self.protocol_version, data, self.method, self.tier, settings])
        name = f"{self.dataset}_{self.method}_{self.tier}_{identity[:10]}_seed{self.seed}"
        return re.sub(r"[^\w.+-]", "-", name)
