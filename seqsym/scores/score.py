"""What a score is: one function, what it needs of a model, and its words for readers."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel
from torch import Tensor

from seqsym.generators.sequences import Sequences
from seqsym.scores.model import ScoredModel

Metrics = dict[str, dict[str, Any]]
"""By split, then by score. A score that a model cannot have is absent."""
Splits = Callable[[str], Sequences | None]
"""Gives a split, or the sequences for "blocks", "laws" or "retrieval"; or else None."""
Better = Literal["lower", "higher"] | None
Keys = tuple[str | int, ...]


def dig(value: Any, path: Keys) -> Any:
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError):
        return None
    return value


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    path: Keys
    """Where its number is in a result's metrics."""
    about: str = ""
    better: Better = "lower"
    decimals: int = 2
    shown: bool = True
    """If not, only CSV and JSON have it."""
    most: float = math.inf
    """No true score is larger."""

    def read(self, metrics: Metrics) -> float | None:
        return dig(metrics, self.path)


@dataclass(frozen=True)
class Panel:
    """Columns that stand side by side."""

    topic: str
    title: str
    about: str
    columns: Sequence[Column]


class OwnScore(BaseModel):
    """What a result keeps of a user's score, so that its tables need none of the score's code."""

    about: str
    better: Better
    sha256: str | None


@dataclass
class Scores:
    metrics: Metrics = field(default_factory=dict)
    maps: dict[str, list[list[float]]] = field(default_factory=dict)
    """a × a pictures of the transitions."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why the data allows no such score, by the score's name in words."""
    pairs: dict[str, Tensor] = field(default_factory=dict)
    """The headline errors of each test sequence."""
    own: dict[str, "OwnScore"] = field(default_factory=dict)
    diverged: str | None = None
    """What is not finite, if that leaves the model with no headline score."""

    def skip(self, name: str, reason: str) -> Self:
        self.skipped[name] = reason
        return self

    def update(self, other: "Scores") -> None:
        for split, values in other.metrics.items():
            self.add(split, **values)
        self.maps |= other.maps
        self.skipped |= other.skipped
        self.pairs |= other.pairs
        self.diverged = self.diverged or other.diverged

    def add(self, split: str, **scores: Any) -> None:
        if known := {name: finite(value) for name, value in scores.items() if value is not None}:
            self.metrics.setdefault(split, {}).update(known)

    def add_maps(self, **maps: Tensor) -> None:
        for name, matrix in maps.items():
            self.maps[name] = [[float(f"{x:.7g}") for x in row] for row in matrix.tolist()]


@dataclass(frozen=True)
class Score:
    compute: Callable[[ScoredModel, Splits], Scores | Mapping[str, float] | float | None]
    needs: Sequence[str]
    better: Better
    panels: Callable[[Sequence[Metrics]], Sequence[Panel]] | None

    @property
    def about(self) -> str:
        return " ".join((inspect.getdoc(self.compute) or "").split())

    @property
    def __name__(self) -> str:
        return self.compute.__name__

    @property
    def definitions(self) -> tuple[object, ...]:
        return (self.compute,)


def score(
    *,
    needs: Sequence[str] = (),
    better: Better = "lower",
    panels: Callable[[Sequence[Metrics]], Sequence[Panel]] | None = None,
) -> Callable[[Callable[..., Any]], Score]:
    """Make a score of a function `(model, splits)`, whose docstring tells readers what it means.

    The function gives a number, a dict of numbers, or None where it does not apply.

    Args:
        needs: The calls that a model must have for it, such as "predict" or "features".
        better: "lower", "higher", or None for a number that ranks nothing.
        panels: For a function that gives `Scores`, the layout of their tables.
    """
    needs = [needs] if isinstance(needs, str) else needs
    return lambda function: Score(function, needs, better, panels)


def finite(value: Any) -> Any:
    """With None for each number that is not finite, since JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
