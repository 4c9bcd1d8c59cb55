"""The cache, and checked downloads into it."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock

from seqsym.console import notice, progress
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, PARTIAL, cache_dir
from seqsym.sources.source import SAMPLE, StandardSource, Unavailable

CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0
ATTEMPTS = 2


def offline() -> bool:
    return os.environ.get("SEQSYM_OFFLINE", "").lower() not in ("", "0", "false", "no")


@contextmanager
def without_downloads() -> Iterator[None]:
    before = os.environ.get("SEQSYM_OFFLINE", "")
    os.environ["SEQSYM_OFFLINE"] = "1"
    try:
        yield
    finally:
        os.environ["SEQSYM_OFFLINE"] = before


@dataclass(frozen=True)
class Remote:
    """One published file."""

    source: str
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
    """A download gave no good file."""


class _Interrupted(_Failed):
    """A download failed in a way that a second attempt may not."""


def fetch(remotes: Sequence[Remote]) -> Path:
    """Have every file of one source in the cache, checked, and return their folder."""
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
                if not remote.cached:  # another process may have fetched it while we waited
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
    """The path of a source that has no sample: the one given, else its folder in the cache."""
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
    partial = remote.path.with_name(f".{remote.file}{PARTIAL}")
    failures = {}
    try:
        for url in remote.urls:
            notice(f"Downloading {url}")
            for _ in range(ATTEMPTS):
                try:
                    _save(url, partial, remote)
                except _Failed as failure:
                    failures[url] = f"{url} {failure}"
                    if not isinstance(failure, _Interrupted):
                        break
                else:
                    partial.replace(remote.path)
                    return
    finally:
        partial.unlink(missing_ok=True)
    raise _Failed("; ".join(failures.values()))


def _save(url: str, path: Path, remote: Remote) -> None:
    try:
        response = requests.get(url, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))
    except requests.Timeout:
        raise _Interrupted("did not answer") from None
    except requests.RequestException:
        raise _Failed("cannot be reached") from None
    with response, path.open("wb") as file:
        if not response.ok:
            status, wait = response.status_code, response.headers.get("Retry-After", "")
            if status == 429:
                time.sleep(min(int(wait) if wait.isdecimal() else 1, STALL_SECONDS))
            raise (_Interrupted if status in (408, 429) or status >= 500 else _Failed)(
                f"answered {status}"
            )
        length = response.headers.get("Content-Length", "")
        with progress(remote.file, int(length) if length.isdecimal() else None) as bar:
            try:
                for chunk in response.iter_content(1 << 16):
                    bar.advance(file.write(chunk))
                    if file.tell() > remote.max_bytes:
                        raise _Failed("sent more than the file should hold")
            except requests.RequestException:
                raise _Interrupted("stopped midway") from None
    if not remote.is_right(path):
        raise _Interrupted("sent something other than the published file")


def downloadable(
    remotes: Sequence[Remote],
    load: Callable[[None], object],
    credit: str,
    sha256: str | None = None,
) -> StandardSource:
    def prepare() -> Path:
        load(None)
        return remotes[0].path.parent

    name = remotes[0].source
    return StandardSource(name, credit, sha256, prepare, lambda: all(r.cached for r in remotes))
