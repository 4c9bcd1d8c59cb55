"""Commands that show results."""

from pathlib import Path

import click

from seqsym.cli import options
from seqsym.errors import SeqsymError, unknown


@click.command()
@options.runs
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "latex", "csv", "json"]),
    default="text",
    show_default=True,
)
@click.option(
    "--scores",
    "topics",
    callback=options.comma_list(),
    metavar="NAME[,NAME]",
    help=f"Of {', '.join(options.TOPICS)}. CSV and JSON have all.  [default: all but blocks]",
)
def table(folders: tuple[Path, ...], form: str, topics: tuple[str, ...]) -> None:
    """Print the tables of the runs in these folders."""
    from seqsym.bench.result import find_results
    from seqsym.report.formats import render
    from seqsym.report.sheets import TOPICS
    from seqsym.report.tables import tables

    for topic in set(topics) - set(options.TOPICS):
        raise unknown("kind of score", topic, options.TOPICS)
    if not (text := render(tables(find_results(folders)), form, topics or TOPICS)):
        raise SeqsymError("These runs have none of those scores.")
    click.echo(text)


@click.command()
@options.runs
@click.option("--out", type=options.FILE, metavar="F.html", required=True, help="The page.")
def report(folders: tuple[Path, ...], out: Path) -> None:
    """Write one self-contained page of these runs' tables and figures."""
    from seqsym.bench.result import find_results
    from seqsym.files import write_whole
    from seqsym.report.page import report_page

    if out.suffix.lower() not in (".html", ".htm"):
        raise SeqsymError(f"A report's name must end in .html, and {out} does not.")
    write_whole(out, report_page(find_results(folders)))
    click.echo(out)


COMMANDS = [table, report]
