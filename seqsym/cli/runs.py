"""Commands for runs and their results."""

from pathlib import Path
from typing import Literal

import click

from seqsym.cli import options
from seqsym.console import notice
from seqsym.errors import SeqsymError


@click.command()
@click.option(
    "--method",
    "methods",
    callback=options.comma_list(),
    required=True,
    metavar="NAME[,NAME]|all",
    help="Methods from `seqsym list`.",
)
@click.option(
    "--dataset",
    "datasets",
    callback=options.comma_list(),
    metavar="NAME[,NAME]|all",
    help="Names or recipe files.  [default: mnist-spin if quick, mnist if paper]",
)
@options.digits
@click.option(
    "--tier", type=click.Choice(["quick", "paper"]), help="[default: paper on CUDA, else quick]"
)
@click.option(
    "--seeds",
    callback=options.comma_list(int),
    metavar="1,2,3",
    help="[default: 1 if quick, 1,2,3 if paper]",
)
@click.option("--steps", type=click.IntRange(1), metavar="N", help="[default: the tier's]")
@options.assignments("Change the preset or the recipe. KEY=A,B,C makes a run for each value.")
@click.option("--data", type=options.EXISTING_FOLDER, help="Train on these shards.")
@options.source
@options.backgrounds
@options.device
@click.option("--dry-run", is_flag=True, help="List the runs, and do none.")
@click.option("--force", is_flag=True, help="Repeat runs that are done or begun.")
@click.option(
    "--out", type=options.FOLDER, default="runs", show_default=True, help="Where runs go."
)
def bench(
    methods: tuple[str, ...],
    datasets: tuple[str, ...],
    digits: str | None,
    tier: Literal["quick", "paper"] | None,
    seeds: tuple[int, ...],
    steps: int | None,
    assignments: tuple[str, ...],
    data: Path | None,
    source: str | None,
    backgrounds: str | None,
    device: str | None,
    dry_run: bool,
    force: bool,
    out: Path,
) -> None:
    """Train and score methods, and print their table.

    The same command again skips the runs that are done, and resumes one that was interrupted.
    """
    from seqsym.baselines.registry import BUILT_IN, find_method
    from seqsym.bench.machine import choose_device, choose_tier
    from seqsym.bench.plan import Request, plan
    from seqsym.generators.catalog import built_in
    from seqsym.generators.data import Locations
    from seqsym.report.figures import draw_predictions
    from seqsym.report.formats import render
    from seqsym.report.search import best_on_val
    from seqsym.report.tables import tables
    from seqsym.settings import parse_sweep

    specs = [find_method(name) for name in (BUILT_IN if methods == ("all",) else methods)]
    chosen = choose_device(device)
    tier, why = choose_tier(tier, chosen)
    notice(f"Tier: {tier}, {why}.")
    flags = {key: [v] for key, v in (("digits", digits), ("steps", steps)) if v is not None}
    names = list(built_in()) if datasets == ("all",) else datasets
    settings, locations = parse_sweep(assignments) | flags, Locations(source, backgrounds)
    runs = plan(Request(specs, tier, names, seeds, settings, locations, data, out))
    if dry_run:
        for run in runs:
            click.echo(f"{'done ' if run.finished else 'to do'}  {run.title}  {run.folder}")
        return

    results = [run.execute(chosen, force) for run in runs]
    click.echo(render(tables(results)))
    for sentence in best_on_val(results):
        click.echo(sentence)
    for run, result in zip(runs, results, strict=True):
        if result.status == "finished":
            click.echo(f"Picture: {draw_predictions(run, chosen)}")
    if failed := [
        run.title for run, r in zip(runs, results, strict=True) if r.status != "finished"
    ]:
        raise SeqsymError(f"Diverged: {'; '.join(failed)}.")


@click.command()
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(True, path_type=Path)
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "latex", "csv", "json"]),
    default="text",
    show_default=True,
)
def table(folders: tuple[Path, ...], form: str) -> None:
    """Print the tables of the runs in these folders."""
    from seqsym.bench.result import find_results
    from seqsym.report.formats import render
    from seqsym.report.tables import tables

    click.echo(render(tables(find_results(folders).values()), form))


COMMANDS = [bench, table]
