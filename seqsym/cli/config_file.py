"""`bench --config FILE.toml`, which keeps a command's flags and settings in a file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seqsym.cli.options import SHORT_FOR_SET
from seqsym.errors import SeqsymError, unknown

if TYPE_CHECKING:
    from seqsym.bench.plan import Request

LENGTHS = {"training.steps", "training.sequences"}


def _read(context: click.Context, _option: click.Parameter, path: Path | None) -> dict[str, Any]:
    """Make the file's flags the command's defaults, and return the file's settings."""
    if path is None:
        return {}
    from seqsym.settings import dotted, read_toml

    values = read_toml(path)
    if not isinstance(table := values.pop("set", {}), dict):
        raise SeqsymError(f"In {path}, `set` must be a table: write [set], and its keys below.")
    flags = {option.opts[0].removeprefix("--"): option for option in context.command.params}
    del flags["config"]
    settings, context.default_map = dict(dotted(table)), {}
    for key, value in values.items():
        if (flag := flags.get(key.replace("_", "-"))) is None:
            raise unknown(f"key in {path}:", key, flags)
        items = value if isinstance(value, list) else [value]
        is_switch = isinstance(flag, click.Option) and flag.is_flag
        if not is_switch and any(isinstance(item, bool | dict) for item in items):
            raise SeqsymError(
                f"In {path}, `{key}` takes a number or a name, not true, false or a table."
            )
        words = list(map(str, items))
        words = [str(Path(word).expanduser()) if word.startswith("~/") else word for word in words]
        if key in SHORT_FOR_SET:
            settings[SHORT_FOR_SET[key]] = ",".join(words) if key == "digits" else value
        else:
            context.default_map[str(flag.name)] = words if flag.multiple else ",".join(words)
    return settings


option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    is_eager=True,
    callback=_read,
    help="A file with these flags as keys, and a table [set]. Flags win over it.",
)


def with_settings(request: "Request", settings: dict[str, Any]) -> "Request":
    """Add a file's settings to a request, under those that the command line gave.

    A list makes a run for each value. The exception is a key of a recipe, where a list is a range.
    """
    from seqsym.settings import qualified

    given = {qualified(key, request.owners) for key in request.settings}
    overruled, from_file = given | (LENGTHS if given & LENGTHS else set()), {}
    for key, value in settings.items():
        if (full := qualified(key, request.owners)) not in overruled:
            is_sweep = isinstance(value, list) and not full.startswith("recipe.")
            from_file[key] = value if is_sweep else [value]
    return replace(request, settings=from_file | dict(request.settings))
