"""From finished runs to an entry."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from seqsym.bench.result import Result
from seqsym.errors import SeqsymError
from seqsym.files import INSTALLED, LEADERBOARD, write_file
from seqsym.leaderboard.board import TABLE, Board, boards, markdown_table
from seqsym.leaderboard.entry import RESULTS, Entry, SubmittedRun
from seqsym.leaderboard.rules import check, objections
from seqsym.report.formats import text
from seqsym.settings import validate


def make_entry(results: Sequence[Result], about: Mapping[str, str | None]) -> Entry:
    fields = set(SubmittedRun.model_fields) - {"maps"}
    runs = [result.model_dump(include=fields) for result in results if not result.changes]
    once = [run for number, run in enumerate(runs) if run not in runs[:number]]
    return _sound(validate(Entry, {**about, "runs": once}, "the entry"))


def _sound(entry: Entry) -> Entry:
    if reasons := [f"{why}." for why in objections(entry)]:
        raise SeqsymError("\n".join(["These runs cannot be submitted.", *reasons]))
    return entry


def _updated(old: Entry, new: Entry) -> Entry:
    """`new`, with whatever of `old` it does not give again."""
    if (method := old.runs[0].method) != new.runs[0].method:
        raise SeqsymError(f"An entry is one method, and {old.name} is {method}. Choose a new name.")
    given = {(run.dataset, run.tier) for run in new.runs}
    kept = [run for run in old.runs if (run.dataset, run.tier) not in given]
    changes = new.model_dump(exclude_none=True, exclude={"runs"}) | {"runs": kept + new.runs}
    return _sound(old.model_copy(update=changes))


def submit(entry: Entry, folder: Path | None, update: bool = False) -> Iterator[str]:
    """Write the entry, and tell where it ranks and what is left to do."""
    loose = folder is None and INSTALLED
    folder = folder or LEADERBOARD
    path = Path(f"{entry.name}.json") if loose else folder / RESULTS / f"{entry.name}.json"
    others = {other.name.lower(): other for other in (check(folder) if folder.exists() else ())}
    old = others.pop(entry.name.lower(), None)
    if (old or path.exists()) and not (update and (old or entry).name == entry.name):
        place = f"by {path}" if path.exists() else "on the leaderboard"
        raise SeqsymError(
            f"The name {entry.name} is taken, {place}. Choose another; "
            "or, if that entry is yours, give its exact name and --update."
        )
    submitted = {(run.dataset, run.tier) for run in entry.runs}
    if old := Entry.load(path) if path.exists() else old:
        entry = _updated(old, entry)
    write_file(path, entry.text())
    everything = boards([*others.values(), entry], folder) if loose else refresh(folder)

    for board in (b for b in everything if (b.recipe.name, b.table.tier) in submitted):
        for standing in (s for s in board.standings if s.entry and s.entry.name == entry.name):
            count = sum(other.rank is not None for other in board.standings)
            place = f"would rank {standing.rank} of {count}" if standing.rank else "has no rank"
            yield f"{text(board.sheet())}\n{entry.name} {place} by equivariance error.\n"
    target = f"leaderboard/{RESULTS}/{path.name}"
    if loose:
        yield f"Wrote {path}. It goes in {target} of your fork of seqsym. Then, there:"
        yield "  seqsym leaderboard build"
    else:
        yield f"Wrote {_near(path)}. To send it in, from your fork of seqsym:"
    files = [target, f"leaderboard/{TABLE}"] if loose else [_near(path), _near(folder / TABLE)]
    yield f"  git switch -c add-{entry.name}\n  git add {shlex.join(files)}"
    yield f"  git commit -m 'Add {entry.name} to the leaderboard'\n  git push -u origin HEAD"
    yield "Then open a pull request."


def _near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def refresh(folder: Path) -> list[Board]:
    """Bring the Markdown table up to date."""
    everything = boards(check(folder), folder)
    write_file(folder / TABLE, markdown_table(everything))
    return everything
