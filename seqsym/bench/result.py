"""result.json holds what a run found. Tables, reports and the leaderboard read only that."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt

from seqsym.errors import SeqsymError
from seqsym.scores.score import OwnScore, dig
from seqsym.settings import Record
from seqsym.sources.source import SourceInfo

PAIR_ERRORS = "errors.npz"


class DataSummary(BaseModel):
    identity: str
    """Runs compare only if this hash is the same."""
    standard: bool
    """Whether the sequences scored are the tier's, however the run was trained."""
    sources: dict[str, SourceInfo]
    fingerprints: dict[str, dict[str, str]]


class Cost(BaseModel):
    """What training took and gave. Of a model trained elsewhere, some of it may be unknown."""

    steps: NonNegativeInt | None = None
    training_sequences: NonNegativeInt | None = None
    parameters: NonNegativeInt | None = None
    training_seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    hardware: str | None = None
    precision: str | None = None
    compiled: bool | None = None
    weights_sha256: str | None = None


class _Heading(Record):
    """What a reader of the file should see first."""

    format_version: int = 2
    protocol_version: int
    dataset: str
    method: str
    tier: Literal["quick", "paper"]
    seed: int
    status: Literal["finished", "diverged"] = "finished"
    standard: bool
    reasons: list[str]
    """Why the run is not standard."""
    other_sources: list[str] = []  # noqa: RUF012
    """The sources that alone keep the run from being standard, and so may be near copies."""


class Result(Cost, _Heading):
    """What a run found. It has every field of result.json, which the manual's Formats lists."""

    KIND = "result"
    FILE = "result.json"
    CURE = (
        "Delete it, and score the run again: with `seqsym eval` on its folder, or with "
        "seqsym.evaluate if that made it."
    )

    origin: Literal["bench", "imported", "external"] = "bench"
    preset: str | None = None
    dev: bool = False
    declares: list[str] = []
    settings: dict[str, Any]
    source_sha256: str | None = None
    method_version: int = 1
    built_in_sha256: str | None = None
    """A hash of the edits to the built-in code, in a checkout that had some."""
    changes: dict[str, Any] = {}
    """This scoring made these changes to the recipe, or to `method.OPTION`."""
    trained_on: str | None = None
    """This hash tells which data the model was trained on, if not the data that scored it."""
    readout_sha256: str | None = None
    """This is the hash of the readout that drew the frames, if the method has no decoder."""
    date: str | None = None
    versions: dict[str, str]
    commit: str | None
    data: DataSummary
    metrics: dict[str, dict[str, Any]]
    """Scores go by split and then by name, as in `metrics["test"]["equivariance_error"][0]`."""
    superseded: dict[str, dict[str, Any]] = {}
    """Scores of a definition that has since been corrected. `seqsym eval` replaces them."""
    baselines: dict[str, dict[str, dict[str, Any]]]
    """Each no-training baseline has metrics of the same form, on the same data."""
    skipped: dict[str, str] = {}
    """For each score that the data does not allow, this says why."""
    own_scores: dict[str, OwnScore] = {}
    maps: dict[str, list[list[float]]] = {}

    _folder: Path = Path()

    @classmethod
    def read(cls, folder: Path) -> Self:
        result = super().read(folder)
        result._folder = folder
        return result

    @property
    def folder(self) -> Path:
        """The run's folder."""
        return self._folder

    @property
    def title(self) -> str:
        return f"{self.method} on {self.dataset}, seed {self.seed}"

    @property
    def network_words(self) -> list[str]:
        """The name of the run's network, and a word for each prior that a reader should know of."""
        priors = {"centring": "centred", "background": "background path"}
        name = [str(self.settings["network"])] if "network" in self.settings else []
        return [*name, *(word for key, word in priors.items() if self.settings.get(key))]

    @property
    def network(self) -> str:
        return ", ".join(self.network_words)

    def setting(self, owner: str, key: str) -> Any:
        """Return a setting of "training" or of the "method", or None if the run lacks it."""
        return self.settings.get(f"{owner}.{key}", self.settings.get(key))

    def pair_errors(self) -> dict[str, NDArray[np.float32]]:
        """Read the headline errors of each test sequence, if the run's folder has them."""
        try:
            with np.load(self.folder / PAIR_ERRORS, allow_pickle=False) as arrays:
                found = dict(arrays)
        except (OSError, ValueError, zipfile.BadZipFile):
            return {}
        means = {name: dig(self.metrics, ("test", name, 0)) or 0 for name in found}
        return {
            name: each for name, each in found.items() if np.isclose(each.mean(), means[name], 0.01)
        }

    def cost(self) -> Cost:
        return Cost(**self.model_dump(include=set(Cost.model_fields)))


def find_results(folders: Iterable[Path]) -> list[Result]:
    """Read the results in and below `folders`."""
    results: dict[Path, Result] = {}
    for folder in folders:
        paths = [folder] if folder.name == Result.FILE else sorted(folder.rglob(Result.FILE))
        if not paths:
            raise SeqsymError(
                f"There is no scored run in {folder}. `seqsym bench` makes them, "
                "and `seqsym eval` scores an imported one."
            )
        results |= {path.parent.resolve(): Result.read(path.parent) for path in paths}
    return list(results.values())
