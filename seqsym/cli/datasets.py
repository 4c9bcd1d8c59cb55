"""These commands write, check and show datasets, and fetch their sources."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from seqsym.cli import options
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown

if TYPE_CHECKING:
    from seqsym.generators.data import Data, Locations
    from seqsym.launch.slurm import Cluster

seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Choose the random seed that the sequences are drawn from.",
)
length_option = click.option(
    "--length",
    type=click.IntRange(2),
    metavar="T",
    help="Give each sequence T frames.  [default: the split's]",
)
set_option = options.assignments(
    "Change a key of the recipe, as in hue=off or angle.velocity=0.25pi."
)


def _data(
    dataset: str,
    digits: str | None,
    assignments: tuple[str, ...],
    locations: "Locations",
) -> "Data":
    """Load the dataset that the options describe, and warn of unused or non-standard sources."""
    from seqsym.generators.catalog import load_data, load_recipe
    from seqsym.settings import parse_assignments

    changes = parse_assignments(options.with_flags(assignments, digits=digits))
    data = load_data(load_recipe(dataset, changes), locations)
    if locations.backgrounds and "backgrounds" not in data.sources:
        notice(f"{data.recipe.name} has no backgrounds, so --backgrounds is not used.")
    for role, info in data.sources.items():
        if not info.published and data.recipe.HAS_STANDARD:
            notice(f"The {role} are not a published source, so this data is not standard.")
    return data


def _note_overrides(
    assignments: tuple[str, ...], splits: tuple[str, ...], count: int | None, length: int | None
) -> None:
    """Tell the user where --count or --length wins over a size that was given with --set."""
    from seqsym.generators.recipe import split_named
    from seqsym.settings import merge, parse_assignments

    changes = merge({}, parse_assignments(assignments))
    sizes = {("counts", name): ("--count", count) for name in splits}
    sizes |= {("lengths", str(split_named(n).length_like)): ("--length", length) for n in splits}
    for (table, key), (flag, size) in sizes.items():
        given = {name.replace("_", "-"): value for name, value in changes.get(table, {}).items()}
        if size is not None and given.get(key, size) != size:
            notice(
                f"{flag} {size} applies to every split, so {table}.{key}={given[key]} is not used. "
                f"To give each split a size of its own, omit {flag}."
            )


@click.command()
@click.argument("dataset")
@options.digits
@click.option(
    "--split",
    "splits",
    metavar="NAME",
    multiple=True,
    default=("train", "test", "long"),
    show_default=True,
    help="Write this split; repeat the option for several. The others are val, probe-train, "
    "probe-test, unseen-object and unseen-speed.",
)
@click.option(
    "--count",
    type=click.IntRange(1),
    metavar="N",
    help="Write N sequences in each split.  [default: the split's]",
)
@length_option
@seed_option
@options.locations
@click.option(
    "--encoding",
    type=click.Choice(["npy", "png"]),
    default="npy",
    show_default=True,
    help="Store a sequence's frames as one NumPy array, or side by side in one PNG.",
)
@set_option
@click.option(
    "--shard-size",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Put N sequences in each shard.  [default: up to 32 MiB; for shapenet, 320 frames]",
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="Write with N processes.  [default: as many as the job can use]",
)
@click.option("--out", type=options.FOLDER, help="Write into this folder.  [default: data/DATASET]")
@click.option("--part", metavar="I/N", help="Write only the I-th of N shares of the shards.")
@options.slurm(gpus=0, cpus=4)
@click.option(
    "--slurm-jobs",
    "jobs",
    type=click.IntRange(1),
    default=64,
    show_default=True,
    metavar="N",
    help="Share the shards among at most N Slurm jobs.",
)
def generate(
    dataset: str,
    digits: str | None,
    splits: tuple[str, ...],
    count: int | None,
    length: int | None,
    seed: int,
    locations: "Locations",
    encoding: Literal["npy", "png"],
    assignments: tuple[str, ...],
    shard_size: int | None,
    workers: int | None,
    out: Path | None,
    part: str | None,
    cluster: "Cluster | None",
    jobs: int,
) -> None:
    """Write a dataset as WebDataset shards.

    DATASET is a name from `seqsym list`, the path of a recipe, or your own family as FILE.py:Name.
    The same command again finishes an interrupted job, and mends damaged shards.
    """
    from seqsym.launch.slurm import write_on
    from seqsym.shards.card import summary
    from seqsym.shards.job import EVERYTHING, Share, plan
    from seqsym.shards.write import write_dataset

    if part and cluster:
        raise SeqsymError("--slurm shares out the shards by itself. Omit --part.")
    if cluster:
        cluster.check()
    share = Share.parse(part) if part else EVERYTHING
    locations = replace(locations, fall_back=not (part or cluster))
    data = _data(dataset, digits, assignments, locations)
    _note_overrides(assignments, splits, count, length)
    job = plan(
        data,
        splits,
        seed=seed,
        count=count,
        length=length,
        encoding=encoding,
        shard_size=shard_size,
    )
    folder = out or Path("data") / job.folder_name()
    manifest = (
        write_on(cluster, jobs, locations, data, job, folder, workers)
        if cluster
        else write_dataset(data, job, folder, workers, share)
    )
    if manifest:
        click.echo("\n".join(summary(folder, manifest, job.splits)))
    else:
        click.echo(f"{folder}: part {share} is written. The last part to end writes the manifest.")


@click.command()
@click.argument("folder", metavar="DIR", type=options.EXISTING_FOLDER)
def verify(folder: Path) -> None:
    """Check shards against their manifest and the published fingerprints."""
    from seqsym.shards import read

    failures = 0
    for finding in read.verify(folder):
        click.echo(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.text}")
        failures += not finding.ok
    if failures:
        raise SeqsymError(
            f"{folder} failed {failures} check(s). "
            "The command that generated it will write missing or damaged shards again."
        )


@click.command()
@click.argument("dataset", metavar="DATASET|DIR")
@click.option("--out", type=options.FILE, required=True, help="Write to this .png or .gif file.")
@click.option("--split", metavar="NAME", help="Show this split.  [default: test]")
@click.option(
    "--count",
    type=click.IntRange(1, 64),
    default=8,
    show_default=True,
    help="Show this many sequences.",
)
@options.digits
@length_option
@seed_option
@options.locations
@set_option
def preview(
    dataset: str,
    out: Path,
    split: str | None,
    count: int,
    digits: str | None,
    length: int | None,
    seed: int,
    locations: "Locations",
    assignments: tuple[str, ...],
) -> None:
    """Draw a dataset as rows of frames (.png) or an animation (.gif)."""
    from seqsym.generators.preview import save_preview
    from seqsym.generators.sequences import Sequences
    from seqsym.shards.read import StoredSplit, is_folder, read_manifest

    sequences: Sequences
    if is_folder(dataset):
        if digits or length or seed or locations.source or locations.backgrounds or assignments:
            raise SeqsymError("Shards are shown as they are; only --split and --count apply.")
        manifest = read_manifest(Path(dataset))
        sequences = StoredSplit(Path(dataset), manifest, split or manifest.shown_split())
    else:
        data = _data(dataset, digits, assignments, replace(locations, fall_back=True))
        sequences = data.split(split or "test", seed, length)
    save_preview(sequences, out, count)
    click.echo(out)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
def fetch(sources: tuple[str, ...]) -> None:
    """Download and check sources into the cache. `seqsym list` names them."""
    from seqsym.generators.catalog import standard_sources

    known = {name: source.fetch for name, source in standard_sources().items() if source.fetch}
    for name in sources:
        if name not in known:
            raise unknown("source", name, known)
        click.echo(f"{name}: {known[name]()}")


@click.command("list")
def list_() -> None:
    """Show the datasets, methods, tiers and pretrained models, and which sources are at hand."""
    from seqsym.baselines.presets import PRESET_NAMES, TIERS
    from seqsym.baselines.registry import OURS, registered
    from seqsym.files import cache_dir
    from seqsym.generators.catalog import DATASETS, built_in, standard_sources
    from seqsym.leaderboard.pretrained import shipped
    from seqsym.sources.source import StandardSource

    def state(source: StandardSource) -> str:
        if source.at_hand is None:
            return "yours to bring, with --source"
        return "at hand" if source.at_hand() else f"not at hand: seqsym fetch {source.name}"

    sources = {name: state(source) for name, source in standard_sources().items() if source.fetch}
    datasets = {name: recipe.description for name, recipe in built_in().items()}
    datasets |= {
        name: "From an installed package" for name in DATASETS.names() if name not in datasets
    }
    methods = dict.fromkeys(registered(), "From an installed package")
    methods |= {name: (cls.__doc__ or "").partition("\n")[0] for name, cls in OURS.items()}
    trained: dict[str, list[str]] = {}
    for name, run, _ in shipped():
        trained.setdefault(name, []).append(f"{run.dataset} ({run.tier} tier, seed {run.seed})")
    models = {name: f"On {' and '.join(places)}" for name, places in trained.items()}
    for heading, entries in {
        "Datasets": datasets,
        "Methods": methods,
        "Tiers": {str(tier): words for tier, words in TIERS.items()},
        "Presets": PRESET_NAMES,
        "Pretrained models, for seqsym.pretrained": models,
        f"Sources (the cache is {cache_dir()})": {"sample": "at hand: embedded", **sources},
    }.items():
        click.echo(heading)
        width = max([18, *map(len, entries)])
        for name, text in entries.items():
            click.echo(f"  {name:<{width}} {text.removesuffix('.')}")


COMMANDS = [generate, verify, preview, fetch, list_]
