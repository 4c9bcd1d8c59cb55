"""Finds the leaderboard's rows that a user names in the place of runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from seqsym.bench.result import Result
from seqsym.errors import SeqsymError, unknown
from seqsym.files import LEADERBOARD
from seqsym.leaderboard.entry import RESULTS, Entry, SubmittedRun, entry_paths
from seqsym.leaderboard.pretrained import load_shipped, shipped, shipped_run_of, weights_path
from seqsym.report.tables import scored_on


class EntryRow(NamedTuple):
    """The seeds of one entry on one board."""

    name: str
    seeds: list[SubmittedRun]

    @property
    def full_name(self) -> str:
        """Return a name such as `nft-compact@mnist-paper`, which no other row has."""
        return _full_name(self.name, self.seeds[0])

    @property
    def with_weights(self) -> SubmittedRun | None:
        """Return the seed whose weights ship with seqsym, if there is one."""
        return next((run for run in self.seeds if weights_path(self.name, run).exists()), None)

    def model(self) -> nn.Module:
        if (run := self.with_weights) is None:
            raise _no_weights([self])
        return load_shipped(self.name, run)


def all_rows(folder: Path) -> list[EntryRow]:
    if not (paths := entry_paths(folder)):
        raise SeqsymError(f"{folder} is no leaderboard: it has no entry in {RESULTS}/.")
    return [row for path in paths for row in _rows_in(path)]


def name_of(given: Any) -> str | None:
    """Return the name that `find_rows` takes, if this is a row's name or a shipped model.

    A string is a path if that exists.
    """
    if isinstance(given, str):
        return None if Path(given).expanduser().exists() else given
    found = shipped_run_of(given) if isinstance(given, nn.Module) else None
    return _full_name(*found) if found else None


def find_rows(
    names: Sequence[str],
    beside: Sequence[Result] = (),
    dataset: str | None = None,
    need_weights: bool = False,
) -> list[EntryRow]:
    """Return the row that each name means.

    A full name means one row. An entry's name means its row on `dataset` that was scored on the
    same test data as the results `beside` it, or with none of those, as the other rows.
    """
    choices = {name: _rows_named(name) for name in names}
    named = {name: rows[0] for name, rows in choices.items() if name == rows[0].full_name}
    firsts = [row.seeds[0] for row in named.values()]
    beside = beside or [run for run in firsts if dataset in (None, run.dataset)]
    wanted, fitting = set(map(scored_on, beside)), {}
    for name, rows in choices.items():
        fitting[name] = [
            row
            for row in rows
            if name in named
            or (dataset in (None, row.seeds[0].dataset) and (not wanted or _data(row) in wanted))
        ]
        if not fitting[name]:
            where = (
                "that was scored on the same test data as the rest" if wanted else f"on {dataset}"
            )
            raise SeqsymError(f"{name} has no row {where}. Its rows are {_listed(rows)}.")
        if need_weights:
            if not (usable := [row for row in fitting[name] if row.with_weights]):
                raise _no_weights(fitting[name])
            fitting[name] = usable

    undecided = {name: rows for name, rows in fitting.items() if name not in named}
    for name, rows in undecided.items():
        shared = [
            row for row in rows if all(_data(row) in map(_data, o) for o in undecided.values())
        ]
        if len(shared) != 1:
            fault = "could mean several rows" if shared else "shares no test data with the rest"
            raise SeqsymError(f"{name} {fault}. Name one of {_listed(shared or rows)}.")
        named[name] = shared[0]
    return [named[name] for name in names]


def _rows_named(name: str) -> list[EntryRow]:
    entry, at, _ = name.partition("@")
    paths = {path.stem: path for path in entry_paths(LEADERBOARD)}
    if entry not in paths:
        raise unknown("folder or leaderboard row", name, paths)
    rows = _rows_in(paths[entry])
    if not (found := [row for row in rows if not at or row.full_name == name]):
        raise unknown("leaderboard row", name, (row.full_name for row in rows))
    return found


def _rows_in(path: Path) -> list[EntryRow]:
    entry = Entry.load(path)
    return [EntryRow(entry.name, seeds) for seeds in entry.rows()]


def _full_name(entry: str, run: SubmittedRun) -> str:
    return f"{entry}@{run.row_name}"


def _data(row: EntryRow) -> str:
    return scored_on(row.seeds[0])


def _listed(rows: Sequence[EntryRow]) -> str:
    return ", ".join(row.full_name for row in rows)


def _no_weights(rows: Sequence[EntryRow]) -> SeqsymError:
    others = ", ".join(_full_name(name, run) for name, run, _ in shipped())
    return SeqsymError(
        f"This needs a model's weights, and seqsym has only the scores of {_listed(rows)}. "
        f"Train that method with `seqsym bench`, or name a row whose weights ship: {others}."
    )
