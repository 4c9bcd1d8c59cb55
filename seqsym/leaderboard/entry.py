"""An entry, results/NAME.json: one method's results. And verified/NAME.json: which were checked."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from seqsym.bench.result import Result
from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD, json_hash
from seqsym.report.tables import grouped
from seqsym.settings import Record

RESULTS = "results"
VERIFIED = "verified"
BASELINES = "baselines.json"
SCHEMA = "entry.schema.json"
MAX_ENTRY_BYTES = 4 << 20
PLAIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}$"
WEB_ADDRESS = r"^https?://[^\s/<>\"]+[^\s<>\"]*$"


def _matching(pattern: str, wanted: str) -> AfterValidator:
    """A check of a pattern, whose error says in words what is wanted."""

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


class SubmittedRun(Result):
    """A run's result.json, less its maps."""

    model_config = ConfigDict(extra="forbid")

    def content_hash(self) -> str:
        """Fields that a later release adds, with their defaults, do not change it."""
        return json_hash(self.model_dump(mode="json", exclude_defaults=True))


class Entry(Record):
    """One method's results on the seqsym leaderboard."""

    model_config = ConfigDict(extra="forbid")

    name: Name
    authors: Text | None = None
    description: Text | None = None
    paper: Address | None = None
    code: Address | None = None
    weights: Address | None = None
    runs: list[SubmittedRun] = Field(min_length=1, max_length=200)

    @classmethod
    def load(cls, path: Path) -> "Entry":
        if not path.is_file() or path.stat().st_size > MAX_ENTRY_BYTES:
            raise SeqsymError(f"{path} is not a file of at most 4 MiB, as an entry must be.")
        return cls.read_file(path)

    def rows(self) -> list[list[SubmittedRun]]:
        """Its runs, by the board that they are on."""
        ordered = sorted(self.runs, key=lambda run: (run.dataset, run.tier, run.seed))
        return grouped(ordered, lambda run: (run.dataset, run.tier))

    def text(self) -> str:
        runs = [run.model_dump(mode="json", exclude={"maps"}) for row in self.rows() for run in row]
        values = self.model_dump(mode="json", exclude={"runs"}) | {"runs": runs}
        return on_few_lines(values)


def on_few_lines(values: Any) -> str:
    """JSON with each list of numbers on one line, so that a pull request can be read."""
    spread = json.dumps(values, indent=1, ensure_ascii=False)
    return re.sub(r"\[\n[-+.,e\d\s]+]", lambda m: json.dumps(json.loads(m[0])), spread) + "\n"


@cache
def published_baselines() -> dict[str, Any]:
    """By "DATASET TIER": the `identity` of a board's data, and the scores of its `baselines`."""
    return json.loads((LEADERBOARD / BASELINES).read_bytes())


def entry_paths(folder: Path) -> list[Path]:
    return sorted((folder / RESULTS).glob("[!.]*"))


def schema_text() -> str:
    schema = Entry.model_json_schema()
    schema["properties"]["format_version"] = {"const": 1}
    schema["required"].insert(0, "format_version")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1, ensure_ascii=False) + "\n"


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
