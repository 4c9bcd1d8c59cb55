"""A share of a job's shards, and how the processes that write the shares take turns."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from seqsym.errors import SeqsymError
from seqsym.files import Busy, is_busy, locked, remove_partial_files
from seqsym.shards.job import WORK, Job, Piece


@dataclass(frozen=True)
class Part:
    """Every `of`-th shard, starting with the `number`-th."""

    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str) -> "Part":
        """0/N is N/N, so a scheduler's array may count from 0 or from 1."""
        match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text.strip())
        if not match or int(match[1]) > int(match[2]):
            raise SeqsymError(f"--part takes I/N with I from 1 to N, such as 2/8, not '{text}'.")
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def pieces(self, job: Job) -> list[Piece]:
        return job.pieces()[self.number - 1 :: self.of]


WHOLE = Part()


class Turn:
    """One part's hold on a folder.

    Parts join and leave one at a time, under the folder's lock. In between each holds only a lock
    of its own, so the last one to leave knows that it is alone.
    """

    def __init__(self, folder: Path, part: Part) -> None:
        self.folder, self.part = folder, part
        self._own = folder / WORK / f"part-{part.number}-of-{part.of}"
        self._held = ExitStack()

    def __enter__(self) -> "Turn":
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @contextmanager
    def joining(self) -> Iterator[None]:
        with locked(self.folder, wait=self.part != WHOLE):
            others = self._at_work()
            # Parts of another N would write some of the same shards.
            if self._own in others or any(not o.match(f"*-of-{self.part.of}") for o in others):
                raise Busy(self.folder)
            if not others:
                remove_partial_files(self.folder)
            yield
            self._held.enter_context(locked(self._own, wait=True))

    @contextmanager
    def leaving(self) -> Iterator[bool]:
        """Gives whether no other part is at work."""
        with locked(self.folder, wait=True):
            self._held.close()
            if alone := not self._at_work():
                remove_partial_files(self.folder)
            yield alone

    def _at_work(self) -> list[Path]:
        return [path for path in (self.folder / WORK).glob("part-*") if is_busy(path)]
