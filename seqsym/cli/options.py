"""Options that several commands share."""

import json
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
SHORT_FOR_SET = {
    "steps": "training.steps",
    "sequences": "training.sequences",
    "digits": "recipe.digits",
}
FIGURE_FORMATS = ("png", "pdf", "svg")
TOPICS = (
    "errors",
    "horizons",
    "unseen",
    "retrieval",
    "probes",
    "structure",
    "laws",
    "blocks",
    "own",
)

runs = click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(True, path_type=Path)
)
digits = click.option("--digits", metavar="4|3,4|0-9|all", help="The digit classes to keep.")
_source = click.option(
    "--source",
    metavar="PATH|sample",
    help="The source's files, or the embedded sample.  [default: the cache, or a download]",
)
_backgrounds = click.option(
    "--backgrounds", metavar="PATH|sample", help="A folder or archive of photos, or the sample."
)
scores = click.option(
    "--score",
    "scores",
    metavar="FILE.py:name",
    multiple=True,
    help="A score of your own, to compute beside the built-in ones.",
)
device = click.option(
    "--device", metavar="cpu|cuda[:N]|mps", help="[default: cuda where there is one]"
)


def locations(command: Command) -> Command:
    """Adds --source and --backgrounds. The command gets them as one argument, `locations`."""

    @_source
    @_backgrounds
    @wraps(command)
    def with_locations(source: str | None, backgrounds: str | None, **given: Any) -> None:
        from seqsym.generators.data import Locations

        command(locations=Locations(source, backgrounds), **given)

    return with_locations


def assignments(description: str) -> Callable[[Command], Command]:
    return click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help=description
    )


def with_flags(assignments: tuple[str, ...], **flags: object) -> list[str]:
    """Add the flags that are short for a --set, so that one given both ways is noticed."""
    return [*assignments, *(f"{k}={json.dumps(v)}" for k, v in flags.items() if v is not None)]


def comma_list(
    item: Callable[[str], Any] = str,
) -> Callable[[Any, Any, str | None], tuple[Any, ...]]:
    """Return an option's callback that reads A,B,C. A comma in brackets, as in `msp (a=4, m=8)`, is
    part of its item.
    """

    def convert(_context: Any, _option: Any, text: str | None) -> tuple[Any, ...]:
        parts = () if text is None else re.split(r",(?![^(]*\))", text)
        try:
            return tuple(item(part.strip()) for part in parts)
        except ValueError:
            raise click.BadParameter(f"'{text}' is not a list such as 1,2,3.") from None

    return convert


def slurm(gpus: int, cpus: int) -> Callable[[Command], Command]:
    """Adds --slurm and its options. The command gets them as one argument, `cluster`."""

    def number(name: str, low: int, default: int | None, text: str) -> Callable[[Command], Command]:
        kind = click.IntRange(low)
        return click.option(
            f"--slurm-{name}", type=kind, default=default, show_default=True, metavar="N", help=text
        )

    def decorate(command: Command) -> Command:
        @click.option(
            "--slurm", metavar="PARTITION", help="Send the work to Slurm, and wait for it."
        )
        @number("time", 1, 240, "Minutes for a job, after which it is saved and requeued.")
        @number("gpus", 0, gpus, "GPUs for a job.")
        @number("cpus", 1, cpus, "Cores for a job.")
        @number("memory", 1, None, "GB for a job.  [default: the partition's]")
        @click.option("--slurm-account", metavar="NAME", help="The account to charge.")
        @click.option(
            "--slurm-option",
            metavar="NAME=VALUE",
            multiple=True,
            help="Any option of sbatch: qos=long, constraint=a100, gres=gpu:h100:1.",
        )
        @wraps(command)
        def with_cluster(slurm: str | None, **given: Any) -> None:
            wishes = [
                given.pop(f"slurm_{n}")
                for n in ("time", "gpus", "cpus", "memory", "account", "option")
            ]
            if slurm is None:
                return command(cluster=None, **given)
            from seqsym.launch.slurm import Cluster

            return command(cluster=Cluster(slurm, *wishes), **given)

        return with_cluster

    return decorate
