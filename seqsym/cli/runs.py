"""Commands that make, score and show runs."""

from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from seqsym.cli import config_file, options
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown

if TYPE_CHECKING:
    from seqsym.generators.data import Locations
    from seqsym.launch.slurm import Cluster


def _in_the_leader(command: options.Command) -> options.Command:
    """Under torchrun only the first process runs the command, and the others help it to train."""

    @wraps(command)
    def led(devices: tuple[str, ...], **given: Any) -> None:
        from seqsym.launch.team import torchrun_device, under_torchrun

        own = torchrun_device(",".join(devices) or None)
        with under_torchrun(own) as leads:
            if leads:
                command(devices=(str(own),) if own else devices, **given)

    return led


@click.command()
@config_file.option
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
    help="Names, recipe files or FILE.py:Family.  [default: mnist-spin if quick, mnist if paper]",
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
@options.assignments("Change a setting. KEY=A,B,C makes a run for each value.")
@click.option("--data", type=options.EXISTING_FOLDER, help="Train on these shards.")
@options.locations
@click.option(
    "--device",
    "devices",
    callback=options.comma_list(),
    metavar="cpu|cuda[:N]|mps[,…]",
    help="Each does one run at a time.  [default: every GPU, or the CPU]",
)
@options.scores
@click.option("--tensorboard", is_flag=True, help="Write the log for TensorBoard too, in each run.")
@click.option(
    "--dry-run", is_flag=True, help="List the runs, their cost and whether they are standard."
)
@click.option("--force", is_flag=True, help="Repeat runs that are done or begun.")
@click.option(
    "--out", type=options.FOLDER, default="runs", show_default=True, help="Where runs go."
)
@options.slurm(gpus=1, cpus=4)
@_in_the_leader
def bench(
    config: dict[str, Any],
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
    locations: "Locations",
    devices: tuple[str, ...],
    cluster: "Cluster | None",
    scores: tuple[str, ...],
    tensorboard: bool,
    dry_run: bool,
    force: bool,
    out: Path,
) -> None:
    """Train and score methods, and print their table.

    The same command again skips the runs that are done, and resumes one that was interrupted.
    """
    from seqsym.bench.check import check_runs
    from seqsym.bench.cost import dry_run as describe
    from seqsym.bench.machine import choose_devices, choose_tier
    from seqsym.bench.plan import Request, plan
    from seqsym.launch import sweep
    from seqsym.report.formats import summary
    from seqsym.settings import parse_sweep
    from seqsym.sources.download import without_downloads

    if cluster and not tier:
        raise SeqsymError("--slurm needs --tier, since a login node has no GPU to choose it by.")
    chosen = choose_devices(["cpu"] if cluster else devices)
    tier = choose_tier(tier, chosen[0])
    flags = {"digits": digits, "steps": steps, "sequences": sequences}
    owned = {options.SHORT_FOR_SET[flag]: value for flag, value in flags.items()}
    settings = parse_sweep(options.with_flags(assignments, **owned))
    request = Request(
        methods,
        tier,
        datasets,
        seeds,
        settings,
        locations,
        data,
        out,
        preset,
        dev,
        scores,
        tensorboard,
    )
    request = config_file.with_settings(request, config)
    if dry_run:
        with without_downloads():
            click.echo("\n".join(describe(plan(request))))
        return

    if cluster:
        cluster.check()
    planned = plan(request)
    missing = {run.config.dataset: run.data.missing for run in planned if run.data.missing}
    if not (runs := [run for run in planned if not run.data.missing]):
        raise SeqsymError("\n".join(dict.fromkeys(missing.values())))
    check_runs(runs, chosen[0], at_once=len(runs) if cluster else len(chosen))
    for dataset in missing:
        notice(f"A source of {dataset} is missing. The other runs go on.")
    causes = (
        sweep.sweep_on(cluster, runs, out, force) if cluster else sweep.sweep(runs, chosen, force)
    )
    results, failures = sweep.outcome(runs, causes)
    if results:
        click.echo(summary(results))
    if failures := failures + [f"{name}: {why}" for name, why in missing.items()]:
        raise SeqsymError("\n".join(["Not every run succeeded.", *failures]))


