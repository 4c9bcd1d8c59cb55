"""The boards: for each dataset and tier, who ranks where."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqsym.baselines.presets import TIERS, Tier, Training, load_preset
from seqsym.baselines.registry import find_method
from seqsym.bench.result import Result
from seqsym.bench.standard import DOUBLE_BUDGET, budget
from seqsym.generators.catalog import built_in, methods_in_paper
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.entry import Entry, SubmittedRun, published_baselines, read_verified
from seqsym.report import tables
from seqsym.report.formats import markdown
from seqsym.report.sheets import COSTS, DASH, Cell, Sheet, cell, costs
from seqsym.report.tables import CITATION, Row, Table, published, rank_key
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, PREDICTION
from seqsym.scores.score import Column, Panel
from seqsym.scores.suite import GLOSSARY, panels

TABLE = "TABLE.md"
KINDS = {
    "Published": f"The scores of {CITATION}. Their test draws differ from ours.",
    "Reported": "Submitted, and checked against the rules.",
    "Verified": "A maintainer checked the weights' hash and scored them again, and the scores "
    "agreed. That checks the scoring, and not the training.",
    "No training": GLOSSARY["baselines"],
}
MARKS = {
    "±": "The standard deviation over seeds, after their mean.",
    "bold": "The best of its column.",
    DASH: "A score that the method cannot have, or that was not published. A method with no "
    "equivariance error has no rank.",
    "double budget": "As in the paper, SimCLR and CPC may train on twice as many sequences.",
    "reproduction": "The paper's own network and training, run by seqsym.",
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
        remarks = ["double budget"] if run.method in DOUBLE_BUDGET else []
        return ", ".join(
            [*remarks, *(["reproduction"] if is_reproduction(run) else []), *run.declares]
        )


def is_reproduction(run: Result) -> bool:
    """Whether it is one of the paper's own runs, with no change to its preset or its budget."""
    if (
        run.tier != "paper"
        or run.preset != "paper"
        or run.method not in methods_in_paper(run.dataset)
    ):
        return False
    size = built_in()[run.dataset].paper
    usual = load_preset(find_method(run.method), "paper") | {
        "steps": size.steps,
        "paper.width": size.width,
        "paper.blocks": size.blocks,
    }
    added = run.settings.keys() & {*Training.ADDED, "centring", "background"}
    return not added and all(run.settings.get(key) == value for key, value in usual.items())


@dataclass
class Board:
    recipe: Recipe
    table: Table
    standings: list[Standing]
    leader: Standing | None
    """None where the board's own notes say that its ranks mean little."""

    @property
    def budget(self) -> int:
        return budget(self.recipe, self.table.tier, method="")

    def having(self, panel: Panel) -> list[Standing]:
        return [s for s in self.standings if any(c.key in s.row.values for c in panel.columns)]

    def key(self) -> dict[str, str]:
        """What the words and the marks on this board mean."""
        used = {word for s in self.standings for word in (s.kind, *s.remarks.split(", "))}
        return {
            word: text
            for word, text in (KINDS | MARKS).items()
            if word in {*used, "±", "bold", DASH}
        }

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
        if recipe.HAS_STANDARD
    ]


def _board(
    recipe: Recipe, tier: Tier, rows: Sequence[tuple[Entry, list[SubmittedRun]]], folder: Path
) -> Board:
    curves = published(recipe.name).values() if tier == "paper" else ()
    lengths = [{split: {score: values}} for c in curves for (split, score), values in c.items()]
    ours = published_baselines().get(f"{recipe.name} {tier}", {}).get("baselines", {})
    scores = ours or (rows[0][1][0].baselines if rows else {})
    layout = panels(
        [*(run.metrics for _, runs in rows for run in runs), *lengths, *scores.values()]
    )
    columns = [column for panel in layout for column in panel.columns]

    standings = list(_submitted(rows, columns, folder))
    paper = tables.published_rows(recipe.name, columns) if tier == "paper" else []
    # Some were published only by horizon, on the long split: those are in the plots alone.
    plotted = [row for row in paper if math.isinf(min(rank_key(row)))]
    theirs = [Standing(row, "Published") for row in paper if row not in plotted]
    other_data = recipe.unlike_the_papers
    ranked = sorted(standings + ([] if other_data else theirs), key=_order)
    for standing in ranked:
        if EQUIVARIANCE.key in standing.row.values:
            standing.rank = 1 + sum(_order(other)[0] < _order(standing)[0] for other in ranked)
    tables.mark_best([standing.row for standing in ranked], columns)
    baselines = tables.baseline_rows(scores, columns)
    ranked += sorted(theirs, key=_order) if other_data else []
    ranked += [Standing(row, "No training") for row in baselines]

    notes = tables.centring_notes(s.row for s in standings) if paper else []
    if tier == "quick" and published(recipe.name):
        notes.append(
            "Quick rows have a smaller budget than the paper's, and may have other sources, "
            "so they do not compare with the published scores."
        )
    if tier == "quick" and recipe.quick_notice():
        notes.append(recipe.quick_notice())
    if other_data and paper:
        notes.append(f"The published rows used other {other_data}, so they have no rank.")
    if recipe.CAVEAT:
        notes.append(recipe.CAVEAT)
    if unbeaten := _unbeaten(baselines, [standing.row for standing in standings]):
        notes.append(
            f"No submitted method predicts better than {unbeaten.name}, which needs no training, "
            "so their ranks say little."
        )
    table = Table(recipe.name, tier, [], layout, [*(s.row for s in ranked), *plotted], notes)
    disowned = unbeaten or (tier == "quick" and recipe.quick_notice())
    leader = next((s for s in ranked if s.rank == 1 and not disowned), None)
    return Board(recipe, table, ranked, leader)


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
    return rank_key(standing.row)


def markdown_table(all_boards: Iterable[Board]) -> str:
    head = [
        "# Leaderboard",
        "Written by `seqsym leaderboard build`. Rows are ranked by equivariance error, and show "
        f"the mean ± standard deviation over seeds. {ERRORS.about}",
        "\n".join(f"- **{kind}**: {meaning}" for kind, meaning in (KINDS | MARKS).items()),
    ]
    filled = (
        markdown(board.sheet())
        for board in all_boards
        if any(s.row.kind != "baseline" for s in board.standings)
    )
    return "\n\n".join([*head, *filled]) + "\n"
