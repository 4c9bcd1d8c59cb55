"""The boards: for each dataset and tier, who ranks where."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqsym.baselines.presets import TIERS
from seqsym.bench.standard import DOUBLE_BUDGET
from seqsym.generators.catalog import built_in
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.entry import Entry, SubmittedRun, read_verified
from seqsym.report import tables
from seqsym.report.formats import markdown
from seqsym.report.sheets import COSTS, Cell, Sheet, cell, costs
from seqsym.report.tables import CITATION, Row, Table, published
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, PREDICTION
from seqsym.scores.score import Column
from seqsym.scores.suite import panels

TABLE = "TABLE.md"
KINDS = {
    "Published": f"The figures of {CITATION}. Their backgrounds and test draws differ from ours.",
    "Reported": "Submitted, and checked against the rules.",
    "Verified": "A maintainer checked the weights' hash and scored them again. The errors agreed "
    "within 1 %, and the probes within 0.02. That checks the scoring, and not the training.",
}


@dataclass
class Standing:
    row: Row
    kind: str
    entry: Entry | None = None
    rank: int | None = None

    @property
    def name(self) -> str:
        return self.row.name.removesuffix(" (published)")

    @property
    def remarks(self) -> str:
        if not self.row.results:
            return ""
        run = self.row.results[0]
        return ", ".join(
            [*(["double budget"] if run.method in DOUBLE_BUDGET else []), *run.declares]
        )


@dataclass
class Board:
    recipe: Recipe
    table: Table
    standings: list[Standing]

    @property
    def title(self) -> str:
        return self.table.title

    def sheet(self) -> Sheet:
        rows = [
            [
                Cell(
                    f"{standing.name} ({standing.remarks})" if standing.remarks else standing.name
                ),
                Cell(str(standing.rank or "")),
                Cell(standing.kind),
                *(cell(standing.row, column) for column in (EQUIVARIANCE, PREDICTION)),
                *costs(standing.row),
            ]
            for standing in self.standings
        ]
        header = ["method", "rank", "kind", EQUIVARIANCE.title, PREDICTION.title, *COSTS]
        return Sheet(self.title, header, [rows], self.table.notes)


def boards(entries: Iterable[Entry], folder: Path) -> list[Board]:
    """One for every dataset and tier, even if it is empty."""
    rows = [(entry, runs) for entry in entries for runs in entry.rows()]
    return [
        _board(
            recipe,
            tier,
            [(e, runs) for e, runs in rows if (runs[0].dataset, runs[0].tier) == (name, tier)],
            folder,
        )
        for name, recipe in built_in().items()
        for tier in TIERS
    ]


def _board(
    recipe: Recipe, tier: str, rows: Sequence[tuple[Entry, list[SubmittedRun]]], folder: Path
) -> Board:
    curves = published(recipe.name).values() if tier == "paper" else ()
    lengths = [{split: {score: values}} for c in curves for (split, score), values in c.items()]
    layout = panels([*(run.metrics for _, runs in rows for run in runs), *lengths])
    columns = [column for panel in layout for column in panel.columns]

    standings = list(_submitted(rows, columns, folder))
    paper = tables.published_rows(recipe.name, columns) if tier == "paper" else []
    theirs = [Standing(row, "Published") for row in paper]
    other_data = recipe.unlike_the_papers
    ranked = sorted(standings + ([] if other_data else theirs), key=_order)
    for standing in ranked:
        if EQUIVARIANCE.key in standing.row.values:
            standing.rank = 1 + sum(_order(other)[0] < _order(standing)[0] for other in ranked)
    tables.mark_best([standing.row for standing in ranked], columns)
    baselines = tables.baseline_rows(rows[0][1][0], columns) if rows else []
    ranked += sorted(theirs, key=_order) if other_data else []
    ranked += [Standing(row, "No training") for row in baselines]

    notes = tables.centring_notes(s.row for s in standings) if paper else []
    if other_data and paper:
        notes.append(f"The published rows used other {other_data}, so they have no rank.")
    if recipe.CAVEAT:
        notes.append(recipe.CAVEAT)
    if unbeaten := _unbeaten(baselines, [standing.row for standing in standings]):
        notes.append(
            f"No submitted method predicts better than {unbeaten.name}, which needs no training, "
            "so their ranks say little."
        )
    return Board(
        recipe, Table(recipe.name, tier, [], layout, [s.row for s in ranked], notes), ranked
    )


def _submitted(
    rows: Sequence[tuple[Entry, list[SubmittedRun]]], columns: Sequence[Column], folder: Path
) -> Iterator[Standing]:
    for entry, runs in rows:
        checked = read_verified(folder, entry.name).runs
        verified = all(run.content_hash() in checked for run in runs if run.metrics)
        row = Row(entry.name, "run", tables.averages([run.metrics for run in runs], columns), runs)
        yield Standing(row, "Verified" if verified else "Reported", entry)


def _unbeaten(baselines: Sequence[Row], rows: Sequence[Row]) -> Row | None:
    """The best baseline, if some of the rows predict and none of them does better."""
    key = PREDICTION.key
    rivals = [row for row in rows if key in row.values]
    if not rivals:
        return None
    best = min([*baselines, *rivals], key=lambda row: row.values[key].mean)
    return best if best.kind == "baseline" else None


def _order(standing: Standing) -> tuple[float, ...]:
    keys = (EQUIVARIANCE.key, PREDICTION.key, "transition_probe")
    return tuple(standing.row.values.get(key, (math.inf,))[0] for key in keys)


def markdown_table(all_boards: Iterable[Board]) -> str:
    head = [
        "# Leaderboard",
        "Written by `seqsym leaderboard build`. Rows are ranked by equivariance error, and show "
        f"the mean ± standard deviation over seeds. {ERRORS.about}",
        "\n".join(f"- **{kind}**: {meaning}" for kind, meaning in KINDS.items()),
    ]
    filled = (markdown(board.sheet()) for board in all_boards if board.standings)
    return "\n\n".join([*head, *filled]) + "\n"
