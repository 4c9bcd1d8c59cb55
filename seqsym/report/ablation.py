"""An ablation is a set of runs that differ in a setting. This module finds and draws them."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from seqsym.bench.config import Config
from seqsym.bench.result import Result
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import json_hash
from seqsym.generators.catalog import FAMILIES
from seqsym.report import charts
from seqsym.report.rows import Row, Value, grouped, recipe_settings, spelt, value_order
from seqsym.report.tables import Leaderboard, Table, for_figure
from seqsym.scores.errors import EQUIVARIANCE, PREDICTION
from seqsym.scores.probes import TRANSITION_PROBE
from seqsym.scores.score import Column
from seqsym.settings import Values, dotted

WORKED_OUT = ("steps", "mean_level", "frame_fold", "decoder_width")
"""A preset works these settings out from others, so they vary without the user's asking."""
CONVERT_CLIPS = ("size", "stride", "crop", "levels", "fourth_channel")
"""The hash of a user's clips is that of their converted frames, so these keys change it."""


class Variant(NamedTuple):
    """One of the user's rows, with every setting that it was made with."""

    table: Table
    row: Row
    settings: Values

    @property
    def first(self) -> Result:
        return self.row.results[0]

    @property
    def family(self) -> tuple[str, str, str]:
        """Return the method, dataset and tier, which the variants of one ablation share."""
        return self.first.method, self.table.dataset, self.table.tier


class Line(NamedTuple):
    """Variants that differ in nothing but the plotted setting, and what they have in common."""

    variants: list[Variant]
    settings: Values
    origins: Values


def variants(tables: Sequence[Table]) -> list[Variant]:
    rows = [(table, row) for table in tables for row in table.rows if row.kind == "run"]
    return [Variant(table, row, _settings(row)) for table, row in rows]


def _settings(row: Row) -> Values:
    """Return a row's settings under the keys that `--set` takes, with those of its recipe."""
    first = row.results[0]
    trained = first.settings | {"sequences": first.training_sequences}
    return _recipe(first) | trained


def _recipe(run: Result) -> Values:
    """Return a run's recipe, with the keys that a stored recipe leaves out at their defaults."""
    stored = recipe_settings(run)
    if (family := FAMILIES.get(stored.get("family", ""))) is None:
        return stored
    defaults = {key: family.recipe.model_fields[key].default for key in family.recipe.ADDED}
    return dict(dotted(TypeAdapter(Values).dump_python(defaults, mode="json"))) | stored


def varied(found: Sequence[Variant]) -> list[str]:
    """Name the settings that differ between two rows of one method on one dataset."""
    families = grouped(found, lambda variant: variant.family)
    return sorted({key for family in families for key in _differing([v.settings for v in family])})


def ablation(
    tables: Sequence[Table],
    setting: str | None = None,
    score: str | None = None,
    others: Leaderboard = (),
) -> charts.Figure:
    """Plot a score against a setting, with a line for each method and each other difference.

    A run that lacks the setting is a horizontal line, and so is each of the leaderboard's `others`.
    """
    found = variants(tables)
    setting = _chosen_setting(varied(found), setting)
    column = _chosen_column(found, score)
    if len({variant.first.dev for variant in found}) > 1:
        raise SeqsymError(
            "Some of these runs were scored on val, with --dev, and others on test. Give one kind."
        )
    if not any(setting in v.settings and column.key in v.row.values for v in found):
        raise SeqsymError(f"None of the runs that have the setting {setting} has {column.key}.")
    found.sort(key=lambda variant: value_order(variant.settings.get(setting)))

    lines, levels = {}, dict[str, Value]()
    for name, line in _named(_lines(found, setting)).items():
        points = [_point(name, variant, setting, column) for variant in line.variants]
        if len({value_order(point.setting) for point in points}) < len(points):
            raise SeqsymError(
                f"Two rows of {name} have the same {setting}. `seqsym table` shows them. Give the "
                "folders of only one."
            )
        if setting in line.variants[0].settings:
            lines[name] = points
        else:
            levels |= _level(name, line.variants[0].row, column)
    for row in for_figure([v.first for v in found], others).rows if others else ():
        if row.kind == "leaderboard":
            levels |= _level(row.name, row, column)
    title = found[0].table.title if len({variant.family[1:] for variant in found}) == 1 else ""
    label = f"{column.key.replace('_', ' ')} on {column.path[0]}"
    return charts.against_setting(lines, levels, title, setting, label)


def _point(name: str, variant: Variant, setting: str, column: Column) -> charts.Point:
    value, seeds = variant.settings.get(setting), variant.row.results
    failed = sum(run.status == "diverged" for run in seeds)
    score = variant.row.values.get(column.key)
    if score is None and failed < len(seeds) and setting in variant.settings:
        notice(f"{name} at {setting}={spelt(value)} has no {column.key}, so its line has a gap.")
    return charts.Point(value, score, failed, len(seeds))


def _level(name: str, row: Row, column: Column) -> dict[str, Value]:
    if column.key not in row.values:
        notice(f"{name} has no {column.key}, so the figure leaves it out.")
        return {}
    return {charts.with_diverged(name, row): row.values[column.key]}


def _lines(found: Sequence[Variant], setting: str) -> list[Line]:
    lines: list[Line] = []
    for family in grouped(found, lambda variant: variant.family):
        alike: list[Line] = []
        for variant in family:
            held = _held_settings(variant, family, setting), _origins(variant, family, setting)
            # Compared rather than hashed, since a setting of 0 may be stored as 0.0.
            if line := next((one for one in alike if (one.settings, one.origins) == held), None):
                line.variants.append(variant)
            else:
                alike.append(Line([variant], *held))
        lines += alike
    return lines


