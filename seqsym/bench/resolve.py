"""A run's settings, resolved in one place from its preset, its data and what the user gave.

Resolved settings have every default explicit. Files and hashes leave out the defaults of the keys
that were added after the first release, so that older runs keep their identity, and `explicit`
puts those back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from seqsym import ranks
from seqsym.baselines.networks import NETWORKS, PLAIN
from seqsym.baselines.networks.compact import FOLDED_WIDTH, fold_for
from seqsym.baselines.presets import (
    STEP_RULES,
    Preset,
    Tier,
    Training,
    default_preset,
    load_preset,
    own_settings,
)
from seqsym.baselines.registry import MethodSpec, find_method
from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.standard import budget
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, methods_in_paper
from seqsym.generators.data import Locations
from seqsym.plugins import names_a_file
from seqsym.settings import Settings, Values, validate

UNWRITTEN = Training.added_defaults() | PLAIN
"""Stored settings leave out each of these keys while it has this value."""
FOREGROUND_LEVEL = 0.05
"""With the background path the decoder paints only an object on black, of about this mean level."""


@dataclass(frozen=True)
class Resolved:
    """All that decides how a method is built and trained."""

    method: MethodSpec
    """The method, with the user's own network if the settings name one."""
    preset: Preset
    training: Training
    options: Values
    """The arguments of the method's constructor."""

    def written_options(self) -> Values:
        """Return the options as files and hashes have them, without the priors that are off."""
        fields = self.method.options.model_fields
        return {
            key: value
            for key, value in self.options.items()
            if self.method.claims(key) or (value, fields[key].default) != (PLAIN[key], None)
        }


def explicit(stored: Mapping[str, Any]) -> Values:
    """Return the settings of a stored result, with the defaults that were left out put back."""
    has_network = "network" in stored
    return {k: v for k, v in UNWRITTEN.items() if has_network or k not in PLAIN} | dict(stored)


def resolve(
    method: MethodSpec, data: RunData, tier: Tier, preset: Preset | None, changes: Values
) -> Resolved:
    """Lay the user's `changes` over the preset, and decide all that is then left open."""
    preset, where = preset or default_preset(method, tier), f"the settings for {method.name}"
    takes = method.options.model_fields.keys()
    given = own_settings(method, tier) | changes
    values = load_preset(method, tier, preset) | changes
    # If a method has an option of the same name as a newer key of training, the method gets it.
    claimed = takes & {*Training.added_keys(), *STEP_RULES}
    values = {key: value for key, value in values.items() if key not in claimed}

    if {"steps", "sequences"} <= changes.keys() - claimed:
        raise SeqsymError("Give --steps or --sequences, not both: the batch size links them.")
    if "steps" in changes:
        values.pop("sequences", None)
    values |= _steps_and_batch(validate(_Amounts, values, where), method, data, tier, given)
    method = _with_network(method, values)
    if method.has_priors:
        values |= _priors(method, data, values)

    options = {key: values[key] for key in takes if key in values}
    options |= {key: given[key] for key in claimed if key in given}
    training = {key: values[key] for key in Training.model_fields if key in values}
    if training.get("accumulate", 1) != 1 and getattr(method.cls, "whole_batch", False):
        raise SeqsymError(
            f"{method.name} compares the sequences of a whole batch, so `accumulate` would change "
            "its loss. Lower `batch_size`, or train on more devices."
        )
    valid = validate(Training, training, where)
    parts = valid.accumulate * ranks.count()
    if parts > 1 and getattr(method.cls, "even_parts", False) and valid.batch_size % (2 * parts):
        raise SeqsymError(
            f"{method.name} needs parts of an even size, so cutting a batch of {valid.batch_size} "
            f"into {parts} would change its loss. Change `batch_size` or `accumulate`."
        )
    return Resolved(method, preset, valid, method.resolve(options))


def is_reproduction(run: Result) -> bool:
    """Whether a run is one of the paper's own, with its network, its training and its budget."""
    in_paper = run.method in methods_in_paper(run.dataset)
    if not in_paper or (run.tier, run.preset) != ("paper", "paper"):
        return False
    recipe = built_in()[run.dataset]
    paper = resolve(find_method(run.method), RunData(recipe, Locations()), "paper", "paper", {})
    wanted = dict(paper.training) | paper.options
    wanted |= {"paper.width": recipe.paper.width, "paper.blocks": recipe.paper.blocks}
    # These settings do not change what is computed, and TF32 is float32 on most hardware.
    free = {"select", "compile", "deterministic"}
    found = explicit(run.settings)
    free |= {"precision"} if found.get("precision") == "float32" else set()
    return all(found.get(key) == value for key, value in wanted.items() if key not in free)


class _Amounts(Settings, extra="ignore"):
    batch_size: PositiveInt
    steps: PositiveInt | None = None
    sequences: PositiveInt | None = None
    fit_budget: bool = False


def _steps_and_batch(
    amounts: _Amounts, method: MethodSpec, data: RunData, tier: Tier, given: Values
) -> Values:
    """Work out the steps and the batch size from whichever amounts the settings have."""
    batch, steps = amounts.batch_size, amounts.steps
    if amounts.sequences:
        batch = min(batch, amounts.sequences)
        return {"steps": amounts.sequences // batch, "batch_size": batch}
    tier_steps, allowed = getattr(data.recipe, tier).steps, budget(data.recipe, tier, method.name)
    if not amounts.fit_budget:
        return {"steps": steps or tier_steps}
    if steps is None:
        return {"steps": max(1, min(tier_steps, allowed // batch))}
    if "batch_size" not in given and 0 < allowed // steps < batch:
        notice(f"Batches of {allowed // steps} keep {steps:,} steps within the budget.")
        return {"batch_size": allowed // steps}
    return {}


def _with_network(method: MethodSpec, values: Values) -> MethodSpec:
    """Load a user's network. Its name in `values` loses its folder, which no identity may hold."""
    given = values.get("network") if "network" in method.options.model_fields else None
    is_named = isinstance(given, type) or names_a_file(given) or given in NETWORKS.names()
    if not is_named or (network := NETWORKS.find(given)).code is None:
        return method
    values["network"] = Path(given).name if isinstance(given, str) else network.name
    return replace(method, network=network)


def _priors(method: MethodSpec, data: RunData, values: Values) -> Values:
    """Decide each prior that is "auto": the compact network gets it where the data suits it."""
    fields, recipe = method.options.model_fields, data.recipe
    priors = {key: PLAIN[key] for key in PLAIN if key in fields and fields[key].default is None}
    priors |= {key: values[key] for key in PLAIN if key in fields and key in values}
    compact = values.get("network") == "compact"

    if priors.get("background") == "auto":
        priors["background"] = compact and recipe.has_background
    has_path = priors.get("background") is True
    if priors.get("mask_cue") == "auto":
        priors["mask_cue"] = "motion" if has_path else "error"
    if priors.get("centring") == "auto":
        on_black = has_path or not recipe.has_background
        priors["centring"] = compact and recipe.suits_centring and on_black
    if priors.get("mean_level") == "auto":
        priors["mean_level"] = (
            0 if not compact else FOREGROUND_LEVEL if has_path else data.mean_level
        )
    if priors.get("frame_fold") == "auto":
        priors["frame_fold"] = fold_for(data.task.size) if compact else 1
    if priors.get("decoder_width") == "auto":
        priors["decoder_width"] = FOLDED_WIDTH if compact and priors.get("frame_fold") != 1 else 0
    return priors
