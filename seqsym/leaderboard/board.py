"""Each dataset and tier has a board, which ranks its rows and sets the other kinds beside them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqsym.baselines.presets import TIERS, Tier
from seqsym.bench.resolve import is_reproduction
from seqsym.bench.standard import DOUBLE_BUDGET, budget
from seqsym.generators.catalog import built_in
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard.entry import Entry, SubmittedRun, read_verified
from seqsym.leaderboard.strips import strip_path
from seqsym.report.formats import markdown
from seqsym.report.published import CITATION, published, published_baselines, published_rows
from seqsym.report.rows import (
    LIKE_A_BLUR,
    NEAR_COPY,
    NETWORK_WORDS,
    REMARKS,
    UNRANKED,
    Row,
    averages,
    baseline_rows,
    blur_error,
    grouped,
    mark_best,
    mark_like_a_blur,
    network_words,
    rank_key,
)
from seqsym.report.sheets import COSTS, DASH, Cell, Sheet, cell, costs, legend
from seqsym.report.tables import Table, baselines_of, reproduction_notes, superseded_notes
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, FAR, PREDICTION, UNRELATED
from seqsym.scores.score import Column, Metrics, Panel
from seqsym.scores.suite import GLOSSARY, panels

TABLE = "TABLE.md"
HEADLINE = (EQUIVARIANCE, PREDICTION, FAR, UNRELATED)
KINDS = {
    "Published": f"These are the scores of {CITATION}. Their test draws differ from ours.",
    "Reported": "The row was submitted, and is within the rules.",
    "Verified": "A maintainer checked the hash of every seed's weights and scored them again, on "
    "the public splits and on fresh sequences, and the scores agreed. That checks the scoring, and "
    "not the training. A row with only some seeds verified says which.",
    "No training": GLOSSARY["baselines"],
}
PUBLIC_ONLY = "no fresh sequences"
MARKS = {
    "±": "The standard deviation over seeds follows their mean.",
    "bold": "This is the best of the ranked rows in its column.",
    DASH: "The method cannot have this score, or it was not published. A method with no "
    "equivariance error has no rank.",
    **REMARKS,
    "double budget": "As in the paper, SimCLR and CPC may train on twice as many sequences.",
    "reproduction": "This is the paper's own network and training, run by seqsym.",
    PUBLIC_ONLY: "The weights were verified on the public splits alone, since the data allowed no "
    "fresh sequences, or the method has no errors to compare. A "
    "model that had learnt those splits by heart would have passed.",
}


@dataclass
class Standing:
    """A standing is a row in its place on a board."""

    name: str
    row: Row
    kind: str
    """This is one of `KINDS`."""
    entry: Entry | None = None
    runs: Sequence[SubmittedRun] = ()
    rank: int | None = None
    strip: Path | None = None

    @property
    def copy(self) -> str:
        """Return the identity of the near copy that the row is on, or "" if it is on none."""
        return self.runs[0].place[2] if self.runs else ""

    @property
    def method(self) -> str:
        """Return the name of the row's method, which several entries may share."""
        return self.runs[0].method if self.runs else self.name

    @property
    def anchor(self) -> str:
        """Return the name of the row's section on its entry's page."""
        return self.runs[0].row_name


@dataclass
class Board:
    recipe: Recipe
    table: Table
    standings: list[Standing]
    leader: Standing | None
    """This is the first-ranked row, or None if the board's notes say that its ranks mean little."""

    @property
    def budget(self) -> int:
        return budget(self.recipe, self.table.tier, method="")

    def having(self, panel: Panel) -> list[Standing]:
        """Return the standings that have one of a panel's scores."""
        return [s for s in self.standings if any(c.key in s.row.values for c in panel.columns)]

    def key(self) -> dict[str, str]:
        """Return the meaning of each word and mark on this board."""
        used = {word for s in self.standings for word in (s.kind, *s.row.remarks)}
        used |= {"±", "bold", DASH}
        marks = {word: text for word, text in (KINDS | MARKS).items() if word in used}
        return marks | network_words(standing.row for standing in self.standings)

    @property
    def title(self) -> str:
        return self.table.title

    def sheet(self) -> Sheet:
        rows = [
            [
                Cell(standing.name),
                Cell(str(standing.rank or "")),
                Cell(standing.kind),
                *(cell(standing.row, column) for column in HEADLINE),
                Cell(", ".join(standing.row.remarks)),
                *costs(standing.row),
            ]
            for standing in self.standings
        ]
        header = ["method", "rank", "kind", *(c.title for c in HEADLINE), "remarks", *COSTS]
        return Sheet(self.title, header, [rows], self.table.notes)


