"""Checked values: settings as people write them, and the JSON records that seqsym stores."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_serializer, model_validator

from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import write_file
from seqsym.migrate import Kind, migrated

MAX_TOML_BYTES = 1 << 20
MAX_DEPTH = 32

Values = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)


class Extensible(BaseModel):
    """A model that can gain keys, though its bytes are part of the identity of some data."""

    ADDED: ClassVar[tuple[str, ...]] = ()
    """Each of these keys is left out of files and hashes while it has its default, so that data
    which was stored without it keeps its bytes and its identity."""

    @model_serializer(mode="wrap")
    def _without_added_defaults(self, dump: Callable[[Any], Any]):  # type: ignore[no-untyped-def]  # noqa: ANN202
        # A return type would take the place of the model's own in its JSON Schema.
        cls = type(self)
        added = (key for base in cls.__mro__ for key in vars(base).get("ADDED", ()))
        unchanged = {key for key in added if getattr(self, key) == cls.model_fields[key].default}
        return {key: value for key, value in dump(self).items() if key not in unchanged}


class Settings(Extensible):
    """Checked, immutable values, among which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _true_is_no_number(cls, values: Any, check: Callable[[Any], Self]) -> Self:
        checked = check(values)
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if value is True and type(getattr(checked, key.replace("-", "_"), None)) in (
                int,
                float,
            ):
                raise ValueError(f"'{key}' should be a number, not true")
        return checked


def read_toml(path: Path) -> Values:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOML_BYTES + 1)  # A pipe has no size, and may have no end.
        if len(content) > MAX_TOML_BYTES:
            raise SeqsymError(f"{path} is over 1 MiB, which is too large for a settings file.")
        return _bounded(tomllib.loads(content.decode("utf-8-sig")))
    except OSError as error:
        raise SeqsymError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SeqsymError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SeqsymError(f"{path} is not valid TOML: {_reason(error)}.") from None


def _bounded(value: Any, depth: int = 0) -> Any:
    """Return the value, unless it is so deep or so large that work on it could overflow."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError("a whole number is over the limit of 64 bits")
    if isinstance(value, dict):
        for key, item in value.items():
            _bounded(item, depth + 1 + key.count("."))
    elif isinstance(value, list):
        for item in value:
            _bounded(item, depth + 1)
    return value


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested over {MAX_DEPTH} deep, the limit"
    return str(error).partition("; use sys.")[0]


def _without_repeats(pairs: list[tuple[str, Any]]) -> Values:
    if repeated := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
        raise ValueError(f"the key '{repeated[0]}' is given twice")
    return dict(pairs)


def parse_value(text: str) -> Any:
    """Parse a TOML value, in which words need no quotes."""
    text = text.strip()
    try:
        return _bounded(tomllib.loads(f"value = {text}")["value"])
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]") and text.count("[") <= MAX_DEPTH:
            return [parse_value(item) for item in text[1:-1].split(",")]
        return text
    except (ValueError, RecursionError) as error:
        raise SeqsymError(f"Cannot use the value {text[:20]}…: {_reason(error)}.") from None


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Read `["a.b=1"]` as `{"a.b": 1}`."""
    return {key: parse_value(text) for key, text in _assigned(assignments).items()}


def parse_sweep(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Read `["a=1,2", "b=[1,2]"]` as `{"a": [1, 2], "b": [[1, 2]]}`."""
    item = re.compile(r"""(?:\[(?:[^][]|\[[^]]*])*]|{(?:[^{}]|{[^}]*})*}|"[^"]*"|'[^']*'|[^,])+""")
    return {
        key: [parse_value(value) for value in item.findall(text) or [text]]
        for key, text in _assigned(assignments).items()
    }


