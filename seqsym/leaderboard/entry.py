"""The leaderboard keeps two files for a method.

Its entry, results/NAME.json, holds its runs. verified/NAME.json says which a maintainer checked.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter

from seqsym.bench.result import DataSummary, Result
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, content_key, locked, write_file
from seqsym.report.rows import grouped
from seqsym.settings import Record
from seqsym.sources.source import SourceInfo

RESULTS = "results"
VERIFIED = "verified"
SCHEMA = "entry.schema.json"
MAX_ENTRY_BYTES = 4 << 20
PLAIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}$"
WEB_ADDRESS = r"^https?://[^\s/<>\"]+[^\s<>\"]*$"


def _matching(pattern: str, wanted: str) -> AfterValidator:
    """Return a check of a pattern, whose error says in words what is wanted."""

    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise ValueError(f"should be {wanted}")
        return text

    return AfterValidator(check)


Name = Annotated[
    str,
    Field(json_schema_extra={"pattern": PLAIN_NAME}),
    _matching(PLAIN_NAME, "a plain name, of up to 64 letters, digits and . _ + -"),
]
Address = Annotated[
    str,
    Field(max_length=500, json_schema_extra={"pattern": WEB_ADDRESS}),
    _matching(WEB_ADDRESS, "an http or https address"),
]
Text = Annotated[str, Field(max_length=2000)]
Sentence = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=500),
    _matching(".+", "a sentence, on one line"),
]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern="^[0-9a-f]{40,64}(-dirty)?$")]


def _with_sound_hash(source: SourceInfo) -> SourceInfo:
    TypeAdapter(Sha256).validate_python(source.sha256)
    return source


class SubmittedData(DataSummary):
    identity: Sha256
    sources: dict[str, Annotated[SourceInfo, AfterValidator(_with_sound_hash)]]
    fingerprints: dict[str, dict[str, Sha256]]


class SubmittedRun(Result):
    """A run's result.json, without its maps."""

    model_config = ConfigDict(extra="forbid")

    weights_sha256: Sha256 | None = None
    source_sha256: Sha256 | None = None
    built_in_sha256: Sha256 | None = None
    commit: Commit | None
    data: SubmittedData
    near_copy: Sentence | None = None
    """How the run's source differs from the standard one, if it is a near copy of that."""

    @property
    def place(self) -> tuple[str, str, str]:
        """Return the run's dataset and tier, and which near copy it is on, if any.

        An entry has at most one row in each such place.
        """
        return self.dataset, self.tier, self.data.identity if self.near_copy else ""

    @property
    def row_name(self) -> str:
        """Return the name of the run's row, for its picture and its section of the entry's page."""
        return "-".join(filter(None, (self.dataset, self.tier, self.place[2][:8])))

    def content_hash(self) -> str:
        """Return a hash of the run, which stays the same if a later release adds fields."""
        return content_key(self.model_dump(mode="json"))


class Entry(Record):
    """An entry holds one method's results on the seqsym leaderboard."""

    model_config = ConfigDict(extra="forbid")

    KIND = "entry"

    format_version: int = 2
    name: Name
    keeps_name: bool = False
    """Whether the entry had its name before today's rules for names, which then do not apply."""
    authors: Text | None = None
    description: Text | None = None
    paper: Address | None = None
    code: Address | None = None
    weights: Address | None = None
    code_files: dict[Sentence, Sentence] = {}  # noqa: RUF012
    """The submitter's methods and networks as FILE.py:Class, by the names that the runs use."""
    runs: list[SubmittedRun] = Field(min_length=1, max_length=200)

    @classmethod
    def load(cls, path: Path) -> "Entry":
        if not path.is_file() or path.stat().st_size > MAX_ENTRY_BYTES:
            raise SeqsymError(f"{path} is not a file of at most 4 MiB, as an entry must be.")
        return cls.read_file(path)

    def rows(self) -> list[list[SubmittedRun]]:
        """Return the entry's runs, grouped into the rows that they make on the boards."""
        ordered = sorted(self.runs, key=lambda run: (run.place, run.seed))
        return grouped(ordered, lambda run: run.place)

    def text(self) -> str:
        runs = [run.model_dump(mode="json", exclude={"maps"}) for row in self.rows() for run in row]
        values = self.model_dump(mode="json", exclude={"runs"}) | {"runs": runs}
        return on_few_lines(values)


def on_few_lines(values: Any) -> str:
    """Return JSON with each list of numbers on one line, so that a pull request can be read."""
    spread = json.dumps(values, indent=1, ensure_ascii=False)
    return re.sub(r"\[\n[-+.,e\d\s]+]", lambda m: json.dumps(json.loads(m[0])), spread) + "\n"


def require_leaderboard(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()} - {LOCK} if folder.is_dir() else None
    if names is None or (names and not (folder / RESULTS).is_dir()):
        raise SeqsymError(
            f"{folder} is not a leaderboard. Give the folder that has {RESULTS}/ in it. "
            "To start a new leaderboard, make an empty folder and give that."
        )


@contextmanager
def editing(folder: Path) -> Iterator[None]:
    """Hold a leaderboard's lock. A writer takes it before it reads what it will write back."""
    require_leaderboard(folder)
    with locked(folder, wait=True):
        yield


def entry_paths(folder: Path) -> list[Path]:
    return sorted((folder / RESULTS).glob("[!.]*"))


def schema_text() -> str:
    schema = Entry.model_json_schema()
    schema["properties"]["format_version"] = {"const": Entry.model_fields["format_version"].default}
    schema["required"].insert(0, "format_version")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1, ensure_ascii=False) + "\n"


class Check(BaseModel):
    """A check records that a run's weights were scored again, and that the scores agreed."""

    title: str
    hardware: str
    versions: dict[str, str]
    commit: str | None
    fresh_seed: int | None = None
    """Fresh sequences of this seed agreed too. None means that only the public splits were used."""
    readout_sha256: str | None = None
    """The readout that drew the frames, for a method with no decoder."""


class Verified(Record):
    KIND = "verified"

    format_version: int = 2
    runs: dict[str, Check] = {}  # noqa: RUF012
    """Each check is keyed by the hash of its run in the entry, so an edited run loses its mark."""

    def check_of(self, run: SubmittedRun) -> Check | None:
        """Return the check that verifies a run.

        None does if the run has scores that nothing can compute again, or if the check was made
        without the run's own readout.
        """
        check = self.runs.get(run.content_hash())
        holds = check and not run.superseded and check.readout_sha256 == run.readout_sha256
        return check if holds else None

    def write_file(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=1) + "\n")


def verified_path(folder: Path, name: str) -> Path:
    return folder / VERIFIED / f"{name}.json"


def read_verified(folder: Path, name: str) -> Verified:
    path = verified_path(folder, name)
    return Verified.read_file(path) if path.exists() else Verified()
