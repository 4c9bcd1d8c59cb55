"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from seqsym import __version__, older
from seqsym.baselines.presets import (
    STEP_RULES,
    Preset,
    Tier,
    Training,
    unused_options,
)
from seqsym.baselines.registry import MethodSpec, find_method, registered
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData
from seqsym.bench.find_data import DEFAULT_DATASET, NeedsShards, find_data, holds
from seqsym.bench.log import summary_writer
from seqsym.bench.resolve import UNWRITTEN, Resolved, resolve
from seqsym.bench.run import Run
from seqsym.bench.scoring import own_scores
from seqsym.bench.standard import PAPER_SEEDS
from seqsym.code_hash import Code
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.generators.catalog import (
    built_in,
    load_recipe,
    methods_in_paper,
    recipe_class,
)
from seqsym.generators.data import Locations
from seqsym.settings import Values
from seqsym.shards.read import read_manifest

Item = TypeVar("Item")

ALL = "all"
DEFAULT_SEEDS = {"quick": (1,), "paper": PAPER_SEEDS}


@dataclass(frozen=True)
class Request:
    """What a user asks of `seqsym bench` or `seqsym.run`."""

    methods: Sequence[str | type]
    """Each method is a name, FILE.py:Class, a class, or ALL."""
    tier: Tier
    datasets: Sequence[str | Path] = ()
    seeds: Sequence[int] = ()
    settings: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Each key has one value or several, and there is a run for every combination."""
    locations: Locations = field(default_factory=Locations)
    data: Path | None = None
    out: Path = Path("runs")
    preset: Preset | None = None
    dev: bool = False
    """Whether to score `val` alone."""
    scores: Sequence[Any] = ()
    """These scores of the user's own are computed beside the built-in ones."""
    tensorboard: bool = False
    force: bool = False
    """If this is true, every run starts afresh, even if an older release began it."""

    @property
    def whole_paper(self) -> bool:
        return self.tier == "paper" and ALL in self.methods and ALL in self.datasets

    @cached_property
    def method_specs(self) -> list[MethodSpec]:
        return [find_method(method) for method in spelt_out(self.methods, registered())]

    @cached_property
    def _dataset_names(self) -> list[str | Path]:
        standard = [name for name, recipe in built_in().items() if recipe.HAS_STANDARD]
        everything = [name for name in standard if methods_in_paper(name) or not self.whole_paper]
        names = spelt_out(self.datasets, everything)
        return names or ([] if self.data else [DEFAULT_DATASET[self.tier]])

    @cached_property
    def option_keys(self) -> set[str]:
        return {key for method in self.method_specs for key in method.options.model_fields}

    @cached_property
    def recipe_keys(self) -> set[str]:
        """These `--set` keys belong to a recipe.

        If a method has an option of the same name as a newer recipe key, the method gets it.
        """
        recipes = [recipe_class(name) for name in self._dataset_names]
        recipes += [type(read_manifest(self.data).parsed_recipe())] if self.data else []
        keys = {key for recipe in recipes for key in recipe.model_fields}
        return keys - (
            self.option_keys & {key for recipe in recipes for key in recipe.added_keys()}
        )

    def is_recipe_key(self, key: str) -> bool:
        table, dot, _ = key.partition(".")
        return table in self.recipe_keys or bool(dot and table in self.option_keys)

    def changes(self, to_recipe: bool) -> list[Values]:
        """List each combination of the recipe's settings, or else of all the other settings."""
        chosen = {k: v for k, v in self.settings.items() if self.is_recipe_key(k) == to_recipe}
        return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]

    def leave_out(self, reason: str) -> None:
        """What was asked for by name is refused, and what came with `all` is skipped."""
        if ALL not in (*self.methods, *self.datasets):
            raise SeqsymError(reason)
        notice(f"Skipped: {reason}")

    def each_dataset(self) -> Iterator[RunData]:
        """The shards serve for the dataset that they hold, and the other datasets are rendered."""
        names, shards = self._dataset_names, self.data
        for changes in self.changes(to_recipe=True):
            held = [name for name in names if shards and holds(shards, load_recipe(name, changes))]
            if shards and not held:  # If a dataset is named, `find_data` refuses these shards.
                yield find_data(next(iter(names), None), self.tier, changes, self.locations, shards)
            for name in names:
                try:
                    folder = shards if name in held else None
                    yield find_data(name, self.tier, changes, self.locations, folder)
                except NeedsShards as error:
                    self.leave_out(str(error))


