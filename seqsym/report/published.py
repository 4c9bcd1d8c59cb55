"""The figures that the paper's authors published."""

import csv
from functools import cache
from typing import NamedTuple

from seqsym.content import LEADERBOARD

CITATION = "Miyato, Koyama and Fukumizu (NeurIPS 2022)"


class Value(NamedTuple):
    mean: float
    std: float | None = None


Curves = dict[tuple[str, str], list[Value]]
"""Values by horizon, for each (split, score)."""


@cache
def published(dataset: str) -> dict[str, Curves]:
    """By method."""
    methods: dict[str, Curves] = {}
    with (LEADERBOARD / "published.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset]
    for row in sorted(rows, key=lambda row: int(row["horizon"])):
        curves = methods.setdefault(row["method"], {})
        value = Value(float(row["mean"]), float(row["std"]) if row["std"] else None)
        curves.setdefault((row["split"], f"{row['metric']}_error"), []).append(value)
    return methods
