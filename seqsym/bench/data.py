"""A run's data: rendered on demand, or read from a folder of shards."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from pathlib import Path

import torch

from seqsym.baselines.method import Task, can
from seqsym.baselines.untrained import BLURRED_LAST, untrained
from seqsym.bench.config import DataConfig
from seqsym.code_hash import built_in_hashes
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import cache_dir, json_hash, write_file
from seqsym.generators.actions import LOOKED_AT, Actions, from_labels
from seqsym.generators.catalog import load_data
from seqsym.generators.data import Data, Locations
from seqsym.generators.fingerprint import fingerprint
from seqsym.generators.recipe import SPLITS, NoSuchSplit, Recipe, Split
from seqsym.generators.sequences import (
    Batch,
    Device,
    Generator,
    Indices,
    Sequences,
    index_array,
)
from seqsym.scores.errors import prediction_error
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Metrics
from seqsym.shards.read import StoredSplit, read_manifest
from seqsym.sources.source import Integers, Unavailable

LAWS = Split("laws", "test")
"""The group laws are tried on test objects, with the motions of training."""
LAW_TRIALS = 512
RETRIEVAL_TRIALS = 256
MEAN_LEVEL_OVER = 256
KEPT_BYTES = 256 << 20


def task_of(recipe: Recipe, frame_shape: tuple[int, int, int]) -> Task:
    (size, _, channels), paper = frame_shape, recipe.paper
    return Task(size, channels, recipe.context, recipe.predicted, paper.width, paper.blocks)


class RunData:
    """The data of all runs on one dataset. What is the same for them is worked out only once."""

    def __init__(self, recipe: Recipe, locations: Locations, folder: Path | None = None) -> None:
        self.recipe, self.locations, self.folder = recipe, locations, folder
        self.manifest = read_manifest(folder) if folder else None
        self._splits: dict[str, Sequences | None] = {}

    @cached_property
    def fresh(self) -> Data | None:
        """This renders sequences. Shards can do without it, and it must have their own sources."""
        if self.manifest is None:
            return load_data(self.recipe, self.locations)
        if self.recipe.TRAINS_ON_SHARDS and self.locations.source is None:
            notice(f"With no --source to render from, only the splits in {self.folder} are scored.")
            return None
        try:
            data = load_data(self.recipe, self.locations.matching(self.manifest.sources))
            if data.sources != self.manifest.sources:
                raise SeqsymError("Its sources are not at hand.")
            data.renderer()
        except SeqsymError as error:
            notice(f"Only the splits in {self.folder} are scored. {error}")
            return None
        return data

    @cached_property
    def missing(self) -> str | None:
        """If a source cannot be had, this message says what to do about it."""
        try:
            self.required("test")
        except Unavailable as error:
            return str(error)
        return None

    def require_sources(self) -> None:
        if self.missing:
            raise Unavailable(self.missing)

    @cached_property
    def config(self) -> DataConfig:
        recipe = self.recipe.model_dump(mode="json", by_alias=True)
        if self.manifest is None:
            fresh = None if self.missing else self.fresh
            return DataConfig(recipe=recipe, sources=fresh.sources if fresh else {})
        stored = {name: split.fingerprint for name, split in self.manifest.splits.items()}
        return DataConfig(recipe=recipe, sources=self.manifest.sources, stored=stored)

    @cached_property
    def task(self) -> Task:
        if self.missing:  # Every built-in dataset has actions, which is all that a plan asks.
            return replace(task_of(self.recipe, self.recipe.FRAME), actions=1)
        task = task_of(self.recipe, self.required("test").frame_shape)
        return replace(task, actions=self.actions.size if self.actions else 0)

    @cached_property
    def actions(self) -> Actions | None:
        """These are the actions that came with the source, or else those that the labels imply."""
        if self.fresh is None and self.recipe.RECORDS_ACTIONS:
            # Shards do not keep the actions of their source. Using the velocities in their place
            # would give a method other inputs from the shards than from the source.
            return None
        recorded = self.fresh.recorded_actions() if self.fresh else None
        return recorded or from_labels(self._split_to_look_at())

    def actions_sha256(self, model: object) -> str | None:
        """Return the hash of the source's own actions, if it has any and this model gets them."""
        gets_them = can(model, "act") and not self.missing
        return self.actions.sha256 if gets_them and self.actions else None

    @property
    def white(self) -> float | None:
        return None if self.missing or self.fresh is None else self.fresh.white

    @cached_property
    def has_labels(self) -> bool:
        """Whether the probes have anything to read, which is velocities or several classes."""
        split = self._split_to_look_at()
        batch = split.batch(range(min(LOOKED_AT, len(split))))
        return bool(batch.velocity) or len(batch.label.unique()) > 1

    def _split_to_look_at(self) -> Sequences:
        """Return `train`, unless it is lacking or slow to render, as it may be for `evaluate`."""
        is_stored = self.manifest and "train" in self.manifest.splits
        is_quick = self.fresh and not self.recipe.TRAINS_ON_SHARDS
        return self.required("train" if is_stored or is_quick else "test")

    @cached_property
    def mean_level(self) -> float:
        """The mean grey level of the first training sequences, to two decimals within 0…1."""
        if self.missing:
            return 0.5
        train = self.required("train")
        frames = train.batch(range(min(MEAN_LEVEL_OVER, len(train)))).frames
        return min(max(round(float(frames.numpy().mean()) / 255, 2), 0.01), 0.99)

    def split(self, name: str) -> Sequences | None:
        """Return a split for scoring: the folder's if it has one, or else rendered with seed 0."""
        if name not in self._splits:
            stored = self.manifest and name in self.manifest.splits
            self._splits[name] = self._stored(name) if stored else self._rendered(name)
        return self._splits[name]

    def _rendered(self, name: str) -> Sequences | None:
        if self.fresh is None:
            return None
        if name in ("laws", "retrieval"):
            split, most = (
                (LAWS, LAW_TRIALS) if name == "laws" else (SPLITS["test"], RETRIEVAL_TRIALS)
            )
            made = self.fresh.sequences(split, min(most, self.recipe.counts.test))
            too_slow = name == "retrieval" and self.recipe.TRAINS_ON_SHARDS
            return made if made.made_to_order and not too_slow else None
        if name == "blocks":
            return self.fresh.for_blocks()
        try:
            sequences = self.fresh.split(name)
        except NoSuchSplit:
            return None
        size = len(sequences) * sequences.length * prod(sequences.frame_shape)
        return _Kept(sequences) if sequences.split.length_like and size < KEPT_BYTES else sequences

    def required(self, name: str) -> Sequences:
        sequences = self.split(name)
        # Where the split cannot be had, the attempt to read it raises an error that says why.
        return self._stored(name) if sequences is None else sequences

    def _stored(self, name: str) -> StoredSplit:
        assert self.folder is not None
        assert self.manifest is not None
        stored = StoredSplit(self.folder, self.manifest, name)
        stored.recipe = self.recipe  # This recipe has the user's family, if they have named it.
        needed = self.recipe.context + (1 if stored.split.length_like else self.recipe.predicted)
        if stored.length < needed:
            raise SeqsymError(
                f"{self.folder}'s {name} sequences have {stored.length} frames, and {needed} are "
                "needed. Generate them without --length."
            )
        stored.check()
        return stored

    def check(self) -> None:
        """Find what is wrong with the shards before any training."""
        if self.manifest:
            if "train" not in self.manifest.splits:
                self._stored("train")
            if self.folder and (extra := self.manifest.unlisted(self.folder)):
                notice(f"Not in the manifest of {self.folder}, so not used: {', '.join(extra)}.")
            for name in self.manifest.splits:
                self.split(name)

    @cached_property
    def fingerprints(self) -> dict[str, dict[str, str]]:
        """The splits of the headline scores have fingerprints of their "frames" and "labels"."""
        found: dict[str, dict[str, str]] = {"frames": {}, "labels": {}}
        for name in ("test", "long"):
            sequences = self.split(name)
            if isinstance(sequences, StoredSplit):
                found["frames"][name] = sequences.written.fingerprint
                found["labels"][name] = sequences.written.labels_fingerprint
            elif sequences is not None:
                hashes = fingerprint(sequences)
                found["frames"][name], found["labels"][name] = (
                    hashes.frames_and_labels,
                    hashes.labels,
                )
        return found

    @cached_property
    def baselines(self) -> dict[str, Metrics]:
        """The scores of the no-training baselines, on `test` and `long`."""
        return self._baselines(("test", "long"), self.fingerprints)

    @cached_property
    def blur_on_val(self) -> dict[str, Metrics]:
        """The one baseline of a run with --dev."""
        if (val := self.split("val")) is None:
            return {}
        return self._baselines(("val",), fingerprint(val).frames_and_labels, only=BLURRED_LAST)

    def _baselines(
        self, names: tuple[str, ...], frames: object, only: str = ""
    ) -> dict[str, Metrics]:
        """These scores are the same for every run on the same `frames`, so the cache keeps them."""
        val, code = self.split("val"), built_in_hashes(untrained.__module__)
        key = [self.config.identity(), frames, val is None, code]
        kept = cache_dir() / "baselines" / f"{json_hash(key)[:32]}.json"
        with suppress(OSError, ValueError):
            return json.loads(kept.read_bytes())
        splits = {name: split for name in names if (split := self.split(name))}
        scores: dict[str, Metrics] = {}
        train = self.required("train")
        # Shards may have no val, and no source to render it from.
        for baseline, model in untrained(train, val or train).items():
            if only not in ("", baseline):
                continue
            scored = ScoredModel(model, baseline, self.recipe.context, torch.device("cpu"))
            scores[baseline] = {
                name: {"prediction_error": prediction_error(scored, split)}
                for name, split in splits.items()
            }
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write_file(kept, json.dumps(scores))
        return scores

    def lengths(self) -> list[int]:
        """List the lengths of the sequences that are scored, with that of `test` first."""
        return [split.length for name in ("test", "val", "long") if (split := self.split(name))]


class _Kept(Sequences):
    """A split that the scores go through many times, rendered only once."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        for name in ("split", "frame_shape", "count", "length", "recipe", "sources", "seed"):
            setattr(self, name, getattr(generator, name))

    def motions(self) -> Integers | None:
        return self.generator.motions()

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        if (rows := index_array(indices)).max(initial=0) >= self.count:
            return self.generator.batch(rows, device)
        chosen = _rendered_once(self.generator).take(rows.tolist())
        return chosen._replace(frames=chosen.frames.to(device))


@lru_cache(maxsize=5)  # That is one dataset's test, val, long and two unseen splits.
def _rendered_once(sequences: Sequences) -> Batch:
    return sequences.batch(range(len(sequences)))
