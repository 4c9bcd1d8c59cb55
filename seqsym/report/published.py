"""Two kinds of score ship with seqsym: the paper's, and the baselines' on the standard data."""

import csv
import json
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

from seqsym.files import LEADERBOARD
from seqsym.generators.catalog import built_in
from seqsym.report.rows import Row, Value
from seqsym.scores.score import Column, Metrics

CITATION = "Miyato, Koyama and Fukumizu (NeurIPS 2022)"
BASELINES = "baselines.json"

Curves = dict[tuple[str, str], list[Value]]
"""Curves map a split and a score to that score's value at each horizon."""


@cache
def published(dataset: str) -> dict[str, Curves]:
    """Return the paper's errors on a dataset, by method."""
    methods: dict[str, Curves] = {}
    with (LEADERBOARD / "published.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset]
    for row in sorted(rows, key=lambda row: int(row["horizon"])):
        curves = methods.setdefault(row["method"], {})
        value = Value(float(row["mean"]), float(row["std"]) if row["std"] else None)
        curves.setdefault((row["split"], f"{row['metric']}_error"), []).append(value)
    return methods


def published_rows(dataset: str, columns: Sequence[Column]) -> list[Row]:
    """Return a row for each of the paper's methods that has a value in one of these columns.

    A mean over horizons needs every horizon to have been published. It has no standard deviation,
    since the paper does not give each seed's errors.
    """
    rows = []
    for method, curves in published(dataset).items():
        values, recipe = {}, built_in()[dataset]
        for column in columns:
            match column.path:
                case (str(split), str(score), int(at)) if at < len(curves.get((split, score), [])):
                    values[column.key] = curves[split, score][at]
                case (str(split), str(score)) if column.over_horizons:
                    curve = curves.get((split, score), [])
                    if len(curve) == recipe.lengths.test - recipe.context:
                        values[column.key] = Value(fmean(value.mean for value in curve))
        if values:
            rows.append(Row(f"{method} (published)", "published", values, method=method))
    return rows


@cache
def published_baselines() -> dict[str, Any]:
    """Map "DATASET TIER" to the `identity` of a board's data and the scores of its `baselines`."""
    return json.loads((LEADERBOARD / BASELINES).read_bytes())


def known_baselines(identity: str) -> dict[str, Metrics]:
    """Return the baselines' scores on the data of this identity, or none if it is no board's."""
    boards = published_baselines().values()
    return next((board["baselines"] for board in boards if board["identity"] == identity), {})
