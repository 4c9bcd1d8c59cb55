"""Submitting turns finished runs into an entry, and writes it into a leaderboard."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from seqsym.bench.result import Result
from seqsym.errors import SeqsymError
from seqsym.files import INSTALLED, LEADERBOARD, write_file
from seqsym.generators.catalog import built_in
from seqsym.leaderboard.board import TABLE, Board, boards, markdown_table
from seqsym.leaderboard.entry import RESULTS, Entry, SubmittedRun, Verified, verified_path
from seqsym.leaderboard.rules import check, objections
from seqsym.leaderboard.strips import STRIPS, pictured
from seqsym.report.formats import text
from seqsym.report.rows import BESIDE
from seqsym.settings import validate


def make_entry(
    results: Sequence[Result], about: Mapping[str, str | None], near_copy: str | None = None
) -> Entry:
    """Make an entry of these results, with the name and the other words in `about`.

    `near_copy` says how the source differs, for the runs that are standard in all but that.
    """
    fields = set(SubmittedRun.model_fields) - {"maps", "near_copy"}
    results = [result for result in results if not result.changes]
    copies = {
        frozenset(source.sha256 for source in result.data.sources.values() if not source.published)
        for result in results
        if result.other_sources
    }
    if near_copy is not None and len(copies) > 1:
        raise SeqsymError(
            f"--near-copy describes one source, and these runs have {len(copies)}. Submit the runs "
            "of each source with a sentence of their own, and add the later ones with --update."
        )
    if near_copy is not None and all(result.standard for result in results):
        raise SeqsymError("These runs have the standard sources, so leave out --near-copy.")
    runs = [
        result.model_dump(include=fields) | {"near_copy": _how_it_differs(result, near_copy)}
        for result in results
    ]
    once = [run for number, run in enumerate(runs) if run not in runs[:number]]
    return _sound(validate(Entry, {**about, "runs": once}, "the entry"))


def _how_it_differs(result: Result, said: str | None) -> str | None:
    """Return a run's sentence about its near copy. For our own near copies, we know it."""
    if result.standard:
        return None
    known = built_in()[result.dataset].NEAR_COPIES if result.dataset in built_in() else {}
    return known.get(result.other_sources[0], said) if result.other_sources else said


def _sound(entry: Entry) -> Entry:
    if reasons := [f"{why}." for why in objections(entry)]:
        raise SeqsymError("\n".join(["These runs cannot be submitted.", *reasons]))
    return entry


def _updated(old: Entry, new: Entry) -> Entry:
    """Return the new entry, with all the rows and words of the old one that it does not replace."""
    if (method := old.runs[0].method) != new.runs[0].method:
        raise SeqsymError(f"An entry is one method, and {old.name} is {method}. Choose a new name.")
    given = {run.place for run in new.runs}
    kept = [run for run in old.runs if run.place not in given]
    changes = new.model_dump(exclude_none=True, exclude={"runs", "keeps_name"}) | {
        "runs": kept + new.runs
    }
    return _sound(old.model_copy(update=changes))


def submit(
    entry: Entry, strips: Mapping[str, bytes], folder: Path | None, update: bool = False
) -> Iterator[str]:
    """Write the entry and its rows' strips, and tell where it ranks and what is left to do."""
    loose = folder is None and INSTALLED
    folder = folder or LEADERBOARD
    path = Path(f"{entry.name}.json") if loose else folder / RESULTS / f"{entry.name}.json"
    others = {other.name.lower(): other for other in check(folder)}
    old = others.pop(entry.name.lower(), None)
    if (old or path.exists()) and not (update and (old or entry).name == entry.name):
        place = f"by {path}" if path.exists() else "on the leaderboard"
        raise SeqsymError(
            f"The name {entry.name} is taken, {place}. Choose another; "
            "or, if that entry is yours, give its exact name and --update."
        )
    submitted = {run.place for run in entry.runs}
    pictures = Path(f"{entry.name}-{STRIPS}") if loose else folder / STRIPS / entry.name
    replaced = {run.row_name for run in entry.runs}
    if old := Entry.load(path) if path.exists() else old:
        # A row that comes again with the same runs keeps its strip, which `verify` may have drawn.
        before = {run.content_hash() for run in old.runs}
        same = {run.row_name for run in pictured(entry) if run.content_hash() in before}
        replaced -= {name for name in same if (pictures / f"{name}.png").exists()}
        entry = _updated(old, entry)
    write_entry(entry, path)
    for name in replaced:
        if name in strips:
            write_file(pictures / f"{name}.png", strips[name])
        else:
            (pictures / f"{name}.png").unlink(missing_ok=True)
    everything = boards([*others.values(), entry], folder) if loose else refresh(folder)

    for board in everything:
        for standing in board.standings:
            if standing.name != entry.name or not any(r.place in submitted for r in standing.runs):
                continue
            count = sum(other.rank is not None for other in board.standings)
            place = f"would rank {standing.rank} of {count}" if standing.rank else "has no rank"
            place += " by equivariance error"
            if aside := [r for r in standing.row.remarks if r in BESIDE]:
                place = f"has no rank, and stands beside the ranking: {', '.join(aside)}"
            yield f"{text(board.sheet())}\n{entry.name} {place}.\n"
    target = f"leaderboard/{RESULTS}/{path.name}"
    files = [target, f"leaderboard/{TABLE}"] if loose else [_near(path), _near(folder / TABLE)]
    if pictures.exists():
        files.append(f"leaderboard/{STRIPS}/{entry.name}" if loose else _near(pictures))
    if loose:
        also = f", and the files of {pictures} go in {files[-1]}" if pictures.exists() else ""
        yield f"Wrote {path}. It goes in {target} of your fork of seqsym{also}. Then, there:"
        yield "  seqsym leaderboard build"
    else:
        yield f"Wrote {_near(path)}. To send it in, from your fork of seqsym:"
    yield f"  git switch -c add-{entry.name}\n  git add {shlex.join(files)}"
    yield f"  git commit -m 'Add {entry.name} to the leaderboard'\n  git push -u origin HEAD"
    yield "Then open a pull request."


def write_entry(entry: Entry, path: Path) -> None:
    """Write an entry, and its marks too, since their keys depend on the format of its file."""
    if (marks := verified_path(path.parent.parent, entry.name)).exists():
        Verified.read_file(marks).write_file(marks)
    write_file(path, entry.text())


def _near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def refresh(folder: Path) -> list[Board]:
    """Bring the Markdown table up to date, and return the boards."""
    everything = boards(check(folder), folder)
    (folder / RESULTS).mkdir(exist_ok=True)  # A new leaderboard is known by this folder.
    write_file(folder / TABLE, markdown_table(everything))
    return everything
