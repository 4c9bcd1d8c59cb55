import csv
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import own_method, result, tiny_bench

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
        bars = [np.ptp(ends[:, 1]) if len(ends) else 0 for ends in line.lines[2][0].get_segments()]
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


def test_another_setting_makes_lines_of_its_own():
    grid = [*sweep([4, 8], lr=1), *sweep([4, 8], lr=2)]
    with pytest.raises(seqsym.SeqsymError, match=r"Several settings vary.*a, lr"):
        seqsym.figures.ablation(*grid)
    assert list(lines(seqsym.figures.ablation(*grid, setting="a"))) == ["msp (lr=1)", "msp (lr=2)"]


def places(*runs, setting):
    found = lines(seqsym.figures.ablation(*runs, setting=setting))
    return {name: [x for x, *_ in points] for name, points in found.items()}


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"settings": {"a": 8, "beta2": 0.5}}, "beta2=0.5"),
        ({"settings": {"a": 8, "frame_fold": 2}}, "frame_fold=2"),
        ({"training_sequences": 640}, "sequences=640"),
        ({"sources": {"clips": {"name": "dim", "sha256": "1", "published": False}}}, "dim 1"),
        ({"identity": "b"}, "data="),
        ({"fingerprints": {"frames": {"test": "other frames"}}}, "data="),
        ({"method_version": 2}, "version=2"),
        ({"built_in_sha256": "e" * 64}, "code=eeeeeeee"),
        ({"trained_on": "f" * 64}, "trained on=ffffffff"),
        ({"declares": ["labels"]}, "declares=labels"),
        ({"protocol_version": 2}, "protocol=2"),
        ({"tier": "paper"}, "paper tier"),
    ],
)
def test_a_line_never_joins_runs_that_differ_in_anything_else(other, named):
    found = places(*sweep([2, 4]), result(**{"settings": {"a": 8}} | other), setting="a")
    assert sorted(found.values()) == [[2, 4], [8]]
    assert named in next(name for name, line in found.items() if line == [8])


def trained(batch_size, steps):
    settings = {"batch_size": batch_size, "steps": steps}
    return result(settings=settings, training_sequences=batch_size * steps)


def test_of_steps_batch_size_and_sequences_one_follows_from_the_others():
    one_budget = [trained(size, 1000 // size) for size in (32, 48, 64)]
    assert places(*one_budget, setting="batch_size") == {"msp": [32, 48, 64]}
    assert places(trained(32, 10), trained(64, 10), setting="batch_size") == {"msp": [32, 64]}
    assert len(places(trained(32, 10), trained(64, 20), setting="batch_size")) == 2
    assert places(trained(32, 10), trained(32, 20), setting=None) == {"msp": [320, 640]}
    assert len(places(trained(32, 10), trained(64, 20), setting="steps")) == 2


def test_one_model_scored_at_other_values_is_not_joined_to_models_trained_at_them():
    def run(value, weights, **more):
        return result(settings={"n": value}, weights_sha256=weights, **more)

    rescored = run(4, "a", changes={"method.n": 4}, trained_on="a", reasons=["changed"])
    found = places(run(2, "a"), rescored, run(8, "b"), setting="n")
    assert found == {"msp (weights=a)": [2, 4], "msp": [8]}


def test_diverged_seeds_are_marked_and_a_value_with_no_score_breaks_the_line():
    def diverged(lr, seed):
        return result(seed=seed, settings={"lr": lr}, status="diverged", metrics={})

    runs = [*sweep([1, 2, 4], "lr"), diverged(2, 3), diverged(3, 1), diverged(3, 2)]
    figure = seqsym.figures.ablation(*runs)
    marks = [(text.get_position()[0], text.get_text()) for text in figure.axes[0].texts]
    assert marks == [(2, "1 of 3"), (3, "2 of 2")]
    np.testing.assert_equal([y for _, y, _ in lines(figure)["msp"]], [4, 6, np.nan, 8])
    assert " seeds that diverged" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_method_that_lacks_the_setting_is_a_horizontal_line():
    (axes,) = seqsym.figures.ablation(*sweep([4, 8]), result(7, method="other")).axes
    assert {line.get_label(): line.get_ydata() for line in axes.lines}[" other"] == [14, 14]


@pytest.mark.parametrize(
    ("runs", "asked", "cause"),
    [
        (sweep([4]), {}, "No setting varies"),
        (sweep([4, 8]), {"setting": "lr"}, "lr does not vary"),
        (sweep([4, 8]), {"score": "far"}, "equivariance_error"),
        ([*sweep([4, 8]), result(9, settings={"a": 4})], {}, "the same a"),
        ([*sweep([4]), result(settings={"a": 8}, dev=True)], {}, "Give one kind"),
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


def test_the_command_plots_a_key_of_the_recipe(cli):
    cli(tiny_bench(), "--dev --set digits=5,3,6,4")
    cli("ablation runs --out digits.pdf")
    assert Path("digits.pdf").read_bytes().startswith(b"%PDF")
    assert list(places("runs", setting=None).values()) == [[0, 1, 2, 3]]
    rows = csv.DictReader(io.StringIO(cli("table runs --format csv --each-seed").stdout))
    assert [row["digits"] for row in rows if row["kind"] == "run"] == ["3", "4", "5", "6"]
    assert "must end in .pdf" in cli.refuses("ablation runs --out digits.jpg")
    assert "--format csv" in cli.refuses("table runs --each-seed")


def test_clips_that_were_read_in_several_ways_are_one_source_and_the_default_is_a_point(cli):
    np.save("clips.npy", np.random.default_rng(0).integers(0, 256, (30, 24, 8, 8), np.uint8))
    clips = "--dev --dataset clips --source clips.npy --set axes=NTHW --set size=8"
    cli(tiny_bench(own_method("pass")), clips, "--set stride=1,2")
    assert places("runs", setting=None) == {"Mine": [1, 2]}
    np.save("dim.npy", np.load("clips.npy") // 2)
    cli(tiny_bench("my.py:Mine"), clips, "--source dim.npy --set stride=3")
    assert sorted(places("runs", setting=None).values()) == [[1, 2], [3]]
