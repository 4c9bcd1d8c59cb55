"""Downloads published files into the cache, and checks them before they are used."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from time import sleep

import requests
from filelock import FileLock
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, PARTIAL, cache_dir
from seqsym.sources.source import SAMPLE, StandardSource, Unavailable

CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0
PAUSES = (1, 2, 4)
"""The seconds to wait before each further try."""
LONGEST_PAUSE = 20
"""A busy server may ask for a longer pause than ours, up to this many seconds."""
PASSING_FAULTS = (408, 429, *range(500, 600))
"""A server that answers with one of these HTTP statuses may do better when it is asked again."""


def offline() -> bool:
    return os.environ.get("SEQSYM_OFFLINE", "").lower() not in ("", "0", "false", "no")


@contextmanager
def without_downloads() -> Iterator[None]:
    """Forbid downloads inside the `with` statement, as SEQSYM_OFFLINE=1 does."""
    before = os.environ.get("SEQSYM_OFFLINE", "")
    os.environ["SEQSYM_OFFLINE"] = "1"
    try:
        yield
    finally:
        os.environ["SEQSYM_OFFLINE"] = before


@dataclass(frozen=True)
class Remote:
    """One published file, with the places that serve it and a way to check it."""

    source: str
    """The source that the file belongs to, which also names its folder in the cache."""
    file: str
    mirrors: tuple[str, ...]
    max_bytes: int
    is_right: Callable[[Path], bool]

    @property
    def path(self) -> Path:
        return cache_dir() / self.source / self.file

    @property
    def urls(self) -> list[str]:
        mirror = os.environ.get("SEQSYM_MIRROR")
        return [
            f"{base.rstrip('/')}/{self.file}" for base in ([mirror] if mirror else self.mirrors)
        ]

    @property
    def cached(self) -> bool:
        return self.path.is_file() and self.is_right(self.path)


class _Failed(Exception):
    """A download gave no good file. The message says why."""


class _FailedForNow(_Failed):
    """Another try may succeed, after the `pause` in seconds that the server has asked for."""

    def __init__(self, why: str, pause: float = 0) -> None:
        super().__init__(why)
        self.pause = pause


def fetch(remotes: Sequence[Remote]) -> Path:
    """Download whichever files of one source the cache lacks, and return their folder."""
    folder = remotes[0].path.parent
    missing = [remote for remote in remotes if not remote.cached]
    if not missing:
        return folder
    try:
        if offline():
            raise _Failed("SEQSYM_OFFLINE forbids downloads")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            for remote in missing:
                # Another process may have fetched the file while we waited for the lock.
                if not remote.cached:
                    _download(remote)
    except (_Failed, OSError) as error:
        wanted = "".join(
            f"\n  {remote.urls[0]}{' (the copy there is damaged)' if remote.path.exists() else ''}"
            for remote in missing
            if not remote.cached
        )
        raise Unavailable(
            f"Cannot download {remotes[0].source}: {error}. To use it, put in {folder}:{wanted}"
        ) from None
    return folder


def locate(location: str | Path | None, remotes: Sequence[Remote]) -> Path:
    """Return the path of a source that has no sample.

    That is the path that the user gave or, failing that, the source's folder in the cache.
    """
    if location is None:
        try:
            return fetch(remotes)
        except Unavailable as error:
            raise Unavailable(f"{error}\nOr give the path of your copy with --source.") from None
    path = Path(location).expanduser()
    if location == SAMPLE or not path.exists():
        cause = (
            f"{remotes[0].source} has no sample" if location == SAMPLE else f"There is no {path}"
        )
        raise SeqsymError(f"{cause}. Give the path of your copy, or omit --source to download it.")
    return path


def _download(remote: Remote) -> None:
    """Put one file in the cache, from the first of its mirrors that sends the right content.

    Every mirror is tried before the first pause, so one that is down costs no waiting.
    """
    # Mirrors may have compressed a file differently, so their bytes are never mixed.
    partials = {
        url: remote.path.with_name(f".{remote.file}.{number}{PARTIAL}")
        for number, url in enumerate(remote.urls)
    }
    urls, pauses, failures = remote.urls, list(PAUSES), dict[str, _Failed]()
    try:
        while True:
            for url in urls:
                try:
                    _save(url, partials[url], remote)
                except _Failed as failure:
                    failures[url] = failure
                else:
                    partials[url].replace(remote.path)
                    return
            why = "; ".join(f"{url} {failure}" for url, failure in failures.items())
            asked = {url: f.pause for url, f in failures.items() if isinstance(f, _FailedForNow)}
            if not (asked and pauses):
                raise _Failed(why)
            urls, pause = list(asked), max(pauses.pop(0), *asked.values())
            notice(f"{why}. Trying again in {pause:.0f} s.")
            sleep(pause)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _save(url: str, path: Path, remote: Remote) -> None:
    """Fetch what `path` still lacks, and raise `_Failed` unless it is then the published file."""
    notice(f"Downloading {url}")
    with path.open("ab") as file, _answer(url, file.tell()) as response:
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            file.truncate(file.seek(0))
        length = response.headers.get("Content-Length", "")
        total = file.tell() + int(length) if length.isdecimal() else None
        with progress(remote.file, total, file.tell()) as bar:
            try:
                for chunk in response.iter_content(1 << 16):
                    bar.advance(file.write(chunk))
                    if file.tell() > remote.max_bytes:
                        raise _Failed("sent more than the file should hold")
            except requests.RequestException:
                if "Content-Encoding" in response.headers:
                    file.truncate(0)  # We have decoded bytes, but a range counts encoded ones.
                raise _FailedForNow("stopped midway") from None
    if not remote.is_right(path):
        path.unlink()
        raise _FailedForNow("sent something other than the published file")


def _answer(url: str, start: int) -> requests.Response:
    """Ask for a file from byte `start` on. The answer's body is unread, and may be all the file."""
    headers = {"Range": f"bytes={start}-"} if start else {}
    timeout = CONNECT_SECONDS, STALL_SECONDS
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=timeout)
    except requests.RequestException:
        raise _FailedForNow("cannot be reached, or did not answer") from None
    if response.ok:
        return response
    response.close()
    if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return _answer(url, 0)
    why, pause = f"answered {response.status_code}", None
    with suppress(InvalidHeader):
        pause = Retry(retry_after_max=LONGEST_PAUSE).get_retry_after(response.raw)
    raise _FailedForNow(why, pause or 0) if response.status_code in PASSING_FAULTS else _Failed(why)


def downloadable(
    remotes: Sequence[Remote],
    load: Callable[[None], object],
    credit: str,
    sha256: str | None = None,
) -> StandardSource:
    """Describe a standard source that consists of `remotes`, and that `load(None)` makes ready."""

    def prepare() -> Path:
        load(None)
        return remotes[0].path.parent

    name = remotes[0].source
    return StandardSource(name, credit, sha256, prepare, lambda: all(r.cached for r in remotes))
