"""This module downloads published files into the cache, and checks them before they are used."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, PARTIAL, cache_dir
from seqsym.sources.source import SAMPLE, StandardSource, Unavailable

CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0
RETRIES = 1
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
    """A remote is one published file, with the places that serve it and a way to check it."""

    source: str
    """This is the name of the source that the file belongs to, and of its folder in the cache."""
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


class _BadBody(_Failed):
    """A server began to send the file, but the body was cut off or wrong. A retry may succeed."""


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
    """Put one file in the cache, from the first of its mirrors that sends the right content."""
    partial = remote.path.with_name(f".{remote.file}{PARTIAL}")
    failures = {}
    try:
        for url in remote.urls:
            notice(f"Downloading {url}")
            # urllib3 retries only until an answer begins, so a bad body is asked for again here.
            for _ in range(1 + RETRIES):
                try:
                    _save(url, partial, remote)
                except _Failed as failure:
                    failures[url] = f"{url} {failure}"
                    if not isinstance(failure, _BadBody):
                        break
                else:
                    partial.replace(remote.path)
                    return
    finally:
        partial.unlink(missing_ok=True)
    raise _Failed("; ".join(failures.values()))


def _save(url: str, path: Path, remote: Remote) -> None:
    """Write what `url` answers to `path`, and raise `_Failed` unless it is the published file."""
    with _answer(url) as response, path.open("wb") as file:
        length = response.headers.get("Content-Length", "")
        with progress(remote.file, int(length) if length.isdecimal() else None) as bar:
            try:
                for chunk in response.iter_content(1 << 16):
                    bar.advance(file.write(chunk))
                    if file.tell() > remote.max_bytes:
                        raise _Failed("sent more than the file should hold")
            except requests.RequestException:
                raise _BadBody("stopped midway") from None
    if not remote.is_right(path):
        raise _BadBody("sent something other than the published file")


@contextmanager
def _answer(url: str) -> Iterator[requests.Response]:
    """Yield a server's successful answer, with its body still unread.

    urllib3 asks again if the server is silent or busy, after the pause that the server asks for.
    """
    retry = Retry(
        total=RETRIES,
        status_forcelist=PASSING_FAULTS,
        retry_after_max=math.ceil(STALL_SECONDS),
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        try:
            response = session.get(url, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))
        except requests.RequestException:
            raise _Failed("cannot be reached, or did not answer") from None
        with response:
            if not response.ok:
                raise _Failed(f"answered {response.status_code}")
            yield response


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
