from helpers import result

from seqsym.report import charts
from seqsym.report.tables import tables


def plot(*curves, black=50):
    def on_long(errors):
        return {"long": {"prediction_error": errors}}

    baselines = {"black": on_long([black, black])}
    results = [
        result(method=f"m{n}", metrics=on_long(curve), baselines=baselines)
        for n, curve in enumerate(curves)
    ]
    return charts.horizons(tables(results)[0])


def test_the_legend_names_only_lines_that_are_on_the_plot():
    def named(figure):
        return [text.get_text().strip() for text in figure.legends[0].get_texts()]

    assert named(plot([20, 50], [25, 60])) == ["m0", "m1", "black"]
    assert named(plot([20, 50], [25, 60], black=700)) == ["m0", "m1"]
    far_off = plot([20, 50], [25, 60], [900, 950])
    assert "m2" in named(far_off)
    assert far_off.axes[0].get_ylim()[1] > 900


def test_a_log_axis_has_several_labels_and_each_row_has_its_own_marker():
    (axes,) = plot([3, 70], [4, 60], [5, 50]).axes
    bottom, top = axes.get_ylim()
    assert axes.get_yscale() == "log"
    assert [tick for tick in axes.get_yticks() if bottom <= tick <= top] == [5, 10, 20, 50]
    assert len({line.get_marker() for line in axes.lines[:3]}) == 3


def test_no_two_lines_of_a_crowded_plot_are_alike():
    few, many = (plot(*([20 + n, 50] for n in range(count))) for count in (3, 27))
    lines = many.axes[0].lines
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == len(lines) == 28
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 28
    assert many.get_figwidth() > 1.5 * few.get_figwidth()
