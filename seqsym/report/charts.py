"""Charts are the figures that are made of numbers. They need a run's files, and not its model."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.figure
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator

from seqsym.bench.log import CURVE, read_log
from seqsym.bench.result import Result
from seqsym.report.rows import Row, Value, spelt, value_order
from seqsym.report.sheets import diverged
from seqsym.report.tables import Table
from seqsym.scores.probes import CLASS_PROBE, factor_columns
from seqsym.scores.score import Column, Panel, Scores, dig

DPI = 200
FONT = 8
COLOURS = [colormaps["tab10"](place) for place in range(10) if place != 7]  # The 7th is grey.
DASHES = ("-", "--", "-.")
HATCHES = ("", "////", "....")
MARKERS = "osD^vP*<>hp"
GREYS = (("0.1", "--"), ("0.45", "-."), ("0.65", "--"), ("0.3", "-"))
"""The grey and the dashes of each baseline in turn."""
CROWDED = 10
"""A plot of more lines than this is drawn larger."""


class Point(NamedTuple):
    """One row of an ablation."""

    setting: Any
    score: Value | None
    diverged: int
    seeds: int


class Figure(matplotlib.figure.Figure):
    """A notebook shows this kind of figure without needing pyplot."""

    def _repr_png_(self) -> bytes:
        return saved(self, "png", dpi=DPI // 2)


def horizons(table: Table, among: Sequence[Panel] | None = None) -> Figure | None:
    """Draw a plot for each panel in which some method has errors at more than one horizon."""
    panels = [
        panel
        for panel in among or table.panels
        if panel.topic == "horizons" and any(column.shown for column in panel.columns)
        if any(
            row.kind != "baseline" and np.isfinite(_numbers(row, panel.columns)[0]).sum() > 1
            for row in table.rows
        )
    ]
    if not panels:
        return None
    lines = [
        [(row, *_numbers(row, p.columns)) for row in table.rows if _has(row, p.columns)]
        for p in panels
    ]
    is_crowded = max(map(len, lines)) > CROWDED
    figure, plots = _figure(table.title, len(panels), large=is_crowded)
    drawn = [row for row in table.rows if any(_has(row, panel.columns) for panel in panels)]
    for axes, panel, curves in zip(plots, panels, lines, strict=True):
        tops = [np.nanmax(means) for _, means, _ in curves]
        bottom = min(np.nanmin(means) for _, means, _ in curves)
        # One rollout that blows up should not flatten all the others, but each method must show.
        starts = (np.nanmin(means) for row, means, _ in curves if row.kind != "baseline")
        top = max(min(max(tops), 4 * float(np.median(tops))), *starts)
        # A baseline that lies wholly above the plot is left out of it, and of the legend.
        curves = [curve for curve in curves if np.nanmin(curve[1]) <= top]
        top = min(top, max(np.nanmax(means) for _, means, _ in curves))
        for row, means, spreads in curves:
            steps, style = np.arange(1, len(means) + 1), _style(drawn, row)
            axes.plot(steps, means, ms=5 if is_crowded else 3, lw=1.2, label=_name(row), **style)
            axes.fill_between(
                steps, means - spreads, means + spreads, fc=style["color"], alpha=0.18
            )
        split, score, _ = panel.columns[0].path
        if 0 < 20 * bottom < top:  # On a linear scale, the best row would lie on the axis.
            _log_scale(axes, top / bottom)
        axes.set_ylim(bottom / 1.3 if axes.get_yscale() == "log" else 0, 1.1 * top or 1)
        _label(axes, "steps ahead", f"{str(score).replace('_', ' ')} on {split}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure, plots)


def has_horizons(table: Table, row: Row) -> bool:
    return any(_has(row, panel.columns) for panel in table.panels if panel.topic == "horizons")


def against_setting(
    lines: Mapping[str, Sequence[Point]],
    levels: Mapping[str, Value],
    title: str,
    setting: str,
    score: str,
) -> Figure:
    """Plot each line's scores against a setting's values, with a bar for the spread over seeds.

    Each of the `levels` is a score that does not depend on the setting.
    """
    figure, (axes,) = _figure(title, 1)
    by_order = {value_order(p.setting): p.setting for line in lines.values() for p in line}
    values = [by_order[key] for key in sorted(by_order)]
    is_numeric = all(type(value) in (int, float) for value in values)
    # Values such as 0, 0.9 and 0.999 suit no scale, so they are spaced evenly, as words are.
    to_scale = is_numeric and values[0] > 0
    places = values if to_scale else list(range(len(values)))
    if to_scale and values[-1] >= 4 * values[0]:
        axes.set_xscale("log")
    failures: dict[float, list[tuple[Point, Any]]] = {}
    for number, (name, line) in enumerate(lines.items()):
        style = _nth_style(number)
        style["linestyle"] = style["linestyle"] if is_numeric else "none"
        at = [places[values.index(point.setting)] for point in line]
        # A point with no score is NaN, which breaks the line there.
        means, spreads = np.array([point.score or (None, None) for point in line], float).T
        axes.errorbar(at, means, spreads, label=f" {plain(name)}", ms=4, lw=1.2, capsize=3, **style)
        for place, point in zip(at, line, strict=True):
            if point.diverged:
                failures.setdefault(place, []).append((point, style["color"]))
    for number, (name, level) in enumerate(levels.items(), start=len(lines)):
        colour, spread = _nth_style(number)["color"], level.std or 0
        axes.axhline(level.mean, color=colour, linestyle=":", lw=1.2, label=f" {plain(name)}")
        axes.axhspan(level.mean - spread, level.mean + spread, fc=colour, alpha=0.18)
    names = [f"{value:,}" if is_numeric else plain(spelt(value)) for value in values]
    angle, side = (30, "right") if sum(map(len, names)) > 36 else (0, "center")
    axes.set_xticks(places, names, rotation=angle, ha=side)
    axes.set_xticks([], minor=True)
    axes.margins(x=0.08 if is_numeric else 0.3)
    _mark_diverged(axes, failures)
    _label(axes, plain(setting), plain(score))
    return _with_legend(figure, [axes])


def _mark_diverged(axes: Axes, failures: Mapping[float, Sequence[tuple[Point, Any]]]) -> None:
    """Put a cross in its line's colour above each point that has diverged seeds, and count them."""
    for place, failed in failures.items():
        axes.update_datalim([(place, 1)], updatey=False)
        for number, (point, colour) in enumerate(failed):
            height, where = 1.03 + 0.12 * number, axes.get_xaxis_transform()
            axes.plot(place, height, "x", color=colour, transform=where, clip_on=False)
            count = f"{point.diverged} of {point.seeds}"
            axes.text(place, height + 0.03, count, transform=where, ha="center", size=FONT - 1)
    if failures:
        axes.plot([], [], "kx", label=" seeds that diverged")