def boards(entries: Iterable[Entry], folder: Path) -> list[Board]:
    """Return a board for every dataset and tier, even if it is empty."""
    rows = [(entry, runs) for entry in entries for runs in entry.rows()]
    return [
        _board(recipe, tier, [r for r in rows if r[1][0].place[:2] == (name, tier)], folder)
        for name, recipe in built_in().items()
        for tier in TIERS
        if recipe.HAS_STANDARD
    ]


def _board(
    recipe: Recipe, tier: Tier, rows: Sequence[tuple[Entry, list[SubmittedRun]]], folder: Path
) -> Board:
    runs = [run for _, seeds in rows for run in seeds]
    baselines = published_baselines().get(f"{recipe.name} {tier}", {}).get("baselines", {})
    if not baselines and (standard := [run for run in runs if not run.near_copy]):
        baselines = baselines_of(standard)
    curves = published(recipe.name).values() if tier == "paper" else ()
    lengths = [{split: {score: values}} for c in curves for (split, score), values in c.items()]
    layout = panels([*(run.metrics for run in runs), *lengths, *baselines.values()])
    columns = [column for panel in layout for column in panel.columns]

    submitted = [_submitted(entry, seeds, columns, folder) for entry, seeds in rows]
    submitted.sort(key=_order)
    ours = [standing for standing in submitted if not standing.copy]
    paper = published_rows(recipe.name, columns) if tier == "paper" else []
    # Some methods were published only by horizon, on the long split. Only the plots show those.
    plotted = [row for row in paper if math.isinf(min(rank_key(row)))]
    theirs = [
        Standing(row.name.removesuffix(" (published)"), row, "Published")
        for row in sorted(paper, key=rank_key)
        if row not in plotted
    ]
    comparable = [] if recipe.unlike_the_papers else theirs
    ranked = _ranked([*(s for s in ours if s.row.learnt_its_motion), *comparable], columns)
    standings = [*ranked, *(s for s in (*theirs, *ours) if s not in ranked)]
    standings += _beside_baselines([*ours, *comparable], baselines, columns)

    notes = list(_notes(recipe, tier, submitted, has_published=bool(paper)))
    copies = grouped((s for s in submitted if s.copy), lambda standing: standing.copy)
    for copy in copies:
        on_the_copy = baselines_of([run for standing in copy for run in standing.runs])
        standings += _near_copy(copy, on_the_copy, columns)
        if comparable and copy is copies[0] and blur_error(baselines) is None:
            mark_like_a_blur([standing.row for standing in comparable], on_the_copy)
            if any(LIKE_A_BLUR in standing.row.remarks for standing in comparable):
                notes.append("The published rows are held against the blur on the near copy.")
    if unbeaten := _unbeaten(baseline_rows(baselines, columns), [s.row for s in ranked if s.entry]):
        notes.append(
            f"No submitted method predicts better than {unbeaten.name}, which needs no training, "
            "so their ranks say little."
        )
    table = Table(recipe.name, tier, [], layout, [*(s.row for s in standings), *plotted], notes)
    disowned = unbeaten or (tier == "quick" and recipe.quick_notice())
    leader = next((s for s in ranked if s.rank == 1 and not disowned), None)
    return Board(recipe, table, standings, leader)


