"""Reading a whole leaderboard, and all that is wrong with it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.leaderboard.entry import RESULTS, Entry, entry_paths
from seqsym.leaderboard.rules import objections
from seqsym.leaderboard.verified import VERIFIED, read_verified


def check(folder: Path, base: Path | None = None) -> list[Entry]:
    """The entries, if all is well. `base` is the leaderboard that a pull request would change."""
    if not folder.is_dir() or (folder.name == RESULTS and any(folder.glob("*.json"))):
        raise SeqsymError(
            f"{folder} is not a leaderboard. Give --leaderboard the folder that has {RESULTS}/."
        )
    entries, problems = dict[str, Entry](), []
    for path in entry_paths(folder):
        try:
            entry = Entry.load(path)
            read_verified(folder, entry.name)
        except SeqsymError as error:
            problems.append(str(error))
            continue
        problems += [f"{path}: {why}." for why in objections(entry)]
        if path.name != f"{entry.name}.json":
            problems.append(f"{path}: the file must be named {RESULTS}/{entry.name}.json.")
        if entries.setdefault(entry.name.lower(), entry) is not entry:
            problems.append(f"{path}: the name {entry.name} is taken.")
    if base:
        problems += [*_not_for_submitters(folder, base), *_taken_over(entries, base)]
    if problems:
        raise SeqsymError(
            "\n".join([f"The leaderboard has {len(problems)} problem(s).", *problems])
        )
    return list(entries.values())


def _not_for_submitters(folder: Path, base: Path) -> Iterator[str]:
    for path in sorted(folder.glob(f"{VERIFIED}/*")):
        before = base / VERIFIED / path.name
        if not (path.is_file() and before.is_file() and before.read_bytes() == path.read_bytes()):
            yield f"{path}: only a maintainer may mark a row verified. Leave this file out."


def _taken_over(entries: Mapping[str, Entry], base: Path) -> Iterator[str]:
    for old in map(Entry.load, entry_paths(base)):
        if (new := entries.get(old.name.lower())) is None:
            yield f"{old.name}: only a maintainer may remove an entry."
        elif new.runs[0].method != old.runs[0].method:
            yield f"{old.name}: the name is taken by the method {old.runs[0].method}."
