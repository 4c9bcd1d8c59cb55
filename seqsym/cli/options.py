"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
TOPICS = ("errors", "horizons", "probes", "structure", "laws", "blocks")

runs = click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(True, path_type=Path)
)
digits = click.option("--digits", metavar="4|3,4|0-9|all", help="The digit classes to keep.")
source = click.option(
    "--source",
    metavar="PATH|sample",
    help="The source's files, or the embedded sample.  [default: the cache, or a download]",
)
backgrounds = click.option(
    "--backgrounds", metavar="PATH|sample", help="A folder or tar archive of photos, or the sample."
)
device = click.option("--device", metavar="cpu|cuda[:N]", help="[default: cuda where there is one]")


def assignments(description: str) -> Callable[[Command], Command]:
    return click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help=description
    )


def comma_list(
    item: Callable[[str], Any] = str,
) -> Callable[[Any, Any, str | None], tuple[Any, ...]]:
    """An option's callback that reads A,B,C."""

    def convert(_context: Any, _option: Any, text: str | None) -> tuple[Any, ...]:
        try:
            return tuple(item(part.strip()) for part in text.split(",")) if text is not None else ()
        except ValueError:
            raise click.BadParameter(f"'{text}' is not a list such as 1,2,3.") from None

    return convert
