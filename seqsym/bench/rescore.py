"""Scores a stored run again, on its own data or on other data. A valid stored score is kept."""

from dataclasses import replace

import torch

from seqsym.bench.config import Config
from seqsym.bench.data import RunData
from seqsym.bench.result import Result
from seqsym.bench.run import OTHER_DATA, Run, check_frames
from seqsym.bench.scoring import OTHER_CODE, score, write_result
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import exclusive, json_hash
from seqsym.generators.catalog import parse_recipe
from seqsym.scores.score import Metrics, Scores
from seqsym.scores.suite import OWN, disagreements
from seqsym.settings import Values, by_owner, merge

UNREPEATABLE = (
    "It may learn state outside its weights and buffers, or read a file that has changed."
)


def with_changes(run: Run, changes: Values) -> Run:
    """Return the same trained weights, with changes to the recipe or to the method's options."""
    recipe, data = run.data.recipe, run.data
    owners = {"recipe": dict(recipe).keys(), "method": run.method.options.model_fields}
    to_recipe, options = by_owner(changes, owners).values()
    if "network" in options:
        raise SeqsymError("A run's weights belong to its network. Name its code with --network.")
    if to_recipe:
        values = merge(recipe.model_dump(mode="json", by_alias=True), to_recipe)
        locations = run.data.locations.matching(run.config.data.sources, trained_with=recipe)
        data = RunData(parse_recipe(values, "--set", recipe._plugin), locations)
        check_frames(run.config, data)
    changed = {
        "data": data.config,
        "options": run.method.resolve(run.config.options | options),
        "changes": to_recipe | {f"method.{key}": value for key, value in options.items()},
        "dev": False,
    }
    return replace(run, config=run.config.model_copy(update=changed), data=data)


def rescore(run: Run, device: torch.device) -> Result:
    """Score the run's stored weights.

    A result on other data, or with other options, goes into a folder inside the run's. Any other
    is checked against the first one, which gains only the scores that it lacked.
    """
    stored, first = Config.read(run.folder), Result.read(run.folder) if run.finished else None
    is_other_data = stored.data.core().identity() != run.config.data.core().identity()
    apart = bool(run.config.changes or (first and is_other_data))
    if first and not apart:
        _check_rescorable(run, first)
    model = run.trained(device)
    run.data.check()

    name = run.config.data.identity()
    if any(key.startswith("method.") for key in run.config.changes):
        name = json_hash([name, run.config.options])
    folder = run.folder / OTHER_DATA / name[:10] if apart else run.folder
    with exclusive(folder):
        notice(f"{run.title}: scoring, into {folder}" if apart else f"{run.title}: scoring.")
        scores = score(model, run.data, run.config, run.folder)
        if first and not apart:
            return _add_to(first, run, stored, scores)
        config = run.config
        if apart:
            config = config.model_copy(update={"trained_on": stored.data.core().identity()})
        else:
            config.write(folder)
        cost = first.cost() if first else run.cost(model.model)
        reasons = [OTHER_CODE] if _has_other_code(run, stored) else []
        return write_result(config, run.data, cost, scores, folder, *reasons)


def _add_to(first: Result, run: Run, stored: Config, scores: Scores) -> Result:
    """Check a second scoring against the first, and store the scores that only it has."""
    kept = _still_valid(first, new_splits=run.config.data.stored.keys() - stored.data.stored.keys())
    # A user's score whose code has been edited is a new score, and replaces the old one.
    unedited = {name: one for name, one in scores.own.items() if one == first.own_scores.get(name)}
    edited = scores.own.keys() - unedited.keys()
    if OWN in kept:
        kept[OWN] = {name: value for name, value in kept[OWN].items() if name not in edited}
    has_other_code = _has_other_code(run, stored)
    if gaps := list(disagreements(kept, scores.metrics, unedited)):
        raise SeqsymError(
            f"This scoring of {run.title} disagrees with the first, which is kept: "
            f"{'; '.join(gaps[:3])}. {'Its code has changed.' if has_other_code else UNREPEATABLE}"
        )
    if has_other_code:
        notice(f"It is {OTHER_CODE}, and agrees. Nothing is stored.")
        return first

    if names := sorted({name for scores in first.superseded.values() for name in scores}):
        notice(f"The definition of {', '.join(names)} was corrected, so the new value replaces it.")
    for split, values in kept.items():
        if values:
            scores.metrics[split] = scores.metrics.get(split, {}) | values
    scores.maps, scores.own = scores.maps | first.maps, first.own_scores | scores.own
    config = stored.model_copy(update={"data": run.config.data, "paths": run.config.paths})
    config.write(run.folder)
    return write_result(config, run.data, first.cost(), scores, run.folder, first=first)


def _still_valid(first: Result, new_splits: set[str]) -> Metrics:
    """Return the first scores, less those of the splits that the run's shards have gained since.

    Such a split takes the place of one that was rendered. The probes use several splits at once.
    """
    return {
        split: values
        for split, values in first.metrics.items()
        if split not in new_splits and not (new_splits and split.startswith("probe"))
    }


def _has_other_code(run: Run, stored: Config) -> bool:
    """Whether the user has named other code than the run was trained with."""
    network = run.method.network.code if run.method.network else None
    pairs = ((stored.code, run.method.code), (stored.network, network))
    return any((was and was.sha256) != (now and now.sha256) for was, now in pairs)


def _check_rescorable(run: Run, first: Result) -> None:
    if first.status == "diverged":
        raise SeqsymError(f"{run.title} diverged, so it has nothing to score.")
    if lost := [name for name in first.metrics if name != OWN and run.data.split(name) is None]:
        raise SeqsymError(
            f"Scoring again would lose the scores of {', '.join(lost)}, which need the "
            "sources. Say where those are with --source or --backgrounds."
        )