def probes(table: Table) -> Figure | None:
    factors = factor_columns([run.metrics for row in table.runs for run in row.results])
    kinds = [
        (columns, label)
        for columns, label in (
            (factors, "1 − R² of the velocity (lower is better)"),
            ([replace(CLASS_PROBE, title="class")], "accuracy"),
        )
        if any(column.key in row.values for column in columns for row in table.runs)
    ]
    if not kinds:
        return None
    figure, plots = _figure(table.title, len(kinds), [len(c) + 0.4 for c, _ in kinds])
    rows = [row for row in table.runs if any(c.key in row.values for k, _ in kinds for c in k)]
    width = 0.8 / max(3, len(rows))
    for axes, (columns, label) in zip(plots, kinds, strict=True):
        places = np.arange(len(columns))
        for number, row in enumerate(rows):
            means, spreads = _numbers(row, columns)
            at, style = places + (number - (len(rows) - 1) / 2) * width, _style(table.rows, row)
            errors = spreads if len(row.results) > 1 else None
            colour, hatch = style["color"], HATCHES[DASHES.index(style["linestyle"])]
            bars = axes.bar(at, means, width, yerr=errors, fc=colour, hatch=hatch, label=_name(row))
            axes.bar_label(bars, fmt="%.3f", fontsize=FONT - 2, padding=2, rotation=90)
        axes.set_xticks(places, [plain(column.title) for column in columns])
        axes.set_xlim(-0.5, len(columns) - 0.5)
        axes.margins(y=0.2)
        _label(axes, "", label)
    return _with_legend(figure, plots)


