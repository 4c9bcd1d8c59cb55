"""From what a user asks for to the runs that it stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from seqsym import __version__
from seqsym.baselines.presets import (
    TRAINING_KEYS,
    Layer,
    Preset,
    Tier,
    unused_options,
)
from seqsym.baselines.registry import MethodSpec, find_method, registered
from seqsym.bench.config import Config, Paths
from seqsym.bench.data import RunData
from seqsym.bench.find_data import DEFAULT_DATASET, NeedsShards, find_data, holds
from seqsym.bench.log import summary_writer
from seqsym.bench.resolve import Resolved, resolve
from seqsym.bench.result import Result
from seqsym.bench.run import Run
from seqsym.bench.scoring import own_scores
from seqsym.bench.standard import PAPER_SEEDS
from seqsym.code_hash import Code
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import (
    built_in,
    load_recipe,
    methods_in_paper,
    recipe_class,
)
from seqsym.generators.data import Locations
from seqsym.settings import Values, by_owner
from seqsym.shards.read import read_manifest

Item = TypeVar("Item")

ALL = "all"
MAX_RUNS = 10_000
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

    @property
    def whole_paper(self) -> bool:
        return self.tier == "paper" and ALL in self.methods and ALL in self.datasets

    @property
    def each_seed(self) -> Sequence[int]:
        return self.seeds or DEFAULT_SEEDS[self.tier]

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
    def owners(self) -> dict[str, set[str]]:
        """The keys that `--set` can give to the training, to a method and to a recipe."""
        recipes = [recipe_class(name) for name in self._dataset_names]
        recipes += [type(read_manifest(self.data).parsed_recipe())] if self.data else []
        return {
            "training": set(TRAINING_KEYS),
            "method": {key for method in self.method_specs for key in method.options.model_fields},
            "recipe": {key for recipe in recipes for key in recipe.model_fields},
        }

    @cached_property
    def _owned(self) -> dict[str, Values]:
        return by_owner(self.settings, self.owners)

    def changes(self, owner: str) -> list[Values]:
        """List each combination of one owner's settings."""
        chosen = self._owned[owner]
        return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]

    def leave_out(self, reason: str) -> None:
        """What was asked for by name is refused, and what came with `all` is skipped."""
        if ALL not in (*self.methods, *self.datasets):
            raise SeqsymError(reason)
        notice(f"Skipped: {reason}")

    def each_dataset(self) -> Iterator[RunData]:
        """The shards serve for the dataset that they hold, and the other datasets are rendered."""
        names, shards = self._dataset_names, self.data
        for changes in self.changes("recipe"):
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
    _check_size(request)
    if request.tensorboard:
        summary_writer()
    for method in methods:
        if unused := unused_options(method, request.tier, request.preset):
            notice(
                f"{method.name} does not take {', '.join(unused)} from {method.preset}'s preset, "
                "so it has the defaults. To take them, pass `**options` on to the base class."
            )
    stored, runs = _stored_in(request.out), {}
    for data, method in product(request.each_dataset(), methods):
        for settings in _settings(request, method, data):
            for seed in request.each_seed:
                config = _config(request, settings, data, seed, scores)
                run = _placed(config, settings.method, data, request.out, stored)
                runs[run.folder] = run
    if not runs:
        raise SeqsymError("That leaves nothing to run.")
    return list(runs.values())


def _check_size(request: Request) -> None:
    lists: list[Sequence[Any]] = [
        request.method_specs,
        request._dataset_names or [None],
        request.each_seed,
    ]
    lists += [values for owned in request._owned.values() for values in owned.values()]
    if (count := prod(map(len, lists))) > MAX_RUNS:
        raise SeqsymError(
            f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}. Give fewer values."
        )
    for seed in request.seeds:
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
            raise SeqsymError(f"A seed must be a whole number from 0 to 2⁶³ − 1, not {seed}.")


def _settings(request: Request, method: MethodSpec, data: RunData) -> Iterator[Resolved]:
    if request.whole_paper and method.name not in methods_in_paper(data.recipe.name):
        return
    if reason := method.unsuitable(data.task) or method.unsuitable_data(data.recipe):
        request.leave_out(f"{method.name} cannot run on {data.recipe.name}: {reason}.")
        return
    for training, options in product(request.changes("training"), request.changes("method")):
        yield resolve(method, data, request.tier, request.preset, Layer(training, options))


def _config(
    request: Request, settings: Resolved, data: RunData, seed: int, scores: dict[str, Code]
) -> Config:
    method, family = settings.method, data.recipe._plugin
    return Config(
        dataset=data.recipe.name,
        method=method.name,
        tier=request.tier,
        seed=seed,
        preset=settings.preset,
        dev=request.dev,
        data=data.config,
        task=data.task,
        training=settings.training,
        parts=settings.parts,
        options=settings.options,
        code=method.code,
        network=method.network.code if method.network else None,
        family=family.code if family else None,
        scores=scores,
        method_version=method.version,
        built_in_sha256=method.built_in_sha256,
        begun_by=__version__,
        tensorboard=request.tensorboard,
        actions_sha256=data.actions_sha256(method.cls),
        white=data.white,
        declares=method.declares,
        paths=Paths.of(data.locations, data.folder),
    )


def _stored_in(out: Path) -> dict[Path, Config]:
    """Read the configs of the runs in a folder, with those of finished runs first."""
    stored, folders = {}, [path.parent for path in out.glob(f"*/{Config.FILE}")]
    for folder in sorted(folders, key=lambda one: (not (one / Result.FILE).exists(), one)):
        try:
            stored[folder] = Config.read(folder)
        except (SeqsymError, OSError) as error:
            notice(f"{folder} is passed over. {error}")
    return stored


def _placed(
    config: Config, method: MethodSpec, data: RunData, out: Path, stored: Mapping[Path, Config]
) -> Run:
    """Give a run the folder that already holds it, whatever its name, or else a new one."""
    for folder, found in stored.items():
        if (found.method, found.seed, found.dataset) != (
            config.method,
            config.seed,
            config.dataset,
        ):
            continue
        # An option that the stored run does not name has its default.
        with suppress(SeqsymError):
            options = method.resolve(found.options)
            if config.is_same_run(found.model_copy(update={"options": options})):
                return Run(
                    config.model_copy(update={"begun_by": found.begun_by}), method, data, folder
                )
    folder = out / config.folder_name(config.method_version, config.built_in_sha256)
    if (folder / Config.FILE).exists() and not config.is_same_run(Config.read(folder)):
        raise SeqsymError(f"{folder} holds another run. Move it, or choose another --out.")
    return Run(config, method, data, folder)
