"""Figures made of numbers. They need a run's files, and not its model."""

import io
import math
import zlib
from collections.abc import Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.log import CURVE, read_log
from seqsym.bench.result import Result
from seqsym.report.tables import Row, Table
from seqsym.scores.probes import CLASS_PROBE, factor_columns
from seqsym.scores.score import Column, Panel, Scores, dig

DPI = 200
FONT = 8
GREYS = {"black": ("0.1", "--"), "copy-last": ("0.45", "-."), "mean-frame": ("0.65", "--")}
MARKERS = "osD^vP"


class Figure(matplotlib.figure.Figure):
    """One that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return saved(self, "png", dpi=DPI // 2)


def horizons(table: Table, among: Sequence[Panel] | None = None) -> Figure | None:
    """A plot for each panel in which some method has errors at more than one horizon."""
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
        tops, bottoms = [], []
        for row in table.rows:
            means, spreads = _numbers(row, panel.columns)
            if np.isnan(means).all():
                continue
            steps, style = np.arange(1, len(means) + 1), _style(table, row)
            axes.plot(steps, means, ms=3, lw=1.2, label=_name(row), **style)
            axes.fill_between(
                steps, means - spreads, means + spreads, fc=style["color"], alpha=0.18
            )
            tops.append(np.nanmax(means))
            bottoms.append(np.nanmin(means))
        split, score, _ = panel.columns[0].path
        # One rollout that blows up should not flatten all the others.
        bottom, top = min(bottoms), min(max(tops), 4 * float(np.median(tops)))
        if 0 < 20 * bottom < top:  # nor should the baselines press the best onto the axis
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        axes.set_ylim(bottom / 1.3 if axes.get_yscale() == "log" else 0, 1.1 * top or 1)
        _label(axes, "steps ahead", f"{str(score).replace('_', ' ')} on {split}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure, plots)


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
    """A plot for each of these keys that the runs' logs have, with a line for each seed."""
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
            axes.set_yscale("log")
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


def _name(row: Row) -> str:
    return f" {plain(row.name)}"  # matplotlib hides a label that starts with _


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
    """Means and spreads, with NaN where the row has none."""
    values = [row.values.get(column.key, (np.nan, None)) for column in columns]
    return np.array([mean for mean, _ in values]), np.array([std or 0 for _, std in values])


def _style(table: Table, row: Row) -> dict[str, Any]:
    """A method has one colour in every table. Rows that share a colour have other markers."""
    if row.kind == "baseline":
        colour, dashes = GREYS.get(row.name, ("0.5", "--"))
        return {"color": colour, "linestyle": dashes}
    if not row.results:
        return {"color": _colour(row), "linestyle": ":", "marker": "x"}
    alike = [other for other in table.runs if _colour(other) == _colour(row)]
    place = next(n for n, other in enumerate(alike) if other is row)
    dashes = ("-", "--", "-.")[place // len(MARKERS) % 3]
    return {"color": _colour(row), "linestyle": dashes, "marker": MARKERS[place % len(MARKERS)]}


def _colour(row: Row) -> tuple[float, ...]:
    method = row.results[0].method if row.results else row.name.removesuffix(" (published)")
    if method in BUILT_IN:
        return colormaps["tab10"](list(BUILT_IN).index(method) % 10)
    return colormaps["tab20b"](
        zlib.crc32(method.encode()) % 5 * 4 + zlib.crc32(method.encode()) // 5 % 2
    )


def plain(words: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return words.replace("$", r"\$")


def saved(figure: matplotlib.figure.Figure, form: str, dpi: int = DPI) -> bytes:
    """As png, pdf or svg, with no date, so that the same figure has the same bytes."""
    blank = {
        "png": ["Software"],
        "pdf": ["Creator", "Producer", "CreationDate"],
        "svg": ["Creator", "Date"],
    }
    # Type 42, since many publishers refuse the Type 3 fonts of matplotlib's default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "seqsym"}):
        figure.savefig(
            buffer := io.BytesIO(), format=form, dpi=dpi, metadata=dict.fromkeys(blank[form])
        )
    return buffer.getvalue()