def training(table: Table) -> Figure | None:
    return _logged(
        table, {"loss": "training loss"} | {key: f"{word} on val" for key, word in CURVE.items()}
    )


def orthogonality(table: Table) -> Figure | None:
    return _logged(table, {"orthogonality": "orthogonality error, ‖I − M·Mᵀ‖²"})


def _logged(table: Table, labels: dict[str, str]) -> Figure | None:
    """Draw a plot for each key of `labels` that the runs' logs have, with a line for each seed."""
    logs = [
        (row, read_log(run.folder))
        for row in table.runs
        if row.kind == "run"
        for run in row.results
    ]
    keys = [key for key in labels if any(key in entry for _, log in logs for entry in log)]
    if not keys:
        return None
    figure, plots = _figure(table.title, len(keys))
    for axes, key in zip(plots, keys, strict=True):
        for row, log in logs:
            if points := [(entry["step"], entry[key]) for entry in log if key in entry]:
                style: dict[str, Any] = _style(table.rows, row) | {
                    "markevery": max(1, len(points) // 6)
                }
                axes.plot(*np.transpose(points), lw=1, ms=3, label=_name(row), **style)
        if 0 < 30 * axes.dataLim.ymin < axes.dataLim.ymax:
            _log_scale(axes, axes.dataLim.ymax / axes.dataLim.ymin)
        _label(axes, "training step", labels[key])
    return _with_legend(figure, plots)


def distance_map(result: Result) -> Figure | None:
    if "transition_distance" not in result.maps:
        return None
    figure, plots = _figure(result.title, 1)
    _heat(figure, plots, {"between partners": result.maps["transition_distance"]}, "mean (M − M′)²")
    return figure


def block_maps(result: Result | Scores, title: str) -> Figure | None:
    if "after" not in result.maps:
        return None
    figure, plots = _figure(title, 2)
    maps = {f"{when} the change of basis": result.maps[when] for when in ("before", "after")}
    _heat(figure, plots, maps, "mean |M − I|")
    blocks = dig(result.metrics, ("blocks", "found"))
    for block in blocks:
        corner, size = block["rows"][0] - 0.5, len(block["rows"])
        plots[1].add_patch(Rectangle((corner, corner), size, size, fill=False, ec="w", lw=0.8))
    names = [plain(", ".join(block["factors"])) for block in blocks]
    plots[1].set_yticks([np.mean(block["rows"]) for block in blocks], names)
    plots[1].set_ylabel("the factors that a block follows", fontsize=FONT)
    return figure


def _figure(
    title: str, count: int, widths: list[float] | None = None, large: bool = False
) -> tuple[Figure, list[Axes]]:
    size = (1.7 + 5 * count, 4.8) if large else (0.5 + 3.2 * count, 3)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(plain(title), fontsize=FONT + 1)
    return figure, list(figure.subplots(1, count, squeeze=False, width_ratios=widths)[0])


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, fontsize=FONT)
    axes.set_ylabel(y, fontsize=FONT)
    axes.tick_params(labelsize=FONT, which="both")
    axes.spines[["top", "right"]].set_visible(False)


def _log_scale(axes: Axes, span: float) -> None:
    """Make the vertical axis logarithmic. `span` is the ratio of its top to its bottom."""
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 1000 else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


