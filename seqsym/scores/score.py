"""A score is one function, with the calls that it needs of a model and its words for readers."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel
from torch import Tensor

from seqsym.generators.sequences import Sequences
from seqsym.scores.model import ScoredModel

Metrics = dict[str, dict[str, Any]]
"""Metrics are keyed by split and then by score. A score that a model cannot have is absent."""
Splits = Callable[[str], Sequences | None]
"""This function returns the sequences of a split, or None if the data lacks that split.

It also takes "blocks", "laws" and "retrieval", for the sequences that those scores use.
"""
Better = Literal["lower", "higher"] | None
Keys = tuple[str | int, ...]


def dig(value: Any, path: Keys) -> Any:
    """Return what lies at `path` in nested dicts and lists, or None if nothing does."""
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


@dataclass(frozen=True)
class Column:
    """A column of a table shows one number from each run's metrics."""

    key: str
    title: str
    path: Keys
    """These keys lead to the column's number in a result's metrics."""
    about: str = ""
    """The full definition, for the manual and the site."""
    better: Better = "lower"
    decimals: int = 2
    shown: bool = True
    """If this is false, only CSV and JSON have the column."""
    most: float = math.inf
    """A true score cannot be larger than this."""
    over_horizons: bool = False
    """If this is true, `path` leads to a list with an error for each horizon, and the column shows
    their mean. A list that stops at the first horizon gives no number."""
    brief: tuple[str, ...] = ()
    """The short sentences that define the column under a table. Columns may share a sentence,
    which is then printed once."""
    full_title: str = ""
    """The title among the columns of other panels, if `title` is clear only within its own."""

    def read(self, metrics: Metrics) -> float | None:
        found = dig(metrics, self.path)
        if self.over_horizons:
            return fmean(found) if found and len(found) > 1 and None not in found else None
        return found if isinstance(found, int | float) else None


@dataclass(frozen=True)
class Panel:
    """A panel is a group of columns that are shown side by side, under one title."""

    topic: str
    title: str
    about: str
    columns: Sequence[Column]


class OwnScore(BaseModel):
    """A result keeps this much of a user's score, so that its tables need none of that code."""

    about: str
    better: Better
    sha256: str | None


@dataclass
class Scores:
    """This holds all that scoring a model has found."""

    metrics: Metrics = field(default_factory=dict)
    maps: dict[str, list[list[float]]] = field(default_factory=dict)
    """Each map is an a × a summary of the transition matrices, for a figure."""
    skipped: dict[str, str] = field(default_factory=dict)
    """This maps a score's name, in words, to the reason why the data does not allow it."""
    pairs: dict[str, Tensor] = field(default_factory=dict)
    """These are each test sequence's errors one step ahead and, for clips, which clip it shows."""
    own: dict[str, "OwnScore"] = field(default_factory=dict)
    """These are the user's own scores that were asked for, even those that gave nothing."""
    readout_sha256: str | None = None
    """This is the hash of the readout that drew the frames, if the model has no decoder."""
    diverged: str | None = None
    """This names the outputs that are not finite, if they leave the model with no main score."""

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
    """The decorator `score` turns a function into one of these."""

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
        """Return the function whose code is hashed to identify a user's score."""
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
    """Return `value` with None for each number that is not finite, since JSON has none such."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
