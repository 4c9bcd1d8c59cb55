"""A run's settings, resolved in one place from its preset, its data and what the user gave."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from seqsym import ranks
from seqsym.baselines.method import can, is_given_the_motion, start_training, total
from seqsym.baselines.networks import NETWORKS
from seqsym.baselines.networks.compact import FOLDED_WIDTH, fold_for
from seqsym.baselines.presets import Layer, Preset, Tier, Training, default_preset, load_preset
from seqsym.baselines.registry import MethodSpec, find_method
from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.standard import budget
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, methods_in_paper
from seqsym.generators.data import Locations
from seqsym.global_state import as_set_by
from seqsym.plugins import explained, names_a_file
from seqsym.scores.model import seeded
from seqsym.settings import Settings, Values, validate

FOREGROUND_LEVEL = 0.05
"""With the background path the decoder paints only an object on black, of about this mean level."""


@dataclass(frozen=True)
class Resolved:
    """All that decides how a method is built and trained."""

    method: MethodSpec
    """The method, with the user's own network if the settings name one."""
    preset: Preset
    training: Training
    """Its `accumulate` is 1 wherever that does not change the result."""
    options: Values
    """The arguments of the method's constructor."""
    parts: int
    """The `accumulate` that was asked for."""


def resolve(
    method: MethodSpec, data: RunData, tier: Tier, preset: Preset | None, changes: Layer
) -> Resolved:
    """Lay the user's `changes` over the preset, and decide all that is then left open."""
    preset, where = preset or default_preset(method, tier), f"the settings for {method.name}"
    values, options = load_preset(method, tier, preset).under(changes)
    length = validate(_Length, values, where)
    sequences = length.sequences or budget(data.recipe, tier, method.name)
    batch = length.batch_size if length.steps else min(length.batch_size, sequences)
    values.pop("sequences", None)
    training = validate(
        Training, values | {"steps": length.steps or sequences // batch, "batch_size": batch}, where
    )

    # An option goes only to the methods that have it.
    options = {key: value for key, value in options.items() if key in method.options.model_fields}
    method = _with_network(method, options)
    options = method.resolve(options | (_priors(data, options) if method.has_priors else {}))
    _check_parts(method, training)
    parts = training.accumulate
    if parts > 1 and not _parts_change_the_result(method, data, options):
        training = training.model_copy(update={"accumulate": 1})
    return Resolved(method, preset, training, options, parts)


class _Length(Settings, extra="ignore"):
    batch_size: int = Field(ge=1, le=65_536)
    steps: PositiveInt | None = None
    sequences: PositiveInt | None = None


def is_reproduction(run: Result) -> bool:
    """Whether a run is one of the paper's own, with its network, its training and its budget."""
    in_paper = run.method in methods_in_paper(run.dataset)
    if not in_paper or (run.tier, run.preset) != ("paper", "paper"):
        return False
    recipe = built_in()[run.dataset]
    data = RunData(recipe, Locations())
    paper = resolve(find_method(run.method), data, "paper", "paper", Layer({}, {}))
    wanted = dict(paper.training) | paper.options
    wanted |= {"paper.width": recipe.paper.width, "paper.blocks": recipe.paper.blocks}
    # These settings do not change what is computed, and TF32 is float32 on most hardware.
    free = {"select", "compile", "deterministic"}
    free |= {"precision"} if run.settings.get("precision") == "float32" else set()
    return all(run.settings.get(key) == value for key, value in wanted.items() if key not in free)


def _with_network(method: MethodSpec, options: Values) -> MethodSpec:
    """Load a user's network. Its name in `options` loses its folder, which no identity may hold."""
    given = options.get("network")
    is_named = isinstance(given, type) or names_a_file(given) or given in NETWORKS.names()
    if not is_named or (network := NETWORKS.find(given)).code is None:
        return method
    options["network"] = Path(given).name if isinstance(given, str) else network.name
    return replace(method, network=network)


def _priors(data: RunData, options: Values) -> Values:
    """Decide each prior that is "auto": the compact network gets it where the data suits it."""
    priors, recipe, compact = dict(options), data.recipe, options.get("network") == "compact"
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
        is_folded = compact and priors.get("frame_fold", 1) != 1
        priors["decoder_width"] = FOLDED_WIDTH if is_folded else 0
    return priors


def _check_parts(method: MethodSpec, training: Training) -> None:
    if training.accumulate > 1 and getattr(method.cls, "whole_batch", False):
        raise SeqsymError(
            f"{method.name} compares the sequences of a whole batch, so `accumulate` would change "
            "its loss. Lower `batch_size`, or train on more devices."
        )
    parts, size = training.accumulate * ranks.count(), training.batch_size
    if parts > 1 and getattr(method.cls, "even_parts", False) and size % (2 * parts):
        raise SeqsymError(
            f"{method.name} needs parts of an even size, so cutting a batch of {size} "
            f"into {parts} would change its loss. Change `batch_size` or `accumulate`."
        )


def _parts_change_the_result(method: MethodSpec, data: RunData, options: Values) -> bool:
    """Whether a batch in two halves gives another loss or other buffers, as with a batch norm.

    The trial is in float64, so that rounding does not decide it. It stirs the weights and goes to
    the end of training, since a term may start at zero. A model that fails it counts as changed,
    since recording `accumulate` is never wrong.
    """
    task, length = data.task, data.task.context + data.task.predicted

    def outcome(parts: int) -> list[Tensor]:
        with seeded(0):
            model = start_training(method.build(task, options).double())
            for parameter in model.parameters():
                parameter.data += 0.01 * torch.randn_like(parameter)
            frames = torch.rand(12, length, task.channels, task.size, task.size)
            given = [frames * torch.linspace(0.3, 1, 12).view(-1, 1, 1, 1, 1)]
            given += [torch.rand(12, length - 1, task.actions)] * is_given_the_motion(model)
            losses = []
            with as_set_by(model), explained("A trial of accumulate"):
                for share in (0.0, 0.999) if can(model, "before_step") else (None,):
                    if share is not None:
                        model.before_step(share)
                    batches = zip(*(x.double().chunk(parts) for x in given), strict=True)
                    losses.append(torch.stack([total(model.loss(*one)) for one in batches]).mean())
        return [*losses, *model.buffers()]

    try:
        pairs = zip(outcome(1), outcome(2), strict=True)
        # Halving the batch changes a loss by under 1e-15 of itself through rounding alone. The
        # limit stays near that, since a small term over the whole batch may add under 1e-6.
        return not all(whole.allclose(parted, 1e-12, 1e-14) for whole, parted in pairs)
    except (SeqsymError, RuntimeError, ValueError):
        return True
