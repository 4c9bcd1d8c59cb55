"""Charts are the figures that are made of numbers. They need a run's files, and not its model."""

import io
import math
import zlib
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator

from seqsym.baselines.registry import OURS
from seqsym.bench.log import CURVE, read_log
from seqsym.bench.result import Result
from seqsym.report.rows import Row, Value, spelt, value_order
from seqsym.report.tables import Table
from seqsym.scores.probes import CLASS_PROBE, factor_columns
from seqsym.scores.score import Column, Panel, Scores, dig

DPI = 200
FONT = 8
GREYS = {
    "black": ("0.1", "--"),
    "copy-last": ("0.45", "-."),
    "mean-frame": ("0.65", "--"),
    "blurred-last": ("0.3", "-"),
}
"""Each baseline is drawn in this grey, with these dashes."""
MARKERS = "osD^vP*<>hp"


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
    figure, plots = _figure(table.title, len(panels))
    for axes, panel in zip(plots, panels, strict=True):
        curves = [(row, *_numbers(row, panel.columns)) for row in table.rows]
        curves = [curve for curve in curves if not np.isnan(curve[1]).all()]
        tops = [np.nanmax(means) for _, means, _ in curves]
        bottom = min(np.nanmin(means) for _, means, _ in curves)
        # One rollout that blows up should not flatten all the others, but each method must show.
        starts = (np.nanmin(means) for row, means, _ in curves if row.kind != "baseline")
        top = max(min(max(tops), 4 * float(np.median(tops))), *starts)
        # A baseline that lies wholly above the plot is left out of it, and of the legend.
        curves = [curve for curve in curves if np.nanmin(curve[1]) <= top]
        top = min(top, max(np.nanmax(means) for _, means, _ in curves))
        for row, means, spreads in curves:
            steps, style = np.arange(1, len(means) + 1), _style(table, row)
            axes.plot(steps, means, ms=3, lw=1.2, label=_name(row), **style)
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


def against_setting(
    lines: Mapping[str, Sequence[tuple[Any, Value]]], title: str, setting: str, score: str
) -> Figure:
    """Plot each line's scores against a setting's values, with a bar for the spread over seeds."""
    figure, (axes,) = _figure(title, 1)
    by_order = {value_order(value): value for line in lines.values() for value, _ in line}
    values = [by_order[key] for key in sorted(by_order)]
    is_numeric = all(type(value) in (int, float) for value in values)
    # Values such as 0, 0.9 and 0.999 suit no scale, so they are spaced evenly, as words are.
    to_scale = is_numeric and values[0] > 0
    places = values if to_scale else list(range(len(values)))
    if to_scale and values[-1] >= 4 * values[0]:
        axes.set_xscale("log")
    for (name, line), marker in zip(lines.items(), cycle(MARKERS)):
        axes.errorbar(
            [places[values.index(value)] for value, _ in line],
            [found.mean for _, found in line],
            [np.nan if found.std is None else found.std for _, found in line],
            label=f" {plain(name)}",
            marker=marker,
            linestyle="-" if is_numeric else "none",
            ms=4,
            lw=1.2,
            capsize=3,
        )
    names = [f"{value:,}" if is_numeric else plain(spelt(value)) for value in values]
    angle, side = (30, "right") if sum(map(len, names)) > 36 else (0, "center")
    axes.set_xticks(places, names, rotation=angle, ha=side)
    axes.set_xticks([], minor=True)
    axes.margins(x=0.08 if is_numeric else 0.3)
    _label(axes, plain(setting), plain(score))
    return _with_legend(figure, [axes])


def probes(table: Table) -> Figure | None:
    factors = factor_columns([run.metrics for row in table.runs for run in row.results])
    kinds = [
        (columns, label)
        for columns, label in (
            (factors, "1 − R² of the velocity (lower is better)"),
            ([CLASS_PROBE], "accuracy"),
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
            at, colour = (
                places + (number - (len(rows) - 1) / 2) * width,
                _style(table, row)["color"],
            )
            errors = spreads if len(row.results) > 1 else None
            bars = axes.bar(at, means, width, yerr=errors, color=colour, label=_name(row))
            axes.bar_label(bars, fmt="%.3f", fontsize=FONT - 2, padding=2, rotation=90)
        axes.set_xticks(places, [column.title.removesuffix(" accuracy") for column in columns])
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
                style: dict[str, Any] = _style(table, row) | {"markevery": max(1, len(points) // 6)}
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


def _figure(title: str, count: int, widths: list[float] | None = None) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(0.5 + 3.2 * count, 3), layout="constrained")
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
    return f" {plain(row.name)}"  # Without the space, matplotlib hides a name that starts with _.


def _with_legend(figure: Figure, plots: Sequence[Axes]) -> Figure:
    entries: dict[str, Artist] = {}
    for axes in plots:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.55 + 0.062 * max(map(len, entries)))))
    figure.set_size_inches(width, height + 0.17 * math.ceil(len(entries) / columns))
    handles = list(entries.values())
    figure.legend(
        handles,
        list(entries),
        loc="outside lower center",
        ncols=columns,
        fontsize=FONT,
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


def _style(table: Table, row: Row) -> dict[str, Any]:
    """A method has one colour in every table, and each row of a table has its own marker."""
    if row.kind == "baseline":
        colour, dashes = GREYS.get(row.name.partition(" ")[0], ("0.5", "--"))
        return {"color": colour, "linestyle": dashes}
    if not row.results:
        return {"color": _colour(row), "linestyle": ":", "marker": "x"}
    place = next(n for n, other in enumerate(table.runs) if other is row)
    dashes = ("-", "--", "-.")[place // len(MARKERS) % 3]
    return {"color": _colour(row), "linestyle": dashes, "marker": MARKERS[place % len(MARKERS)]}


def _colour(row: Row) -> tuple[float, ...]:
    method = row.results[0].method if row.results else row.name.removesuffix(" (published)")
    if method in OURS:
        # The first ten methods get tab20's dark colours, and the next ten its light ones.
        light, colour = divmod(list(OURS).index(method), 10)
        return colormaps["tab20"](2 * colour + light % 2)
    return colormaps["tab20b"](
        zlib.crc32(method.encode()) % 5 * 4 + zlib.crc32(method.encode()) // 5 % 2
    )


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