@click.command("eval")
@click.argument("folder", metavar="RUN", type=options.EXISTING_FOLDER)
@click.option("--method", metavar="FILE.py:Class", help="Your method's code, if it has moved.")
@click.option("--network", metavar="FILE.py:Class", help="Your network's code, if it has moved.")
@click.option(
    "--dataset", "family", metavar="FILE.py:Family", help="Your family's code, if it has moved."
)
@click.option("--data", type=options.EXISTING_FOLDER, help="The run's shards, if they have moved.")
@options.locations
@options.digits
@options.assignments("Change the recipe or an option of the method. The run's own result stays.")
@options.scores
@click.option(
    "--format",
    "form",
    type=click.Choice(options.FIGURE_FORMATS),
    default="png",
    show_default=True,
    help="The format of the figures.",
)
@options.device
def eval_(
    folder: Path,
    method: str | None,
    network: str | None,
    family: str | None,
    data: Path | None,
    locations: "Locations",
    digits: str | None,
    assignments: tuple[str, ...],
    scores: tuple[str, ...],
    form: str,
    device: str | None,
) -> None:
    """Score a run again from its weights, and draw its figures.

    Scores that the run already has are checked, and never changed.
    """
    from seqsym.bench.config import Paths
    from seqsym.bench.machine import choose_device
    from seqsym.bench.rescore import rescore, with_changes
    from seqsym.bench.run import Named, open_run
    from seqsym.report.films import draw_charts, draw_films
    from seqsym.report.formats import render
    from seqsym.report.tables import tables
    from seqsym.settings import parse_assignments

    chosen, changes = (
        choose_device(device),
        parse_assignments(options.with_flags(assignments, **{"recipe.digits": digits})),
    )
    run = open_run(folder, Paths.of(locations, data), Named(method, network, family, scores))
    run = with_changes(run, changes) if changes else run
    result = rescore(run, chosen)
    click.echo(render(tables([result]), topics=options.TOPICS) + "\n")
    if result.status == "diverged":
        raise SeqsymError(f"{result.title}: its predictions are not finite.")
    films = [] if result.dev else draw_films(run.trained(chosen), run.data, result, form)
    for path in [*films, *draw_charts(result, form)]:
        click.echo(f"Figure: {path}")