def _name(row: Row) -> str:
    # Without the space, matplotlib hides a name that starts with _.
    return f" {plain(with_diverged(row.name, row))}"


def with_diverged(name: str, row: Row) -> str:
    return f"{name} ({diverged(row)})" if diverged(row) else name


def _with_legend(figure: Figure, plots: Sequence[Axes]) -> Figure:
    entries: dict[str, Artist] = {}
    for axes in plots:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    # matplotlib lists lines with error bars last, though they are the plot's subject.
    entries = dict(sorted(entries.items(), key=lambda entry: not isinstance(entry[1], Container)))
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.65 + 0.062 * max(map(len, entries)))))
    figure.set_size_inches(width, height + 0.17 * math.ceil(len(entries) / columns))
    handles = list(entries.values())
    figure.legend(
        handles,
        list(entries),
        loc="outside lower center",
        ncols=columns,
        fontsize=FONT,
        handlelength=3,  # Long enough to show a line's dashes on both sides of its marker.
        frameon=False,
    )
    return figure


def _heat(figure: Figure, plots: list[Axes], maps: dict[str, list[list[float]]], unit: str) -> None:
    top = max(np.max(values) for values in maps.values()) or 1
    for axes, (title, values) in zip(plots, maps.items(), strict=True):
        image = axes.imshow(values, cmap="magma", vmin=0, vmax=top)
        axes.set_title(title, fontsize=FONT)
        axes.locator_params(integer=True)
        _label(axes, "column", "row")
    bar = figure.colorbar(image, ax=plots, shrink=0.85)
    bar.set_label(unit, fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT)


def _numbers(row: Row, columns: Sequence[Column]) -> tuple[np.ndarray, np.ndarray]:
    """Return a row's means and standard deviations, with NaN for a mean that it lacks."""
    values = [row.values.get(column.key, (np.nan, None)) for column in columns]
    return np.array([mean for mean, _ in values]), np.array([std or 0 for _, std in values])


def _has(row: Row, columns: Sequence[Column]) -> bool:
    return any(column.key in row.values for column in columns)


def _style(rows: Sequence[Row], row: Row) -> dict[str, Any]:
    """Return a style that no other of these rows has. Baselines are grey, the paper's dotted."""
    is_baseline = row.kind == "baseline"
    alike = [other for other in rows if (other.kind == "baseline") == is_baseline]
    place = next(n for n, other in enumerate(alike) if other is row)
    if is_baseline:
        turn, (grey, dashes) = place // len(GREYS), GREYS[place % len(GREYS)]
        return {"color": grey, "linestyle": dashes, "marker": ("", *"|x+1234")[turn % 8]}
    return _nth_style(place) | ({"linestyle": ":"} if row.kind == "published" else {})


def _nth_style(place: int) -> dict[str, Any]:
    """Lines of one colour differ in both their dashes and their marker."""
    turn, colour = divmod(place, len(COLOURS))
    dashes, marker = DASHES[turn % len(DASHES)], MARKERS[place % len(MARKERS)]
    return {"color": COLOURS[colour], "linestyle": dashes, "marker": marker}


def plain(words: str) -> str:
    """Escape text so that matplotlib will not read it as mathematics."""
    return words.replace("$", r"\$")


def saved(figure: matplotlib.figure.Figure, form: str, dpi: int = DPI) -> bytes:
    """Return a png, pdf or svg file. It has no date, so the same figure has the same bytes."""
    blank = {
        "png": ["Software"],
        "pdf": ["Creator", "Producer", "CreationDate"],
        "svg": ["Creator", "Date"],
    }
    # The fonts are of Type 42, since many publishers refuse matplotlib's default of Type 3.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "seqsym"}):
        figure.savefig(
            buffer := io.BytesIO(), format=form, dpi=dpi, metadata=dict.fromkeys(blank[form])
        )
    return buffer.getvalue()
