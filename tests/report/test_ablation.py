import csv
import io
from pathlib import Path

import pytest
from helpers import result, tiny_bench

import seqsym
from seqsym.report.formats import render
from seqsym.report.tables import tables


def sweep(values, key="a", **others):
    """Return two seeds for each value. The n-th value has prediction errors of n and n + 2."""
    return [
        result(n + 2 * (seed - 1), seed=seed, settings={key: value, **others})
        for n, value in enumerate(values, start=1)
        for seed in (1, 2)
    ]


def lines(figure):
    """Return the points of each line, as (x, mean, length of the error bar)."""
    found = {}
    for line in figure.axes[0].containers:
        bars = [top[1] - bottom[1] for bottom, top in line.lines[2][0].get_segments()]
        found[line.get_label().strip()] = list(zip(*line.lines[0].get_data(), bars, strict=True))
    return found


def in_csv(results, **how):
    return list(csv.DictReader(io.StringIO(render(tables(results), "csv", **how))))


@pytest.mark.parametrize(
    ("values", "ordered"),
    [([16, 8, 128], [8, 16, 128]), ([1e-3, 5e-4, 0.01], [5e-4, 1e-3, 0.01]), ("zb", "bz")],
)
def test_the_rows_of_a_sweep_are_in_the_order_of_their_values(values, ordered):
    assert [row.name for row in tables(sweep(values))[0].runs] == [f"msp (a={v})" for v in ordered]


def test_the_figure_has_each_mean_with_its_spread_over_seeds():
    figure = seqsym.figures.ablation(*sweep([16, 4, 8]))
    assert lines(figure) == {"msp": [(4, 6, 4), (8, 8, 4), (16, 4, 4)]}
    axes = figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "equivariance error on test")
    other = seqsym.figures.ablation(*sweep([16, 4]), score="prediction_error")
    assert lines(other) == {"msp": [(4, 3, 2), (16, 2, 2)]}


def test_another_setting_makes_lines_unless_it_follows_from_the_plotted_one():
    grid = [*sweep([4, 8], lr=1), *sweep([4, 8], lr=2)]
    with pytest.raises(seqsym.SeqsymError, match=r"Several settings vary.*a, lr"):
        seqsym.figures.ablation(*grid)
    assert list(lines(seqsym.figures.ablation(*grid, setting="a"))) == ["msp (lr=1)", "msp (lr=2)"]
    tied = [*sweep([32], "batch_size", steps=20), *sweep([64], "batch_size", steps=10)]
    assert [x for x, *_ in lines(seqsym.figures.ablation(*tied))["msp"]] == [32, 64]


def test_what_the_figure_hides_is_said(capsys):
    diverged = result(seed=3, settings={"lr": 2, "beta2": 0.5}, status="diverged", metrics={})
    runs = [*sweep([1], "lr", beta2=0.9), *sweep([2], "lr", beta2=0.5), diverged]
    seqsym.figures.ablation(*runs, setting="lr")
    said = capsys.readouterr().err
    assert "msp at lr=2 diverged on seed 3" in said
    assert "beta2 changed too" in said


@pytest.mark.parametrize(
    ("runs", "asked", "cause"),
    [
        (sweep([4]), {}, "No setting varies"),
        (sweep([4, 8]), {"setting": "lr"}, "lr does not vary"),
        (sweep([4, 8]), {"score": "far"}, "equivariance_error"),
        ([*sweep([4, 8]), result(settings={"a": 4}, identity="b")], {}, "the same a"),
    ],
)
def test_what_cannot_be_plotted_is_refused(runs, asked, cause):
    with pytest.raises(seqsym.SeqsymError, match=cause):
        seqsym.figures.ablation(*runs, **asked)


def test_csv_has_the_settings_that_vary_and_can_have_each_seed():
    runs = [*sweep([16, 8], lr=1, network="x"), *sweep([8], lr=1, network="=y")]
    means = in_csv(runs)
    assert "lr" not in means[0]
    found = [(row["a"], row["set_network"], row["seeds"]) for row in means]
    assert found == [("8", "'=y", "1; 2"), ("8", "x", "1; 2"), ("16", "x", "1; 2"), ("", "", "")]
    each = in_csv(sweep([16, 8]), each_seed=True)[:-1]
    found = [(row["a"], row["seeds"], float(row["prediction_error"])) for row in each]
    assert found == [("8", "1", 2), ("8", "2", 4), ("16", "1", 1), ("16", "2", 3)]


def test_latex_has_a_short_caption_and_a_label_that_is_never_repeated():
    written = render(tables([result(), result(identity="b")]), "latex", ["errors"])
    assert written.count("\\caption{mnist, quick tier.}") == 2
    assert "\\label{tab:mnist-quick}" in written
    assert "\\label{tab:mnist-quick:2}" in written
    assert "An error is the squared difference" in written


def test_the_command_plots_a_key_of_the_recipe(cli):
    cli(tiny_bench(), "--dev --set digits=5,3,6,4")
    cli("ablation runs --out digits.pdf")
    assert Path("digits.pdf").read_bytes().startswith(b"%PDF")
    rows = csv.DictReader(io.StringIO(cli("table runs --format csv --each-seed").stdout))
    assert [row["digits"] for row in rows if row["kind"] == "run"] == ["3", "4", "5", "6"]
    assert "must end in .pdf" in cli.refuses("ablation runs --out digits.jpg")
    assert "--format csv" in cli.refuses("table runs --each-seed")
