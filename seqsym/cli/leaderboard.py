"""These commands submit to the leaderboard, check it, build its site and verify its entries."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from seqsym.cli import options
from seqsym.errors import SeqsymError, unknown
from seqsym.files import INSTALLED, LEADERBOARD

if TYPE_CHECKING:
    from seqsym.generators.data import Locations

folder_option = click.option(
    "--leaderboard",
    "folder",
    type=options.FOLDER,
    help="The leaderboard's folder, or an empty one to start another.  [default: seqsym's own]",
)


@click.command()
@options.runs
@click.option("--name", required=True, help="The row's name: letters, digits and . _ + -")
@click.option("--method", metavar="NAME", help="Take only the runs of this method.")
@click.option("--authors", help="Who made the method.")
@click.option("--description", help="A sentence or two on what the method does.")
@click.option("--paper", metavar="URL", help="Where the method is described.")
@click.option("--code", metavar="URL", help="Where the method's code is.")
@click.option(
    "--weights", metavar="URL", help="Where a maintainer can get the weights, to verify the row."
)
@click.option(
    "--near-copy",
    metavar="SENTENCE",
    help="Submit runs whose source is a resized or compressed copy of the standard one, and say "
    "how it differs. Their rows are unranked.",
)
@click.option(
    "--update", is_flag=True, help="Add these rows to the entry of that name, or replace them."
)
@click.option(
    "--run-code",
    is_flag=True,
    help="Run your own method or network, to draw a picture that a run's folder lacks.",
)
@folder_option
def submit(
    folders: tuple[Path, ...],
    method: str | None,
    near_copy: str | None,
    update: bool,
    run_code: bool,
    folder: Path | None,
    **about: str | None,
) -> None:
    """Check runs, write their leaderboard entry, and show where it would rank."""
    from seqsym.bench.result import find_results
    from seqsym.leaderboard import pictures, submit

    results = find_results(folders)
    methods = sorted({result.method for result in results})
    if method is None and len(methods) > 1:
        raise SeqsymError(f"An entry is one method. Pick one with --method: {', '.join(methods)}.")
    if method not in (None, *methods):
        raise unknown("method among these runs:", str(method), methods)
    chosen = [run for run in results if method in (None, run.method)]
    entry = submit.make_entry(chosen, about, near_copy)
    picture_of = partial(pictures.picture_of, results=chosen, run_code=run_code)
    click.echo("\n".join(submit.submit(entry, picture_of, folder, update)))


@click.group()
def leaderboard() -> None:
    """Check the leaderboard, build its site, or verify an entry."""


@leaderboard.command()
@folder_option
@click.option(
    "--base", type=options.EXISTING_FOLDER, help="For a pull request: the leaderboard before it."
)
def check(folder: Path | None, base: Path | None) -> None:
    """Check every entry against the rules. No entry's code is run."""
    from seqsym.leaderboard.rules import check

    entries = check(folder or LEADERBOARD, base)
    click.echo(f"ok: {len(entries)} entries, {sum(len(entry.runs) for entry in entries)} runs")


@leaderboard.command()
@folder_option
@click.option(
    "--out", type=options.FOLDER, default="site", show_default=True, help="The folder to write to."
)
@click.option(
    "--repository",
    metavar="URL",
    envvar="SEQSYM_REPOSITORY",
    show_envvar=True,
    help="seqsym's own address, for the site's links to it.",
)
@click.option("--manual/--no-manual", default=True, help="Whether the site includes the manual.")
def build(folder: Path | None, out: Path, repository: str | None, manual: bool) -> None:
    """Write the static site with the manual, and bring the Markdown table up to date."""
    from seqsym.leaderboard.board import boards
    from seqsym.leaderboard.entry import WEB_ADDRESS
    from seqsym.leaderboard.rules import check
    from seqsym.leaderboard.site import build_site
    from seqsym.leaderboard.submit import refresh

    if repository and not re.fullmatch(WEB_ADDRESS, repository):
        raise SeqsymError(f"--repository takes an http or https address, not '{repository}'.")
    if folder is None and INSTALLED:  # An installed package's files must stay as they are.
        everything = boards(check(LEADERBOARD), LEADERBOARD)
    else:
        everything = refresh(folder or LEADERBOARD)
    click.echo(build_site(everything, out, repository, manual))


@leaderboard.command()
@click.argument("name")
@click.argument("weights", nargs=-1, type=click.Path(True, path_type=Path))
@click.option("--method", metavar="FILE.py:Class", help="Run this code of the submitter's.")
@click.option("--network", metavar="FILE.py:Class", help="Run this network of the submitter's.")
@click.option("--data", type=options.EXISTING_FOLDER, help="Shards to score on, for shapenet.")
@options.locations
@options.device
@folder_option
def verify(
    name: str,
    weights: tuple[Path, ...],
    method: str | None,
    network: str | None,
    data: Path | None,
    locations: "Locations",
    device: str | None,
    folder: Path | None,
) -> None:
    """Score an entry's weights again, and mark the runs that agree.

    WEIGHTS are files, or folders to look in; each run's weights, and its readout if it has one,
    are found by their hashes. Without them, the weights that ship with the leaderboard are scored.
    Each run is also scored on fresh sequences, from a seed that is drawn now, and those errors must
    agree within sampling noise.
    """
    from seqsym.bench.machine import choose_device
    from seqsym.bench.run import Named
    from seqsym.leaderboard.rules import check
    from seqsym.leaderboard.submit import refresh
    from seqsym.leaderboard.verify import verify

    if folder is None and INSTALLED:
        raise SeqsymError("Give the folder of a checkout's leaderboard with --leaderboard.")
    folder = folder or LEADERBOARD
    entries = {entry.name: entry for entry in check(folder)}
    if name not in entries:
        raise unknown("entry", name, entries)
    failures = 0
    named, chosen = Named(method, network), choose_device(device)
    try:
        for ok, text in verify(folder, entries[name], weights, named, locations, data, chosen):
            click.echo(f"{'ok  ' if ok else 'FAIL'}  {text}")
            failures += not ok
    finally:
        refresh(folder)
    if failures:
        raise SeqsymError(f"{failures} run(s) of {name} could not be verified.")


COMMANDS = [submit, leaderboard]
