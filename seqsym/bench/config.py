"""A run's config.json, which holds everything that decides its result."""

import re
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from seqsym import older
from seqsym.baselines.method import Task
from seqsym.baselines.presets import Tier, Training
from seqsym.code_hash import Code
from seqsym.files import json_hash
from seqsym.generators.catalog import stored_recipe
from seqsym.generators.data import Family, Location, Locations
from seqsym.generators.recipe import SPLITS, Recipe
from seqsym.plugins import Plugin
from seqsym.settings import Record
from seqsym.sources.source import SAMPLE, SourceInfo

PROTOCOL_VERSION = 1

Origin = Literal["bench", "imported", "external"]
"""A model was trained by seqsym, by the authors' code, or by anything else."""


class DataConfig(BaseModel):
    recipe: dict[str, Any]
    sources: dict[str, SourceInfo]
    stored: dict[str, str] = {}
    """Each split that is read from shards has its fingerprint here."""

    def parsed_recipe(self, family: Plugin[Family] | None = None) -> Recipe:
        return stored_recipe(self.recipe, "the run's recipe", family)

    def identity(self) -> str:
        """Return a hash that two runs share only if they train and are scored on the same data."""
        recipe = self.parsed_recipe()
        sources = {role: source.sha256 for role, source in self.sources.items()}
        stored = {name: value for name, value in self.stored.items() if not SPLITS[name].unseen}
        return json_hash([recipe.definition(), recipe.counts.model_dump(), sources, stored])

    def core(self) -> "DataConfig":
        """Leave out the splits that a folder of shards may gain after a run has been trained."""
        stored = {k: v for k, v in self.stored.items() if k in ("train", "test", "long")}
        return self.model_copy(update={"stored": stored})


class Paths(BaseModel):
    """Where the data was on the machine that made a run. This is no part of the run's identity."""

    source: str | None = None
    backgrounds: str | None = None
    data: str | None = None

    @classmethod
    def of(cls, locations: Locations, data: Path | None) -> "Paths":
        source, backgrounds = _absolute(locations.source), _absolute(locations.backgrounds)
        return cls(source=source, backgrounds=backgrounds, data=_absolute(data))


def _absolute(location: Location) -> str | None:
    if location is None or location == SAMPLE:
        return None if location is None else SAMPLE
    return str(Path(location).expanduser().resolve())


class Setup(Record):
    """What is scored, and on what. It is all that is known of a model trained elsewhere."""

    ADDED: ClassVar[tuple[str, ...]] = ("trained_on", "actions_sha256", "white")

    protocol_version: int = PROTOCOL_VERSION
    dataset: str
    method: str
    tier: Tier
    seed: int
    origin: Origin = "bench"
    preset: str | None = None
    dev: bool = False
    data: DataConfig
    task: Task
    options: dict[str, Any]
    """These are the arguments of the method's constructor."""
    code: Code | None = None
    network: Code | None = None
    family: Code | None = None
    scores: dict[str, Code] = {}  # noqa: RUF012
    """The user's own scores are listed by name. They are no part of the run's identity."""
    built_in_sha256: str | None = None
    """This is the hash of the built-in code that the method is made of."""
    changes: dict[str, Any] = {}  # noqa: RUF012
    """These changes to the recipe score a trained model on other data than its own."""
    trained_on: str | None = None
    """This hash tells which data the model was trained on, if not the data that scores it."""
    actions_sha256: str | None = None
    """This is the hash of a user's recorded actions, if the method is given those."""
    white: float | None = None
    """This value of the user's clips was taken for white, and a new clip is scaled alike."""
    declares: tuple[str, ...] = ()
    """The method says that it learns from these things besides the training frames."""
    paths: Paths = Paths()

    @property
    def title(self) -> str:
        return f"{self.method} on {self.dataset}, seed {self.seed}"

    def settings(self) -> dict[str, Any]:
        """Return, in one flat table, all that tells this run from others of its method and data."""
        code = {"source": self.code.sha256[:12]} if self.code else {}
        code |= {"network_source": self.network.sha256[:12]} if self.network else {}
        code |= {"actions_source": self.actions_sha256[:12]} if self.actions_sha256 else {}
        return self.options | code | ({} if self.origin == "bench" else {"origin": self.origin})

    def codes(self) -> list[Code]:
        return [*filter(None, (self.code, self.network, self.family)), *self.scores.values()]

    def folder_name(self, *more: object) -> str:
        data, settings = self.data.core().identity(), self.settings()
        identity = json_hash([self.protocol_version, data, self.method, self.tier, settings, *more])
        tier = f"{self.tier}-dev" if self.dev else self.tier
        name = f"{self.dataset}_{self.method}_{tier}_{identity[:10]}_seed{self.seed}"
        return re.sub(r"[^\w.+-]", "-", name)


class Config(Setup):
    FILE = "config.json"
    CURE = "Delete it, and the run's `seqsym bench` command will write it again."
    ADDED: ClassVar = ("begun_by",)

    training: Training
    begun_by: str | None = None
    """This version of seqsym began the run. Version 0.1.0 did not record it."""
    tensorboard: bool = False

    def folder_in(self, out: Path) -> Path:
        """Return the run's folder. If its built-in code has been edited, it gets another one."""
        usual = out / self.folder_name()
        before = Config.read(usual).built_in_sha256 if (usual / self.FILE).exists() else None
        edited = out / self.folder_name(self.built_in_sha256)
        is_same = before in {self.built_in_sha256, *older.BUILT_IN_HASHES}
        return usual if is_same and not edited.exists() else edited

    def settings(self) -> dict[str, Any]:
        size = {"paper.width": self.task.width, "paper.blocks": self.task.blocks}
        return super().settings() | self.training.model_dump() | size