@click.command()
@click.argument("run")
@click.argument("path", type=click.Path(True, path_type=Path))
@click.option("--out", type=options.FOLDER, required=True, help="Where the two files go.")
@click.option(
    "--steps",
    type=click.IntRange(1),
    metavar="N",
    help="How many frames to predict.  [default: to the clip's end or first gap, up to 38]",
)
@click.option("--method", metavar="FILE.py:Class", help="Your method's code, if it has moved.")
@click.option("--network", metavar="FILE.py:Class", help="Your network's code, if it has moved.")
@options.assignments("Say how to read the clip's files, by names, axes, levels or fourth_channel.")
@options.device
def predict(run: str, path: Path, out: Path, assignments: tuple[str, ...], **given: Any) -> None:
    """Run a trained model on one new clip, and write its latents and its predictions.

    RUN is a run's folder, or the name of a leaderboard row whose weights ship. PATH is a video, a
    GIF, an array file or a folder of frames. It is sized and scaled as the training clips were.
    """
    from seqsym.predicting import LATENTS, PREDICTIONS, predict
    from seqsym.settings import parse_assignments

    found = predict(run, path, out, settings=parse_assignments(assignments), **given)
    click.echo(out / LATENTS)
    if found.predicted is not None:
        click.echo(out / PREDICTIONS)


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
    help=f"Whole tables, of any of {', '.join(options.TOPICS)}. CSV and JSON have all.  "
    "[default: errors in LaTeX, else all but blocks]",
)
@click.option(
    "--columns",
    callback=options.comma_list(),
    metavar="NAME[,NAME]",
    help="One table of these columns, by their titles or their names in the CSV.",
)
@click.option(
    "--rows",
    callback=options.comma_list(),
    metavar="NAME[,NAME]",
    help="Only these rows, in this order. They may be the leaderboard's.",
)
@click.option("--no-notes", is_flag=True, help="Leave out the notes and the definitions.")
@click.option("--each-seed", is_flag=True, help="In CSV and JSON, give each seed a row of its own.")
@click.option("--with-leaderboard", is_flag=True, help="Put the leaderboard's rows among these.")
@click.option(
    "--leaderboard",
    type=options.EXISTING_FOLDER,
    help="Put the rows of the leaderboard in this folder among these.",
)
@click.option(
    "--compare",
    "names",
    nargs=2,
    metavar="ROW ROW",
    help="Say whether their gap is more than noise.  [default: the best two]",
)
def table(
    folders: tuple[Path, ...],
    form: str,
    topics: tuple[str, ...],
    columns: tuple[str, ...],
    rows: tuple[str, ...],
    no_notes: bool,
    each_seed: bool,
    with_leaderboard: bool,
    leaderboard: Path | None,
    names: tuple[str, str] | None,
) -> None:
    """Print the tables of the runs in these folders."""
    from seqsym.bench.result import find_results
    from seqsym.files import LEADERBOARD
    from seqsym.leaderboard.lookup import all_rows
    from seqsym.report.formats import render
    from seqsym.report.tables import compare, tables

    for topic in set(topics) - set(options.TOPICS):
        raise unknown("kind of score", topic, options.TOPICS)
    if topics and columns:
        raise SeqsymError("Give --scores or --columns, not both: each says which scores to show.")
    if each_seed and form not in ("csv", "json"):
        raise SeqsymError("--each-seed needs --format csv or --format json.")
    others = (
        all_rows(leaderboard or LEADERBOARD) if with_leaderboard or leaderboard or rows else None
    )
    found = tables(find_results(folders), others, rows)
    for one in found if names else ():
        one.gaps = compare(one, names or ())
    if names and not any(one.gaps for one in found):
        known = ", ".join(f"'{row.name}'" for one in found for row in one.runs)
        raise SeqsymError(
            f"--compare takes two rows of one table that have errors. The rows are {known}."
        )
    if names and (no_notes or form not in ("text", "markdown")):
        notice("\n".join(gap for one in found for gap in one.gaps))
    if not (text := render(found, form, topics, each_seed, columns, not no_notes)):
        raise SeqsymError("These runs have none of those scores.")
    click.echo(text)


@click.command()
@click.argument("runs", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--setting", metavar="KEY", help="The setting to plot.  [default: the one that varies]"
)
@click.option(
    "--score",
    metavar="NAME",
    help="A column of `seqsym table --format csv`.  [default: equivariance_error]",
)
@click.option(
    "--out", type=options.FILE, metavar="F.pdf|F.png|F.svg", required=True, help="The figure."
)
def ablation(runs: tuple[str, ...], setting: str | None, score: str | None, out: Path) -> None:
    """Plot a score of these runs against a setting, with the standard deviation over seeds.

    The name of a leaderboard row, in the place of a DIR, adds its score as a horizontal line.
    """
    from seqsym import figures
    from seqsym.files import write_file
    from seqsym.report.charts import saved

    if (form := out.suffix.lower().removeprefix(".")) not in options.FIGURE_FORMATS:
        raise SeqsymError(f"A figure's name must end in .pdf, .png or .svg, and {out} does not.")
    write_file(out, saved(figures.ablation(*runs, setting=setting, score=score), form))
    click.echo(out)


@click.command()
@options.runs
@click.option("--out", type=options.FILE, metavar="F.html", required=True, help="The page.")
def report(folders: tuple[Path, ...], out: Path) -> None:
    """Write one self-contained page of these runs' tables and figures."""
    from seqsym.bench.result import find_results
    from seqsym.files import write_file
    from seqsym.report.page import report_page

    if out.suffix.lower() not in (".html", ".htm"):
        raise SeqsymError(f"A report's name must end in .html, and {out} does not.")
    write_file(out, report_page(find_results(folders)))
    click.echo(out)


COMMANDS = [bench, eval_, predict, import_, table, ablation, report]
