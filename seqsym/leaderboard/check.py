"""Reading a whole leaderboard, and all that is wrong with it."""

from collections.abc import Iterator
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.leaderboard.entry import RESULTS, Entry, entry_paths
from seqsym.leaderboard.rules import objections
from seqsym.leaderboard.verified import VERIFIED, read_verified


def check(folder: Path, base: Path | None = None) -> list[Entry]:
    """The entries, if all is well. `base` is the leaderboard that a pull request would change."""
    if not folder.is_dir():
        raise SeqsymError(
            f"There is no folder {folder}. Give the leaderboard's with --leaderboard."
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
    problems += _not_for_submitters(folder, base) if base else []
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
