"""Commands that make and score runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from seqsym.cli import options
from seqsym.console import notice
from seqsym.errors import SeqsymError

if TYPE_CHECKING:
    from seqsym.launch.slurm import Cluster


@click.command()
@click.option(
    "--method",
    "methods",
    callback=options.comma_list(),
    required=True,
    metavar="NAME[,NAME]|all|FILE.py:Class",
    help="Methods from `seqsym list`, or your own.",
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
@click.option(
    "--preset",
    type=click.Choice(["paper", "compact", "small"]),
    help="The network and its training.  [default: compact if quick, paper if paper]",
)
@click.option(
    "--sequences",
    type=click.IntRange(1),
    metavar="N",
    help="How many to train on; it sets the steps.  [default: the tier's budget]",
)
@click.option("--dev", is_flag=True, help="For tuning: score val alone, with no probes or figures.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="[default: the tier's]")
@options.assignments("Change the preset or the recipe. KEY=A,B,C makes a run for each value.")
@click.option("--data", type=options.EXISTING_FOLDER, help="Train on these shards.")
@options.source
@options.backgrounds
@click.option(
    "--device",
    "devices",
    callback=options.comma_list(),
    metavar="cpu|cuda[:N][,…]",
    help="Each does one run at a time.  [default: every GPU, or the CPU]",
)
@click.option(
    "--dry-run", is_flag=True, help="List the runs, their cost and whether they are standard."
)
@click.option("--force", is_flag=True, help="Repeat runs that are done or begun.")
@click.option(
    "--out", type=options.FOLDER, default="runs", show_default=True, help="Where runs go."
)
@options.slurm(gpus=1, cpus=4)
def bench(
    methods: tuple[str, ...],
    datasets: tuple[str, ...],
    digits: str | None,
    tier: Literal["quick", "paper"] | None,
    seeds: tuple[int, ...],
    preset: Literal["paper", "compact", "small"] | None,
    sequences: int | None,
    dev: bool,
    steps: int | None,
    assignments: tuple[str, ...],
    data: Path | None,
    source: str | None,
    backgrounds: str | None,
    devices: tuple[str, ...],
    cluster: "Cluster | None",
    dry_run: bool,
    force: bool,
    out: Path,
) -> None:
    """Train and score methods, and print their table.

    The same command again skips the runs that are done, and resumes one that was interrupted.
    """
    from seqsym.bench.machine import choose_devices, choose_tier
    from seqsym.bench.plan import plan
    from seqsym.bench.request import Request
    from seqsym.generators.data import Locations
    from seqsym.launch import sweep
    from seqsym.launch.dry_run import dry_run as describe
    from seqsym.report.summary import summary
    from seqsym.settings import parse_sweep

    if cluster and not tier:
        raise SeqsymError("--slurm needs --tier, since a login node has no GPU to choose it by.")
    chosen = choose_devices(["cpu"] if cluster else devices)
    tier = choose_tier(tier, chosen[0])
    given = {"digits": digits, "steps": steps, "sequences": sequences}
    flags = {key: [value] for key, value in given.items() if value is not None}
    settings, locations = parse_sweep(assignments) | flags, Locations(source, backgrounds)
    request = Request(methods, tier, datasets, seeds, settings, locations, data, out, preset, dev)
    if dry_run:
        click.echo("\n".join(describe(request)))
        return

    if cluster:
        cluster.check()
    planned = plan(request)
    planned.check(chosen[0], at_once=len(planned.runs) if cluster else len(chosen))
    for dataset in planned.missing:
        notice(f"A source of {dataset} is missing. The other runs go on.")
    if cluster:
        outcome = sweep.sweep_on(cluster, planned.runs, out, force)
    else:
        outcome = sweep.sweep(planned.runs, chosen, force)
    if outcome.results:
        click.echo(summary(outcome.results))
    if failures := [*outcome.failures, *(f"{n}: {why}" for n, why in planned.missing.items())]:
        raise SeqsymError("\n".join(["Not every run succeeded.", *failures]))


@click.command("eval")
@click.argument("folder", metavar="RUN", type=options.EXISTING_FOLDER)
@click.option("--method", metavar="FILE.py:Class", help="Your method's code, if it has moved.")
@click.option("--data", type=options.EXISTING_FOLDER, help="The run's shards, if they have moved.")
@options.source
@options.backgrounds
@options.device
def eval_(
    folder: Path,
    method: str | None,
    data: Path | None,
    source: str | None,
    backgrounds: str | None,
    device: str | None,
) -> None:
    """Score a run again from its weights, and draw its figures."""
    from seqsym.bench.config import Paths
    from seqsym.bench.folder import open_run
    from seqsym.bench.machine import choose_device
    from seqsym.generators.data import Locations
    from seqsym.report.figures import draw_charts, draw_films
    from seqsym.report.formats import render
    from seqsym.report.tables import tables

    chosen = choose_device(device)
    run = open_run(folder, Paths.of(Locations(source, backgrounds), data), method)
    result = run.rescore(chosen)
    click.echo(render(tables([result]), topics=options.TOPICS) + "\n")
    for path in [*draw_films(run.subject(chosen), run.data, result), *draw_charts(result)]:
        click.echo(f"Figure: {path}")


@click.command("import")
@click.argument("logdir", type=options.EXISTING_FOLDER)
@click.option("--out", type=options.FOLDER, metavar="RUN", required=True, help="A new folder.")
@options.assignments("Change the recipe that will score it: counts.test=256.")
def import_(logdir: Path, out: Path, assignments: tuple[str, ...]) -> None:
    """Turn a run of the MSP authors' code into one of ours.

    LOGDIR holds their config.yml and snapshots. Only tensors are loaded, and nothing is scored.
    """
    from seqsym.bench.importer import import_run
    from seqsym.settings import parse_assignments

    config = import_run(logdir, out, parse_assignments(assignments))
    click.echo(f"{out}: {config.title}, at step {config.training.steps:,}")
    notice("`seqsym eval` scores it, and `seqsym.load` loads it.")


COMMANDS = [bench, eval_, import_]
