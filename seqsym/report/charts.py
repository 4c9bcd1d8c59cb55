"""Figures made of numbers. They need a run's files, and not its model."""

import io
import json
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from seqsym.bench.result import Result
from seqsym.bench.train import LOG
from seqsym.report.tables import Row, Table
from seqsym.scores.probes import CLASS_PROBE, factor_columns
from seqsym.scores.score import Column, dig

DPI = 200
FONT = 8
GREYS = {"black": ("0.1", "--"), "copy-last": ("0.45", "-."), "mean-frame": ("0.65", "--")}


def horizons(table: Table) -> Figure | None:
    panels = [
        panel
        for panel in table.panels
        if panel.topic == "horizons"
        and any(
            c.shown and c.key in row.values
            for c in panel.columns
            for row in table.rows
            if row.kind != "baseline"
        )
    ]
    if not panels:
        return None
    figure, plots = _figure(table.title, len(panels))
    for axes, panel in zip(plots, panels, strict=True):
        tops = []
        for row in table.rows:
            means, spreads = _numbers(row, panel.columns)
            if np.isnan(means).all():
                continue
            steps = np.arange(1, len(means) + 1)
            colour, dashes = (
                GREYS.get(row.name, ("0.5", "--")) if row.kind == "baseline" else _style(table, row)
            )
            marker = "o" if row.results else None
            axes.plot(
                steps, means, dashes, c=colour, marker=marker, ms=2.5, lw=1.2, label=_name(row)
            )
            axes.fill_between(steps, means - spreads, means + spreads, fc=colour, alpha=0.18)
            tops.append(np.nanmax(means))
        split, score, _ = panel.columns[0].path
        _label(axes, "steps ahead", f"{str(score).replace('_', ' ')} on {split}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        # One rollout that blows up should not flatten all the others.
        axes.set_ylim(0, 1.05 * min(max(tops), 4 * float(np.median(tops))) or 1)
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
            at, colour = places + (number - (len(rows) - 1) / 2) * width, _style(table, row)[0]
            errors = spreads if len(row.results) > 1 else None
            bars = axes.bar(at, means, width, yerr=errors, color=colour, label=_name(row))
            axes.bar_label(bars, fmt="%.3f", fontsize=FONT - 2, padding=2, rotation=90)
        axes.set_xticks(places, [column.title.removesuffix(" accuracy") for column in columns])
        axes.set_xlim(-0.5, len(columns) - 0.5)
        axes.margins(y=0.2)
        _label(axes, "", label)
    return _with_legend(figure, plots)


def orthogonality(table: Table) -> Figure | None:
    figure, (axes,) = _figure(table.title, 1)
    for row in table.runs:
        for path in (run.folder / LOG for run in row.results):
            entries = map(json.loads, path.read_bytes().splitlines()) if path.exists() else ()
            points = [(e["step"], e["orthogonality"]) for e in entries if e.get("orthogonality")]
            if points:
                colour, marker = _style(table, row)[0], "." if len(points) < 9 else None
                axes.plot(*np.transpose(points), lw=1, c=colour, marker=marker, label=_name(row))
    if axes.dataLim.ymax > 30 * axes.dataLim.ymin:
        axes.set_yscale("log")
    _label(axes, "training step", "mean ‖I − M·Mᵀ‖²")
    return _with_legend(figure, [axes]) if axes.lines else None


def distance_map(result: Result) -> Figure | None:
    if "transition_distance" not in result.maps:
        return None
    figure, plots = _figure(result.title, 1)
    _heat(figure, plots, {"between partners": result.maps["transition_distance"]}, "mean (M − M′)²")
    return figure


def block_maps(result: Result) -> Figure | None:
    if "after" not in result.maps:
        return None
    figure, plots = _figure(result.title, 2)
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
    figure = Figure(figsize=(1.4 + 3.2 * count, 3.2), layout="constrained")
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
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside right center",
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


def _style(table: Table, row: Row) -> tuple[tuple[float, ...], str]:
    """A published row has its method's colour, dotted."""
    names = list(
        dict.fromkeys(
            r.name.removesuffix(" (published)") for r in table.rows if r.kind != "baseline"
        )
    )
    number = names.index(row.name.removesuffix(" (published)"))
    return colormaps["tab10"](number % 10), "-" if row.results else ":"


def plain(words: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return words.replace("$", r"\$")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, metadata={"Software": None})
    return buffer.getvalue()