def _held_settings(variant: Variant, family: Sequence[Variant], setting: str) -> Values:
    """Return the settings that must not change along a variant's line.

    That is all of them, but for any that cannot stay as it is while the plotted one changes.
    """
    held = dict(variant.settings)
    free = {setting, f"method.{setting}"}
    if setting in ("steps", "sequences"):
        free |= {"steps", "sequences"}
    elif setting == "batch_size" and setting in held:
        # The sequences are the steps times the batch size, so only one of the two can be held.
        held["sequences"] = _budget(variant, family)
        budgets = {_budget(other, family) for other in family}
        by_steps = len({other.settings.get("steps") for other in family}) < len(budgets)
        free.add("sequences" if by_steps else "steps")
    elif setting in _recipe(variant.first):
        free.add("mean_level")  # It is measured on the data.
    return {key: value for key, value in held.items() if key not in free and value is not None}


def _budget(variant: Variant, family: Sequence[Variant]) -> int:
    """Return a variant's training sequences, before they were rounded down to whole batches."""
    own, batch = variant.row.sequences or 0, variant.settings.get("batch_size", 1)
    return max(n for other in family if 0 <= (n := other.row.sequences or 0) - own < batch)


def _origins(variant: Variant, family: Sequence[Variant], setting: str) -> Values:
    """Return all that a variant's scores depend on and that is no setting."""
    run = variant.first
    config = Config.read(run.folder) if (run.folder / Config.FILE).exists() else None
    sources = " + ".join(f"{s.name} {s.sha256[:8]}" for s in run.data.sources.values())
    converts = "clips" in run.data.sources and setting in CONVERT_CLIPS
    origins: Values = {
        "data source": (converts and config and config.paths.source) or sources,
        "method version": run.method_version,
        "built-in code": run.built_in_sha256[:8] if run.built_in_sha256 else "as released",
        "protocol": run.protocol_version,
        "declares": "+".join(run.declares),
        # Of a model that was trained elsewhere, no settings are known.
        "parameters": run.parameters if run.origin == "external" else None,
    }
    # `seqsym eval --set` scores one trained model at other values. Those make a line of their own.
    rescored = {
        other.first.weights_sha256
        for other in family
        if {setting, f"method.{setting}"} & other.first.changes.keys()
    }
    if run.weights_sha256 and run.weights_sha256 in rescored:
        origins["weights"] = run.weights_sha256[:8]
        if converts:  # `seqsym eval` opens a run only on the clips that it was trained on.
            del origins["data source"]
    else:
        origins["scored with"] = run.changes or None
        origins["trained on"] = run.trained_on and run.trained_on[:8]
        origins["shards"] = True if config and config.data.stored else None
    if setting not in _recipe(run):
        origins["data"] = json_hash([run.data.identity, run.data.fingerprints])[:8]
    return origins


def _named(lines: Sequence[Line]) -> dict[str, Line]:
    """Name each line by its method, and by what tells it from the others."""
    named, families = {}, grouped(lines, lambda line: line.variants[0].family)
    with_dataset = len({line.variants[0].family[1:] for line in lines}) > 1
    for rivals in families:
        method, dataset, tier = rivals[0].variants[0].family
        keys = sorted(_differing([line.settings for line in rivals]))
        # A user's setting may have the name of an origin, which then gets a word before it.
        origins = [
            {f"its {k}" if k in keys else k: v for k, v in r.origins.items()} for r in rivals
        ]
        traits = [line.settings | own for line, own in zip(rivals, origins, strict=True)]
        for key in _differing(origins):
            if _kinds(traits, [*keys, key]) > _kinds(traits, keys):
                keys.append(key)
        for line, own in zip(rivals, traits, strict=True):
            details = [f"{dataset}, {tier} tier"] if with_dataset else []
            details += [f"{key}={spelt(own[key])}" for key in keys if own.get(key) is not None]
            named[f"{method} ({', '.join(details)})" if details else method] = line
    return named


def _differing(some: Sequence[Values]) -> list[str]:
    keys = dict.fromkeys(key for values in some for key in values)
    return [key for key in keys if any(values.get(key) != some[0].get(key) for values in some)]


def _kinds(some: Sequence[Values], keys: Sequence[str]) -> int:
    return len({json_hash([values.get(key) for key in keys]) for values in some})


def _chosen_setting(differing: list[str], given: str | None) -> str:
    if not differing:
        raise SeqsymError(
            "No setting varies among these runs of a method. `seqsym bench --set KEY=A,B,C` makes "
            "a run for each value."
        )
    choices = [key for key in differing if key not in WORKED_OUT] or differing
    if given is None and len(choices) == 1:
        return choices[0]
    if given is None or given not in differing:
        wrong = f"{given} does not vary among these runs" if given else "Several settings vary"
        raise SeqsymError(f"{wrong}. Name the setting to plot: {', '.join(differing)}.")
    return given


def _chosen_column(found: Sequence[Variant], given: str | None) -> Column:
    had = {c.key: c for v in found for c in v.table.columns if c.key in v.row.values}
    if not had:
        raise SeqsymError("These runs have no scores to plot.")
    if given is None:
        usual = (EQUIVARIANCE.key, PREDICTION.key, TRANSITION_PROBE.key, *had)
        return had[next(key for key in usual if key in had)]
    if given not in had:
        raise unknown("score", given, [key for key, column in had.items() if column.shown])
    return had[given]