def _submitted(
    entry: Entry, runs: list[SubmittedRun], columns: Sequence[Column], folder: Path
) -> Standing:
    first, records = runs[0], read_verified(folder, entry.name).runs
    finished = [run for run in runs if run.metrics]
    checks = {run.seed: check for run in finished if (check := records.get(run.content_hash()))}
    verified = len(checks) == len(finished)
    some = f"seed{'s' * (len(checks) > 1)} {' and '.join(map(str, checks))} verified"
    remarks = {
        NEAR_COPY: first.near_copy,
        "double budget": first.method in DOUBLE_BUDGET,
        "reproduction": first.standard and is_reproduction(first),
        **{f"declares {word}": word not in UNRANKED for word in first.declares},
        some: checks and not verified,
        PUBLIC_ONLY: any(check.fresh_seed is None for check in checks.values()),
    }
    values = averages([run.metrics for run in runs], columns)
    row = Row(entry.name, "run", values, runs, remarks=[w for w, holds in remarks.items() if holds])
    kind, strip = "Verified" if verified else "Reported", strip_path(folder, entry.name, first)
    return Standing(entry.name, row, kind, entry, runs, strip=strip if strip.exists() else None)


def _ranked(standings: list[Standing], columns: Sequence[Column]) -> list[Standing]:
    """Put standings in order, and give a rank to each that has an equivariance error."""
    for standing in standings:
        if EQUIVARIANCE.key in standing.row.values:
            standing.rank = 1 + sum(_order(other)[0] < _order(standing)[0] for other in standings)
    mark_best([standing.row for standing in standings], columns)
    return sorted(standings, key=_order)


def _beside_baselines(
    standings: Sequence[Standing], baselines: dict[str, Metrics], columns: Sequence[Column]
) -> list[Standing]:
    """Mark the standings that do not beat the blur, and return those of the baselines."""
    mark_like_a_blur([standing.row for standing in standings], baselines)
    return [Standing(row.name, row, "No training") for row in baseline_rows(baselines, columns)]


def _near_copy(
    standings: list[Standing], baselines: dict[str, Metrics], columns: Sequence[Column]
) -> Iterator[Standing]:
    """Yield the rows on one near copy and then its own baselines, all named for the plots."""
    for standing in [*standings, *_beside_baselines(standings, baselines, columns)]:
        standing.row.name += f" ({NEAR_COPY})"
        standing.row.remarks = list(dict.fromkeys([NEAR_COPY, *standing.row.remarks]))
        yield standing


def _notes(
    recipe: Recipe, tier: Tier, submitted: Sequence[Standing], has_published: bool
) -> Iterator[str]:
    copies = (standing for standing in submitted if standing.copy)
    for alike in grouped(copies, lambda standing: standing.runs[0].near_copy):
        names = ", ".join(standing.name for standing in alike)
        yield f"On a near copy ({names}): {str(alike[0].runs[0].near_copy).removesuffix('.')}."
    if has_published:
        yield from reproduction_notes(standing.row for standing in submitted)
    if tier == "quick" and published(recipe.name):
        yield (
            "Quick rows have a smaller budget than the paper's, and may have other sources, "
            "so they do not compare with the published scores."
        )
    if tier == "quick" and recipe.quick_notice():
        yield recipe.quick_notice()
    if recipe.unlike_the_papers and has_published:
        yield f"The published rows used other {recipe.unlike_the_papers}, so they have no rank."
    if recipe.CAVEAT:
        yield recipe.CAVEAT
    yield from superseded_notes(standing.row for standing in submitted)


def _unbeaten(baselines: Sequence[Row], rows: Sequence[Row]) -> Row | None:
    """Return the best baseline, if some of the rows predict and none of them does better."""
    key = PREDICTION.key
    rivals = [row for row in rows if key in row.values]
    if not rivals:
        return None
    best = min([*baselines, *rivals], key=lambda row: row.values[key].mean)
    return best if best.kind == "baseline" else None


def _order(standing: Standing) -> tuple[float, ...]:
    return rank_key(standing.row)


def markdown_table(all_boards: Iterable[Board]) -> str:
    """Return the text of TABLE.md, which has every board that has more than baselines."""
    head = [
        "# Leaderboard",
        "`seqsym leaderboard build` writes this file. Rows are ranked by equivariance error, and "
        "show the mean ± standard deviation over seeds.",
        "\n".join(f"- {line}" for line in legend(ERRORS)),
        "These words and marks describe the rows.",
        "\n".join(f"- **{w}**: {text}" for w, text in (KINDS | MARKS | NETWORK_WORDS).items()),
    ]
    filled = (
        markdown(board.sheet())
        for board in all_boards
        if any(s.row.kind != "baseline" for s in board.standings)
    )
    return "\n\n".join([*head, *filled]) + "\n"
