"""verified/NAME.json: which of an entry's runs a maintainer has scored again."""

from pathlib import Path

from pydantic import BaseModel

from seqsym.records import Record

VERIFIED = "verified"


class Check(BaseModel):
    title: str
    hardware: str
    versions: dict[str, str]
    commit: str | None


class Verified(Record):
    runs: dict[str, Check] = {}  # noqa: RUF012
    """By the hash of the run in the entry, so that any edit of it loses the mark."""


def verified_path(folder: Path, name: str) -> Path:
    return folder / VERIFIED / f"{name}.json"


def read_verified(folder: Path, name: str) -> Verified:
    path = verified_path(folder, name)
    return Verified.read_file(path) if path.exists() else Verified()
