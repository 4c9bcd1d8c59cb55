"""Each dataset and tier has a board. A row of it is ranked, or is unranked for one reason."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqsym.baselines.presets import TIERS, Tier
from seqsym.baselines.untrained import BLURRED_LAST
from seqsym.bench.resolve import is_reproduction
from seqsym.bench.standard import DOUBLE_BUDGET, budget
from seqsym.generators.catalog import built_in
from seqsym.generators.recipe import Recipe
from seqsym.leaderboard import marks
from seqsym.leaderboard.entry import Entry, SubmittedRun, read_verified
from seqsym.leaderboard.pictures import picture_path
from seqsym.report.published import published, published_baselines, published_rows
from seqsym.report.rows import (
    LIKE_A_BLUR,
    NEAR_COPY,
    UNRANKED,
    Row,
    averages,
    grouped,
    mark_best,
    mark_like_a_blur,
    network_words,
    rank_key,
)
from seqsym.report.sheets import DASH
from seqsym.report.tables import baselines_of, reproduction_notes, superseded_notes
from seqsym.scores.errors import EQUIVARIANCE, ERRORS, FAR, PREDICTION, UNRELATED
from seqsym.scores.probes import CLASS_PROBE, MLP_PROBE, TRANSITION_PROBE
from seqsym.scores.score import Column, Metrics, Panel
from seqsym.scores.suite import TOLERANCE, panels

HEADLINE = replace(ERRORS, columns=(EQUIVARIANCE, PREDICTION, FAR, UNRELATED))
_PROBES = (TRANSITION_PROBE, MLP_PROBE, CLASS_PROBE)
PROBES = Panel(
    "probes",
    "probes",
    " ".join(sentence for column in _PROBES for sentence in column.brief),
    [replace(column, title=column.full_title or column.title) for column in _PROBES],
)
"""A method that draws no frames shows these scores in the place of the errors."""


@dataclass
class BoardRow(Row):
    results: Sequence[SubmittedRun] = ()
    entry: Entry | None = None
    status: str = ""
    """Published, Reported or Verified. The blur has none."""
    copy: str = ""
    """The identity of the near copy that the row is on, if it is on one."""
    rank: int | None = None
    unranked: str = ""
    """The reason why the row has no rank."""
    picture: Path | None = None
    meanings: dict[str, str] = field(default_factory=dict)
    """What those of its marks mean that `marks.MEANINGS` cannot list."""

    @property
    def anchor(self) -> str:
        """The name of the row's section on its entry's page."""
        return self.results[0].row_name

    def has(self, columns: Iterable[Column]) -> bool:
        return any(column.key in self.values for column in columns)


@dataclass
class Board:
    recipe: Recipe
    tier: Tier
    panels: list[Panel]
    rows: list[BoardRow]
    notes: list[str]
    leader: BoardRow | None
    """The first-ranked row, or None if the board's notes say that its ranks mean little."""

    @property
    def title(self) -> str:
        return f"{self.recipe.name}, {self.tier} tier"

    @property
    def budget(self) -> int:
        return budget(self.recipe, self.tier, method="")

    @property
    def submitted(self) -> list[BoardRow]:
        return [row for row in self.rows if row.entry]

    @property
    def without_errors(self) -> list[BoardRow]:
        """The submitted rows that the headline table leaves out."""
        return [row for row in self.submitted if not row.has(HEADLINE.columns)]

    @property
    def methods(self) -> list[BoardRow]:
        """The rows of its tables, without the blur's."""
        return [r for r in self.having(HEADLINE) if r.kind != "baseline"] + self.without_errors

    def having(self, panel: Panel) -> list[BoardRow]:
        return [row for row in self.rows if row.has(panel.columns)]


def board_panels(runs: Sequence[Metrics]) -> list[Panel]:
    """Lay out the scores that a board may show, which are those that `verify` compares."""
    return [panel for panel in panels(runs) if panel.topic in TOLERANCE]


def boards(entries: Iterable[Entry], folder: Path) -> list[Board]:
    """Return a board for every dataset and tier, even if it is empty."""
    by_name = sorted(entries, key=lambda entry: entry.name)
    rows = [(entry, runs) for entry in by_name for runs in entry.rows()]
    return [
        _board(recipe, tier, [r for r in rows if r[1][0].place[:2] == (name, tier)], folder)
        for name, recipe in built_in().items()
        for tier in TIERS
        if recipe.HAS_STANDARD
    ]


def _board(
    recipe: Recipe, tier: Tier, entries: Sequence[tuple[Entry, list[SubmittedRun]]], folder: Path
) -> Board:
    runs = [run for _, seeds in entries for run in seeds]
    baselines = published_baselines().get(f"{recipe.name} {tier}", {}).get("baselines", {})
    if not baselines and (standard := [run for run in runs if not run.near_copy]):
        baselines = baselines_of(standard)
    curves = published(recipe.name).values() if tier == "paper" else ()
    lengths = [{split: {score: values}} for c in curves for (split, score), values in c.items()]
    layout = board_panels([*(run.metrics for run in runs), *lengths, *baselines.values()])
    columns = [column for panel in layout for column in panel.columns]

    ours = sorted((_submitted(*row, columns, folder) for row in entries), key=rank_key)
    theirs = _published(recipe, columns) if tier == "paper" else []
    _rank([*ours, *theirs], columns)
    comparable = [] if recipe.unlike_the_papers else theirs
    on_standard = [row for row in ours if not row.copy]
    mark_like_a_blur([*on_standard, *comparable], baselines)
    rows = sorted([*on_standard, *theirs], key=lambda row: (row.rank is None, rank_key(row)))
    rows += (blur := _blur(baselines, columns))

    notes = list(_notes(recipe, tier, ours, has_published=bool(theirs)))
    for place, copy in enumerate(grouped((row for row in ours if row.copy), lambda row: row.copy)):
        on_the_copy = baselines_of([run for row in copy for run in row.results])
        mark_like_a_blur(copy, on_the_copy)
        rows += [*copy, *_blur(on_the_copy, columns, copy[0].copy)]
        if place == 0 and not blur:
            mark_like_a_blur(comparable, on_the_copy)
            if any(LIKE_A_BLUR in row.remarks for row in comparable):
                notes.append("The published rows are held against the blur on the near copy.")

    errors = [row.values[PREDICTION.key].mean for row in ours if row.rank and row.has([PREDICTION])]
    unbeaten = bool(blur and errors) and min(errors) >= blur[0].values[PREDICTION.key].mean
    if unbeaten:
        notes.append(
            f"No submitted method predicts better than {BLURRED_LAST}, so their ranks say little."
        )
    says_little = unbeaten or (tier == "quick" and recipe.quick_notice())
    leader = next((row for row in rows if row.rank == 1 and not says_little), None)
    return Board(recipe, tier, layout, rows, notes, leader)


