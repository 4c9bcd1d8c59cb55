"""An ablation is a set of runs that differ in a setting. This module finds and draws them."""

from collections.abc import Sequence
from typing import NamedTuple

from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.report import charts
from seqsym.report.rows import Row, grouped, recipe_settings, spelt, value_order
from seqsym.report.tables import Table
from seqsym.scores.errors import EQUIVARIANCE, PREDICTION
from seqsym.scores.probes import TRANSITION_PROBE
from seqsym.scores.score import Column
from seqsym.settings import Values

WORKED_OUT = ("steps", "mean_level", "frame_fold")
"""A preset works these settings out from others, so they vary without the user's asking."""


class Variant(NamedTuple):
    """A variant is one of the user's rows, with every setting that it was made with."""

    table: Table
    row: Row
    settings: Values

    @property
    def family(self) -> tuple[str, str, str]:
        """Return the method, dataset and tier, which the variants of one ablation share."""
        return self.row.results[0].method, self.table.dataset, self.table.tier


def variants(tables: Sequence[Table]) -> list[Variant]:
    rows = [(table, row) for table in tables for row in table.rows if row.kind == "run"]
    return [Variant(table, row, _settings(row)) for table, row in rows]


def _settings(row: Row) -> Values:
    """Return a row's settings under the keys that `--set` takes, with those of its recipe."""
    first = row.results[0]
    trained = first.settings | {"sequences": first.training_sequences}
    return recipe_settings(first) | trained


def varied(found: Sequence[Variant]) -> list[str]:
    """Name the settings that differ between two rows of one method on one dataset."""
    return sorted(
        {
            key
            for family in grouped(found, lambda variant: variant.family)
            for variant in family
            for key in variant.settings
            if any(other.settings.get(key) != variant.settings[key] for other in family)
        }
    )


def ablation(
    tables: Sequence[Table], setting: str | None = None, score: str | None = None
) -> charts.Figure:
    """Plot a score against a setting, with a line for each method and each other difference."""
    found = variants(tables)
    setting = _chosen_setting(varied(found), setting)
    column = _chosen_column(found, score)
    found = [variant for variant in found if variant.settings.get(setting) is not None]
    _name_what_is_left_out(found, setting, column)
    found = [variant for variant in found if column.key in variant.row.values]
    if not found:
        raise SeqsymError(f"None of the runs that have the setting {setting} has {column.key}.")
    if len({variant.table.panels[0].columns[0].path for variant in found}) > 1:
        raise SeqsymError(
            "Some of these runs were scored on val, with --dev, and others on test. Give one kind."
        )
    found.sort(key=lambda variant: value_order(variant.settings[setting]))

    # A setting that follows from the plotted one, as the steps follow from the batch size, does
    # not make a line of its own.
    at_one_value = grouped(found, lambda variant: value_order(variant.settings[setting]))
    others = sorted({key for alike in at_one_value for key in varied(alike)})
    if along := sorted(set(varied(found)) - {setting, *others, *WORKED_OUT}):
        notice(f"Along a line, {' and '.join(along)} changed too, and not {setting} alone.")
    datasets = {variant.family[1:] for variant in found}
    lines = {}
    for line in grouped(found, lambda variant: _line_name(variant, others, len(datasets) > 1)):
        name = _line_name(line[0], others, len(datasets) > 1)
        lines[name] = [(v.settings[setting], v.row.values[column.key]) for v in line]
        if len({value_order(value) for value, _ in lines[name]}) < len(line):
            raise SeqsymError(
                f"Two rows of {name} have the same {setting}, and differ in their code or their "
                "source. `seqsym table` shows them. Give the folders of only one."
            )
    title = found[0].table.title if len(datasets) == 1 else ""
    label = f"{column.key.replace('_', ' ')} on {column.path[0]}"
    return charts.against_setting(lines, title, setting, label)


def _name_what_is_left_out(found: Sequence[Variant], setting: str, column: Column) -> None:
    """Without these notices, a value at which runs diverge would look as good as its survivors."""
    for variant in found:
        point = f"{variant.family[0]} at {setting}={spelt(variant.settings[setting])}"
        seeds = [str(run.seed) for run in variant.row.results if run.status == "diverged"]
        if seeds:
            notice(f"{point} diverged on seed {' and '.join(seeds)}, which the figure leaves out.")
        elif column.key not in variant.row.values:
            notice(f"{point} has no {column.key}, so the figure leaves it out.")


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


def _line_name(variant: Variant, keys: Sequence[str], with_dataset: bool) -> str:
    method, dataset, tier = variant.family
    details = [f"{dataset}, {tier} tier"] if with_dataset else []
    details += [f"{key}={spelt(variant.settings[key])}" for key in keys if key in variant.settings]
    return f"{method} ({', '.join(details)})" if details else method
