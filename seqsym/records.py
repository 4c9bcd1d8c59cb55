"""The JSON files that seqsym stores and later releases must open: manifests, configs, results."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from seqsym.errors import SeqsymError
from seqsym.files import write_whole
from seqsym.settings import validate


class Record(BaseModel):
    """A versioned JSON file with a fixed name in its folder."""

    # A later release may add fields without a new format version; they are kept.
    model_config = ConfigDict(extra="allow")

    FILE: ClassVar[str]

    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.read_file(folder / cls.FILE)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise SeqsymError(
                f"There is no {path.name} in {path.parent}. Check the path."
            ) from None
        except (ValueError, RecursionError) as error:
            raise SeqsymError(f"{path} is not valid JSON: {error}.") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if version is None:
            raise SeqsymError(f"{path} was not written by seqsym: it has no format_version.")
        if version != cls.model_fields["format_version"].default:
            raise SeqsymError(
                f"{path} has format version {version!r}, which this seqsym does not know. "
                "Upgrade seqsym."
            )
        return validate(cls, values, path)

    def write(self, folder: Path) -> None:
        write_whole(folder / self.FILE, self.model_dump_json(indent=2) + "\n")
