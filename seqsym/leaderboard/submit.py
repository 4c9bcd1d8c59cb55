"""Submitting turns finished runs into an entry, and writes it into a leaderboard."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from seqsym.bench.config import Config
from seqsym.bench.result import Result
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import INSTALLED, LEADERBOARD, cache_dir, locked, write_file
from seqsym.generators.catalog import built_in
from seqsym.leaderboard.board import Board, boards
from seqsym.leaderboard.entry import RESULTS, Entry, SubmittedRun, Verified, editing, verified_path
from seqsym.leaderboard.pictures import PICTURES, pictured
from seqsym.leaderboard.rules import check, objections, other_baselines
from seqsym.leaderboard.table import TABLE, board_sheets, markdown_table
from seqsym.report.formats import text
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
    return validate(Entry, {**about, "code_files": _code_files(results), "runs": once}, "the entry")


def _code_files(results: Sequence[Result]) -> dict[str, str]:
    """Say where the user's code lies below the current folder. Of others, give the file's name."""
    found = {}
    for result in (result for result in results if (result.folder / Config.FILE).exists()):
        config = Config.read(result.folder)
        named = ((config.method, config.code), (str(config.options.get("network")), config.network))
        for name, code in named:
            if code and code.reference:
                path = Path(_near(Path(code.reference)))
                found[name] = path.name if path.is_absolute() else path.as_posix()
    return found


def _how_it_differs(result: Result, said: str | None) -> str | None:
    """Return a run's sentence about its near copy. For our own near copies, we know it."""
    if result.standard:
        return None
    known = built_in()[result.dataset].NEAR_COPIES if result.dataset in built_in() else {}
    return known.get(result.other_sources[0], said) if result.other_sources else said


def submit(
    entry: Entry, picture_of: Callable[[SubmittedRun], bytes], folder: Path | None, update: bool
) -> Iterator[str]:
    """Write the entry and its rows' pictures, and tell where it ranks and what is left to do."""
    loose = folder is None and INSTALLED  # An installed package's files must stay as they are.
    folder = folder or LEADERBOARD
    path = Path(f"{entry.name}.json") if loose else folder / RESULTS / f"{entry.name}.json"
    pictures = Path(f"{entry.name}-{PICTURES}") if loose else folder / PICTURES / entry.name
    with locked(cache_dir() / "submit", wait=True) if loose else editing(folder):
        others = {other.name.lower(): other for other in check(folder)}
        old = others.pop(entry.name.lower(), None)
        if (old or path.exists()) and not (update and (old or entry).name == entry.name):
            place = f"by {path}" if path.exists() else "on the leaderboard"
            raise SeqsymError(
                f"The name {entry.name} is taken, {place}. Choose another; "
                "or, if that entry is yours, give its exact name and --update."
            )
        old = Entry.load(path) if path.exists() else old
        whole = _updated(old, entry) if old else entry
        _refuse_unless_sound(whole, others.values())
        changes = _picture_changes(entry, old, pictures, picture_of)
        write_entry(whole, path)
        for file, content in changes.items():
            if content:
                write_file(file, content)
            else:
                file.unlink(missing_ok=True)
        everything = boards([*others.values(), whole], folder)
        if not loose:
            write_file(folder / TABLE, markdown_table(everything))
    yield from _ranks(entry, everything)
    yield from _next_steps(entry.name, path, pictures, None if loose else folder)


def _updated(old: Entry, new: Entry) -> Entry:
    """Return the new entry, with all the rows and words of the old one that it does not replace."""
    if (method := old.runs[0].method) != new.runs[0].method:
        raise SeqsymError(f"An entry is one method, and {old.name} is {method}. Choose a new name.")
    given = {run.place for run in new.runs}
    words = {key: value for key, value in new if value is not None and key != "keeps_name"}
    runs = [*(run for run in old.runs if run.place not in given), *new.runs]
    merged = {"code_files": old.code_files | new.code_files, "runs": runs}
    return validate(Entry, dict(old) | words | merged, "the entry")


def _refuse_unless_sound(entry: Entry, others: Iterable[Entry]) -> None:
    reasons = [f"{why}." for why in objections(entry)] or list(other_baselines([*others, entry]))
    if reasons:
        raise SeqsymError("\n".join(["These runs cannot be submitted.", *reasons]))


def _picture_changes(
    new: Entry, old: Entry | None, folder: Path, picture_of: Callable[[SubmittedRun], bytes]
) -> dict[Path, bytes | None]:
    """Return the new content of each picture that changes, with None for one that must go."""
    changes: dict[Path, bytes | None] = {folder / f"{run.row_name}.png": None for run in new.runs}
    before = {run.content_hash() for run in old.runs} if old else set()
    for run in pictured(new):
        path = folder / f"{run.row_name}.png"
        if run.content_hash() in before and path.exists():  # `verify` may have drawn this one.
            del changes[path]
            continue
        try:
            changes[path] = picture_of(run)
        except SeqsymError as error:
            notice(f"{run.title}: its row will have no picture of its predictions. {error}")
    return changes


def _ranks(entry: Entry, everything: Iterable[Board]) -> Iterator[str]:
    """Yield each board on which these runs have a row, and that row's rank."""
    submitted = {run.place for run in entry.runs}
    for board in everything:
        for row in board.submitted:
            if row.name == entry.name and row.results[0].place in submitted:
                count = sum(other.rank is not None for other in board.rows)
                ranked = f"would rank {row.rank} of {count} by equivariance error"
                place = ranked if row.rank else f"is unranked: {row.unranked}"
                tables = "\n\n".join(map(text, board_sheets(board)))
                yield f"{tables}\n\n{entry.name} {place}.\n"


def _next_steps(name: str, path: Path, pictures: Path, folder: Path | None) -> Iterator[str]:
    """Say how to send in an entry. With no `folder`, it was written outside any leaderboard."""
    if folder:
        written = (path, folder / TABLE, pictures, verified_path(folder, name))
        files = [_near(file) for file in written if file.exists()]
        yield f"Wrote {_near(path)}. To send it in, from your fork of seqsym:"
    else:
        files, also = [f"leaderboard/{RESULTS}/{path.name}", f"leaderboard/{TABLE}"], ""
        if pictures.exists():
            files.append(f"leaderboard/{PICTURES}/{name}")
            also = f", and the files of {pictures} go in {files[-1]}"
        yield f"Wrote {path}. It goes in {files[0]} of your fork of seqsym{also}. Then, there:"
        yield "  seqsym leaderboard build"
    yield f"  git switch -c add-{name}\n  git add {shlex.join(files)}"
    yield f"  git commit -m 'Add {name} to the leaderboard'\n  git push -u origin HEAD"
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
    with editing(folder):
        everything = boards(check(folder), folder)
        (folder / RESULTS).mkdir(exist_ok=True)  # A new leaderboard is known by this folder.
        write_file(folder / TABLE, markdown_table(everything))
    return everything