def spelt_out(chosen: Sequence[Item], everything: Iterable[str]) -> list[Item | str]:
    return [item for one in chosen for item in (everything if one == ALL else [one])]


def plan(request: Request) -> list[Run]:
    """List the runs, each checked as far as it can be without building its model.

    The runs that lack a source are among them, and `RunData.missing` tells which they are.
    """
    methods, scores = request.method_specs, own_scores(request.scores)
    _check_keys(request)
    if request.tensorboard:
        summary_writer()
    for method in methods:
        if unused := unused_options(method, request.tier, request.preset):
            notice(
                f"{method.name} does not take {', '.join(unused)} from {method.preset}'s preset, "
                "so it has the defaults. To take them, pass `**options` on to the base class."
            )
    pairs = product(request.each_dataset(), methods)
    runs = {
        run.folder: run for data, method in pairs for run in _runs(request, method, data, scores)
    }
    if not runs:
        raise SeqsymError("That leaves nothing to run.")
    return list(runs.values())


def _check_keys(request: Request) -> None:
    known = request.option_keys | {*Training.model_fields, *STEP_RULES}
    for key, values in request.settings.items():
        if key in UNWRITTEN and list(values) == [UNWRITTEN[key]]:
            continue  # A row's command turns every prior off, whether its method has it or not.
        if key in request.option_keys and request.is_recipe_key(key):
            raise SeqsymError(f"'{key}' is a key of recipes too. Rename the method's option.")
        if key not in known and not request.is_recipe_key(key):
            raise unknown("setting", key, sorted(known | request.recipe_keys))
    for seed in request.seeds:
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
            raise SeqsymError(f"A seed must be a whole number from 0 to 2⁶³ − 1, not {seed}.")


def _runs(
    request: Request, method: MethodSpec, data: RunData, scores: dict[str, Code]
) -> Iterator[Run]:
    if request.whole_paper and method.name not in methods_in_paper(data.recipe.name):
        return
    if reason := method.unsuitable(data.task) or method.unsuitable_data(data.recipe):
        request.leave_out(f"{method.name} cannot run on {data.recipe.name}: {reason}.")
        return
    as_before = {key: value for key, value in older.COMPACT.items() if not method.claims(key)}
    for changes in request.changes(to_recipe=False):
        if older.is_printed_command(changes):
            changes |= as_before
        settings = resolve(method, data, request.tier, request.preset, changes)
        # The steps are passed on, so that any notice about them is given only once.
        amounts = {"steps": settings.training.steps, "batch_size": settings.training.batch_size}
        given = {k: v for k, v in changes.items() if k != "sequences" or method.claims(k)}
        before = resolve(method, data, request.tier, request.preset, as_before | given | amounts)
        for seed in request.seeds or DEFAULT_SEEDS[request.tier]:
            today, then = (_run(request, one, data, seed, scores) for one in (settings, before))
            yield today if request.force else _begun_by_older_release(today, then) or today


def _run(
    request: Request, settings: Resolved, data: RunData, seed: int, scores: dict[str, Code]
) -> Run:
    method, family = settings.method, data.recipe._plugin
    config = Config(
        dataset=data.recipe.name,
        method=method.name,
        tier=request.tier,
        seed=seed,
        preset=settings.preset,
        dev=request.dev,
        data=data.config,
        task=data.task,
        training=settings.training,
        options=settings.written_options(),
        code=method.code,
        network=method.network.code if method.network else None,
        family=family.code if family else None,
        scores=scores,
        built_in_sha256=method.built_in_sha256,
        begun_by=__version__,
        tensorboard=request.tensorboard,
        actions_sha256=data.actions_sha256(method.cls),
        white=data.white,
        declares=method.declares,
        paths=Paths.of(data.locations, data.folder),
    )
    return Run(config, method, data, config.folder_in(request.out))


def _begun_by_older_release(today: Run, then: Run) -> Run | None:
    """Return the run that the same command began in an older release, whose presets differed."""
    if not (then.folder / Config.FILE).exists():
        return None
    stored = Config.read(then.folder)
    is_older = stored.begun_by is None and stored.built_in_sha256 in older.BUILT_IN_HASHES
    if not is_older or (today.folder.exists() and today.folder != then.folder):
        return None
    if today.folder != then.folder:
        notice(
            f"{then.title} was begun by an older seqsym, and keeps the settings that it began "
            "with. To train it with today's, give --force or another --out."
        )
    kept = {"built_in_sha256": stored.built_in_sha256, "begun_by": None}
    return replace(then, config=then.config.model_copy(update=kept))