def _assigned(assignments: Iterable[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not (key and text) or key.count(".") > MAX_DEPTH:
            raise SeqsymError(f"--set takes KEY=VALUE, not '{assignment[:200]}'.")
        if texts.get(key, text) != text:
            notice(
                f"{key} is set twice, to {texts[key]} and to {text}, and the last is used. "
                f"In `seqsym bench`, `--set {key}=A,B` makes a run for each value."
            )
        texts[key] = text
    return texts


def qualified(key: str, owners: Mapping[str, Collection[str]], noun: str = "setting") -> str:
    """Return a key with its owner before it, as in `training.lr`.

    `owners` has the keys of each owner. A bare key must belong to just one of them, and only the
    recipe's keys may be tables, as in `angle.velocity`.
    """
    first, dot, rest = key.partition(".")
    bare, among = (rest, [first]) if dot and first in owners else (key, list(owners))
    found = [
        f"{owner}.{bare}"
        for owner in among
        if (bare.partition(".")[0] if owner == "recipe" else bare) in owners[owner]
    ]
    if not found:
        raise unknown(noun, bare, sorted({name for owner in among for name in owners[owner]}))
    if len(found) > 1:
        raise SeqsymError(f"'{key}' has more than one meaning here. Write {' or '.join(found)}.")
    return found[0]


def by_owner(
    settings: Mapping[str, Any], owners: Mapping[str, Collection[str]], noun: str = "setting"
) -> dict[str, Values]:
    """Sort settings by their owners, each under its bare key."""
    sorted_out: dict[str, Values] = {owner: {} for owner in owners}
    for key, value in settings.items():
        owner, _, bare = qualified(key, owners, noun).partition(".")
        if sorted_out[owner].get(bare, value) != value:
            notice(f"{bare} is set twice, and the last is used, which is given as {key}.")
        sorted_out[owner][bare] = value
    return sorted_out


def dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested tables, under a key such as `angle.velocity`."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Values:
    """Lay `changes` over `base`, table by table. A dotted key reaches into a table."""
    merged = dict(base)
    for dotted, change in changes.items():
        key, _, rest = dotted.partition(".")
        value = {rest: change} if rest else change
        if isinstance(value, Mapping):
            old = merged.get(key)
            value = merge(old if isinstance(old, Mapping) else {}, value)
        merged[key] = value
    return merged


def validate(model: type[Model], values: Any, where: object) -> Model:
    """Return `values` as a `model`, or raise one error that names each wrong key in `where`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(_explain(model, problem) for problem in error.errors()[:5])
        raise SeqsymError(f"In {where}: {problems}.") from None
    except OverflowError:
        raise SeqsymError(f"In {where}: a number is too large to compute with.") from None


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        *parents, last = problem["loc"]
        known = _keys_at(model, parents)
        nearest = [
            ".".join(map(str, [*parents, n])) for n in get_close_matches(str(last), known, 1)
        ]
        hint = f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(known)}"
        return f"unknown key '{key}' ({hint})"
    if problem["type"] == "missing":
        return f"'{key}' is missing"
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not key:
        return reason
    value = repr(problem["input"])
    return f"'{key}' {reason}" + (f", not {value}" if len(value) <= 60 else "")


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """List the keys of the table at `path`, through lists and optional tables."""
    for step in path:
        if field := model.model_fields.get(str(step)):
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model
            )
    return [field.alias or name for name, field in model.model_fields.items()]


class Record(Extensible):
    """A versioned JSON file with a fixed name in its folder."""

    # A later release may add fields without a new format version; they are kept.
    model_config = ConfigDict(extra="allow")

    FILE: ClassVar[str]
    CURE: ClassVar[str] = "Mend it, or put back a good copy."
    """This tells the user what to do about a file that is cut off."""

    KIND: ClassVar[Kind | None] = None
    """The name by which the migration knows a record whose format has changed."""

    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.read_file(folder / cls.FILE)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            values = _bounded(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
        except (FileNotFoundError, NotADirectoryError):
            raise SeqsymError(
                f"There is no {path.name} in {path.parent}. Check the path."
            ) from None
        except (ValueError, RecursionError) as error:
            raise SeqsymError(f"{path} is not valid JSON: {_reason(error)}. {cls.CURE}") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if version is None:
            raise SeqsymError(f"{path} was not written by seqsym: it has no format_version.")
        today = cls.model_fields["format_version"].default
        if cls.KIND and version in range(1, today):
            try:
                values = migrated(cls.KIND, values, path)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise SeqsymError(
                    f"{path} is not laid out as seqsym wrote it ({error!r}). {cls.CURE}"
                ) from None
        elif version != today:
            raise SeqsymError(
                f"{path} has format version {version!r}, which this seqsym does not know. "
                "Upgrade seqsym."
            )
        return validate(cls, values, path)

    def write(self, folder: Path) -> None:
        write_file(folder / self.FILE, self.model_dump_json(indent=2) + "\n")