def _submitted(
    entry: Entry, runs: list[SubmittedRun], columns: Sequence[Column], folder: Path
) -> BoardRow:
    first, verified = runs[0], read_verified(folder, entry.name)
    finished = [run for run in runs if run.metrics]
    checks = {run.seed: check for run in finished if (check := verified.check_of(run))}
    meanings = {f"declares {w}": marks.DECLARES for w in first.declares if w not in UNRANKED}
    if 0 < len(checks) < len(finished):
        seeds = f"seed{'s' * (len(checks) > 1)} {' and '.join(map(str, checks))}"
        meanings[f"{seeds} verified"] = marks.SOME_SEEDS
    holds = {
        marks.DOUBLE: first.method in DOUBLE_BUDGET,
        marks.REPRODUCTION: first.standard and is_reproduction(first),
        marks.PUBLIC_ONLY: any(check.fresh_seed is None for check in checks.values()),
    }
    picture = picture_path(folder, entry.name, first)
    row = BoardRow(
        entry.name,
        "run",
        averages([run.metrics for run in runs], columns),
        runs,
        remarks=[*meanings, *(remark for remark in holds if holds[remark])],
        entry=entry,
        status=marks.VERIFIED if len(checks) == len(finished) else marks.REPORTED,
        copy=first.place[2],
        picture=picture if picture.exists() else None,
        meanings=meanings,
    )
    row.unranked = NEAR_COPY if row.copy else row.why_not_learnt
    row.remarks = [remark for remark in row.remarks if remark != row.unranked]
    return row


def _published(recipe: Recipe, columns: Sequence[Column]) -> list[BoardRow]:
    other = recipe.unlike_the_papers and f"other {recipe.unlike_the_papers}"
    return [
        BoardRow(
            row.method,
            row.kind,
            row.values,
            status=marks.PUBLISHED,
            unranked=other,
            meanings={other: marks.OTHER_DATA} if other else {},
        )
        for row in published_rows(recipe.name, columns)
    ]


def _blur(
    baselines: Mapping[str, Metrics], columns: Sequence[Column], copy: str = ""
) -> list[BoardRow]:
    """Return the blur's row, if it is known. It uses no transition, so its errors are all one."""
    if BLURRED_LAST not in baselines:
        return []
    metrics = baselines[BLURRED_LAST]
    keys = (PREDICTION.key, EQUIVARIANCE.key, UNRELATED.key)
    test = dict.fromkeys(keys, metrics["test"][PREDICTION.key])
    values, remarks = averages([metrics | {"test": test}], columns), [NEAR_COPY] if copy else []
    return [
        BoardRow(
            BLURRED_LAST, "baseline", values, remarks=remarks, copy=copy, unranked=marks.BASELINE
        )
    ]


def _rank(rows: Sequence[BoardRow], columns: Sequence[Column]) -> None:
    """Rank the rows that have no reason to go unranked. Equal errors share a rank."""
    for row in rows:
        if not (row.unranked or row.has([EQUIVARIANCE])):
            row.unranked = marks.NO_EQUIVARIANCE
    ranked = [row for row in rows if not row.unranked]
    for row in ranked:
        row.rank = 1 + sum(rank_key(other)[0] < rank_key(row)[0] for other in ranked)
    mark_best(ranked, columns)


def _notes(
    recipe: Recipe, tier: Tier, submitted: Sequence[BoardRow], has_published: bool
) -> Iterator[str]:
    copies = (row for row in submitted if row.copy)
    for alike in grouped(copies, lambda row: row.results[0].near_copy):
        names = ", ".join(row.name for row in alike)
        yield f"On a near copy ({names}): {str(alike[0].results[0].near_copy).removesuffix('.')}."
    if has_published:
        yield from reproduction_notes(submitted)
    if tier == "quick" and published(recipe.name):
        yield (
            "Quick rows have a smaller budget than the paper's, and may have other sources, "
            "so they do not compare with the published scores."
        )
    if tier == "quick" and recipe.quick_notice():
        yield recipe.quick_notice()
    if recipe.CAVEAT:
        yield recipe.CAVEAT
    yield from superseded_notes(submitted)


def key(rows: Sequence[BoardRow], columns: Sequence[Column] = ()) -> dict[str, str]:
    """Return the meaning of each mark that a table of these rows and columns has."""
    meanings = marks.MEANINGS | {word: text for row in rows for word, text in row.meanings.items()}
    used = {word for row in rows for word in (row.status, row.unranked, *row.remarks)}
    used |= {DASH for row in rows if row.has(columns) for c in columns if not row.has([c])}
    return {word: text for word, text in meanings.items() if word in used} | network_words(rows)
