"""Notices and progress go to standard error, which leaves standard output to the results."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

FIRST_NOTICE_SECONDS = 10.0
LONGEST_SILENCE = 1800.0


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print a result, with "?" for any character that standard output's encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))


def duration(seconds: float) -> str:
    """Spell a time in seconds, minutes or hours, whichever is the easiest to read."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass
class Bar:
    _progress: Progress
    _task: TaskID
    _first: tuple[float, float] | None = None
    _due: float = 0

    @property
    def visible(self) -> bool:
        return not self._progress.disable

    def advance(self, amount: int = 1, note: str | None = None) -> None:
        """Move the bar on. A note is shown beside the bar until another note replaces it."""
        notes: dict[str, Any] = {} if note is None else {"note": note}
        self._progress.update(self._task, advance=amount, **notes)

    def count(self, amount: int, unit: str) -> None:
        """Move the bar on. With no terminal to show it, print the time left at
        growing intervals.
        """
        (task,) = self._progress.tasks
        self.advance(amount, f"{task.completed + amount:,} {unit}")
        # The clock starts at the first count, so that starting up is no part of the rate.
        began, first = self._first = self._first or (time.monotonic(), task.completed)
        spent, done, total = time.monotonic() - began, task.completed, task.total or 0
        if spent >= max(self._due, FIRST_NOTICE_SECONDS) and done > first and not self.visible:
            left = duration(spent * (total - done) / (done - first))
            notice(f"{task.description}: {done:,} of {total:,} {unit}; about {left} left")
            self._due = spent + min(2 * spent, LONGEST_SILENCE)


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Bar]:
    """Show a progress bar with the time left, if standard error is a terminal."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as display:
        yield Bar(display, display.add_task(title, total=total, completed=done, note=""))
