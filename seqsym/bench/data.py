"""A run's data: rendered on demand, or read from a folder of shards."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqsym.baselines.method import Task
from seqsym.baselines.untrained import untrained
from seqsym.bench.config import DataConfig
from seqsym.code_hash import built_in_hash
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import cache_dir, json_hash, write_file
from seqsym.generators.catalog import load_data
from seqsym.generators.data import Data, Locations
from seqsym.generators.draws import Epochs
from seqsym.generators.fingerprint import fingerprint
from seqsym.generators.recipe import SPLITS, NoSuchSplit, Recipe, Split
from seqsym.generators.sequences import (
    Batch,
    Device,
    Generator,
    Indices,
    Sequences,
    as_floats,
    index_array,
)
from seqsym.scores.errors import prediction_error
from seqsym.scores.model import ScoredModel
from seqsym.scores.score import Metrics
from seqsym.shards.read import StoredSplit, read_manifest
from seqsym.sources.source import Unavailable

BYTES_AT_ONCE = {"cpu": 4 << 20, "cuda": 64 << 20, "mps": 16 << 20}
"""Batches are made many at a time, which spreads the cost of a call and of a copy to the GPU."""
LAWS = Split("laws", "test")
"""The group laws are tried on test objects, with the motions of training."""
LAW_TRIALS = 512
RETRIEVAL_TRIALS = 256
KEPT_BYTES = 256 << 20


def task_of(recipe: Recipe, frame_shape: tuple[int, int, int]) -> Task:
    (size, _, channels), paper = frame_shape, recipe.paper
    return Task(size, channels, recipe.context, recipe.predicted, paper.width, paper.blocks)


class RunData:
    """Shared by all runs on one dataset, so that what is the same for them is worked out once."""

    def __init__(self, recipe: Recipe, locations: Locations, folder: Path | None = None) -> None:
        self.recipe, self.locations, self.folder = recipe, locations, folder
        self.manifest = read_manifest(folder) if folder else None
        self._splits: dict[str, Sequences | None] = {}

    @cached_property
    def fresh(self) -> Data | None:
        """The generator. Beside shards it is optional, and must have the shards' own sources."""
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
        """What to do about a source that cannot be had."""
        try:
            self.required("test")
        except Unavailable as error:
            return str(error)
        return None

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
        return task_of(
            self.recipe, self.recipe.FRAME if self.missing else self.required("test").frame_shape
        )

    def split(self, name: str) -> Sequences | None:
        """Sequences for scoring: the folder's if it has them, else rendered with seed 0."""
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
        return self._stored(name) if sequences is None else sequences  # which says what is lacking

    def _stored(self, name: str) -> StoredSplit:
        assert self.folder is not None
        assert self.manifest is not None
        stored = StoredSplit(self.folder, self.manifest, name)
        stored.recipe = self.recipe  # which has the user's family, if they have named it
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

    def batches(self, seed: int, size: int, steps: range, device: torch.device) -> Iterator[Tensor]:
        """The training batch of each step, which depends on nothing but the seed and the step."""
        length = self.recipe.context + self.recipe.predicted
        if self.manifest is None and self.fresh is not None:
            sequences: Sequences = self.fresh.split("train", seed)
            order = None
        else:
            sequences = self.required("train")
            order = Epochs(seed, len(sequences))
        batch_bytes = size * sequences.length * prod(sequences.frame_shape)
        at_once = max(1, BYTES_AT_ONCE[device.type] // batch_bytes)
        for first in steps[::at_once]:
            places = np.arange(first * size, min(first + at_once, steps.stop) * size)
            frames = sequences.batch(order(places) if order else places, device).frames
            yield from map(as_floats, frames[:, :length].split(size))

    @cached_property
    def fingerprints(self) -> dict[str, dict[str, str]]:
        """Of the "frames" and of the "labels" of the splits that the headline scores use."""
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
        """They are the same for every run on this data, so the cache keeps them."""
        key = [self.config.identity(), self.fingerprints, built_in_hash(untrained.__module__)]
        kept = cache_dir() / "baselines" / f"{json_hash(key)[:32]}.json"
        with suppress(OSError, ValueError):
            return json.loads(kept.read_bytes())
        splits = {name: split for name in ("test", "long") if (split := self.split(name))}
        scores: dict[str, Metrics] = {}
        for baseline, model in untrained(self.required("train")).items():
            scored = ScoredModel(model, baseline, self.recipe.context, torch.device("cpu"))
            scores[baseline] = {
                name: {"prediction_error": prediction_error(scored, split)}
                for name, split in splits.items()
            }
        with suppress(OSError):  # a read-only cache only costs time
            write_file(kept, json.dumps(scores))
        return scores

    def lengths(self) -> list[int]:
        """Of the sequences that are scored, with those of `test` first."""
        return [split.length for name in ("test", "val", "long") if (split := self.split(name))]


class _Kept(Sequences):
    """A split that the scores go through many times, rendered only once."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        for name in ("split", "frame_shape", "count", "length", "recipe", "sources", "seed"):
            setattr(self, name, getattr(generator, name))

    def batch(self, indices: Indices, device: Device = "cpu") -> Batch:
        if (rows := index_array(indices)).max(initial=0) >= self.count:
            return self.generator.batch(rows, device)
        chosen = _rendered_once(self.generator).take(rows.tolist())
        return chosen._replace(frames=chosen.frames.to(device))


@lru_cache(maxsize=5)  # one dataset's test, val, long and unseen splits
def _rendered_once(sequences: Sequences) -> Batch:
    return sequences.batch(range(len(sequences)))
