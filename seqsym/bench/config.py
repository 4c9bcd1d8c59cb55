"""A run's config.json, which holds everything that decides its result."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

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

NO_SETTINGS = ("source", "network_source", "actions_source", "origin")
"""A run's settings have these keys too, which no `--set` gives."""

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

    format_version: int = 2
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
    method_version: int = 1
    """The version of the built-in method that this is, or inherits from."""
    built_in_sha256: str | None = None
    """A hash of the edits to that method's code, in a checkout that has some."""
    changes: dict[str, Any] = {}  # noqa: RUF012
    """These changes to the recipe, or to `method.OPTION`, score a model as it was not trained."""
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

    def settings(self, trained: bool = True) -> dict[str, Any]:
        """Return, in one flat table, all that tells this run from others of its method and data.

        A key that has two owners gets them before it, as in `method.clip` and `training.clip`.
        """
        ours = {"source": self.code.sha256[:12]} if self.code else {}
        ours |= {"network_source": self.network.sha256[:12]} if self.network else {}
        ours |= {"actions_source": self.actions_sha256[:12]} if self.actions_sha256 else {}
        ours |= {} if self.origin == "bench" else {"origin": self.origin}
        training = self._training_settings(trained)
        taken = {*Training.model_fields, *NO_SETTINGS}
        options = {f"method.{k}" if k in taken else k: v for k, v in self.options.items()}
        return (
            options
            | ours
            | {f"training.{k}" if k in self.options else k: v for k, v in training.items()}
        )

    def _training_settings(self, trained: bool) -> dict[str, Any]:
        return {}

    @property
    def has_own_code(self) -> bool:
        """Whether the method or its network is a user's."""
        return bool(self.code or self.network)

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
    KIND = "config"

    training: Training
    parts: int = 1
    """Each batch is taken in this many parts. `training` has it too if it changes the result."""
    begun_by: str | None = None
    """The version of seqsym that began the run."""
    tensorboard: bool = False

    def is_same_run(self, other: "Config") -> bool:
        """Whether two configs would train the same model, and score it on the same data."""
        names = ["protocol_version", "dataset", "method", "tier", "dev", "seed"]
        names += ["method_version", "built_in_sha256"]
        return (
            all(getattr(self, name) == getattr(other, name) for name in names)
            and self.settings() == other.settings()
            and self.data.core().identity() == other.data.core().identity()
        )

    def _training_settings(self, trained: bool) -> dict[str, Any]:
        used = None if trained else {"select", "batch_size"}
        size = {"paper.width": self.task.width, "paper.blocks": self.task.blocks}
        return self.training.model_dump(include=used) | size
