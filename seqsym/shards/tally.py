"""How far a job is, frame by frame, over all its workers: a shard can take minutes."""

import multiprocessing
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from seqsym.console import Bar, duration, notice, progress

POLL_SECONDS = 0.25
FIRST_NOTICE_SECONDS = 10.0
LONGEST_SILENCE = 1800.0


class Tally:
    """Shared memory with a slot for each shard to be made, so that no writer needs a lock."""

    def __init__(self, frames: Mapping[str, int]) -> None:
        self.total = sum(frames.values())
        self._slots = {file: slot for slot, file in enumerate(frames)}
        self._done = multiprocessing.get_context("spawn").RawArray("q", len(frames))

    def add(self, file: str, frames: int) -> None:
        if file in self._slots:
            self._done[self._slots[file]] += frames

    @contextmanager
    def shown(self, title: str) -> Iterator[None]:
        """As a bar, or where there is no terminal as ever rarer notices of the time left."""
        over = threading.Event()
        with progress(title, self.total) as bar:
            watcher = threading.Thread(target=self._watch, args=(title, bar, over), daemon=True)
            watcher.start()
            try:
                yield
            finally:
                over.set()
                watcher.join()

    def _watch(self, title: str, bar: Bar, over: threading.Event) -> None:
        done, first, began, due = 0, 0, 0.0, FIRST_NOTICE_SECONDS
        while not over.wait(POLL_SECONDS):
            before, done = done, int(np.sum(self._done))
            if done == before:
                continue
            bar.advance(done - before, note=f"{done:,} frames")
            if not first:  # the clock starts here, so that starting up is no part of the rate
                first, began = done, time.monotonic()
            elif (spent := time.monotonic() - began) >= due and not bar.visible:
                left = duration(spent * (self.total - done) / (done - first))
                notice(f"{title}: {done:,} of {self.total:,} frames; about {left} left")
                due = spent + min(2 * spent, LONGEST_SILENCE)
