import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from seqsym.bench.result import Result
from seqsym.files import LEADERBOARD
from seqsym.report.formats import render
from seqsym.report.tables import compare, tables


def result(error=5.0, identity="a", standard_data=True, **changes):
    fields = {
        "protocol_version": 1,
        "dataset": "mnist",
        "method": "msp",
        "tier": "quick",
        "seed": 1,
        "standard": True,
        "reasons": [],
        "metrics": {"test": {"prediction_error": [error, 99], "equivariance_error": [2 * error]}},
        "baselines": {"black": {"test": {"prediction_error": [1.0]}}},
        "data": {
            "identity": identity,
            "standard": standard_data,
            "sources": {},
            "fingerprints": {},
        },
        "settings": {"lr": 1},
        "steps": 10,
        "training_sequences": 320,
        "parameters": 1_500_000,
        "training_seconds": 120,
        "hardware": "",
        "precision": "float32",
        "versions": {},
        "commit": None,
        "weights_sha256": None,
    }
    return Result(**fields | changes)


def records(*results):
    return {row["method"]: row for row in json.loads(render(tables(results), "json"))}


def test_seeds_are_averaged_with_divisor_n_and_copies_count_once():
    results = [result(4, seed=1), result(6, seed=2), result(6, seed=2)]
    row = records(*results)["msp"]
    assert (row["prediction_error"], row["prediction_error_std"], row["seeds"]) == (5, 1, [1, 2])
    line = next(line for line in render(tables(results)).splitlines() if line.startswith("msp"))
    assert " ".join(line.split()) == "msp 5.00 ± 1.00 10.00 ± 2.00 – 2 1.50 M 2.0 min 320"


@pytest.mark.parametrize(
    "other",
    [
        {"tier": "paper"},
        {"identity": "b"},
        {"steps": 11, "standard": False},
        {"protocol_version": 2},
        {"reasons": ["x"]},
    ],
)
def test_runs_that_do_not_compare_are_in_tables_of_their_own(other):
    assert len(tables([result(), result(seed=2, **other)])) == 2


def test_other_settings_are_rows_of_their_own_and_only_runs_are_ranked():
    rows = records(result(4), result(3, settings={"lr": 2}))
    assert {name: bool(row["best"]) for name, row in rows.items()} == {
        "msp (lr=1)": False,
        "msp (lr=2)": True,
        "black": False,
    }


def test_a_missing_score_is_a_dash():
    assert records(result())["black"]["equivariance_error"] is None
    assert "| black | 1.00 | – |" in render(tables([result()]), "markdown")


def test_published_figures_stand_only_where_they_compare():
    row = records(result(tier="paper"))["msp (published)"]
    assert (row["prediction_error"], row["equivariance_error"], row["best"]) == (6.42, 15.91, [])
    assert "msp (published)" not in records(result(tier="quick"))
    assert "msp (published)" not in records(result(tier="paper", standard_data=False))


def test_our_copy_of_the_published_figures_is_exact(shared):
    theirs = shared("reference/published.csv").read_text()
    assert (LEADERBOARD / "published.csv").read_text() == theirs


def test_names_stay_text():
    table = tables([result(method="=a_b&<i>|[x]")])
    assert r"=a\_b\&\textless{}i\textgreater{}\textbar{}{[}x{]} &" in render(table, "latex")
    assert r"| =a\_b&amp;&lt;i&gt;\|\[x\] |" in render(table, "markdown")
    assert next(csv.DictReader(io.StringIO(render(table, "csv"))))["method"] == "'=a_b&<i>|[x]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format_version": 1, "dat', "not valid JSON"),
        ('{"format_version": 2}', "Upgrade seqsym"),
        ('{"format_version": 1}', "'protocol_version' is missing"),
        ("[]", "not written by seqsym"),
    ],
)
def test_a_bad_result_is_named(cli, text, cause):
    Path("result.json").write_text(text)
    assert cause in cli.refuses("table .")


def test_another_result_of_the_same_name_and_seed_is_a_row_of_its_own():
    results = [result(4), result(9)]
    for folder, one in zip("ab", results, strict=True):
        one._folder = Path(folder, "run")
    rows = records(*results)
    assert [rows[f"msp (in {folder})"]["prediction_error"] for folder in "ab"] == [4, 9]


def test_different_models_are_not_averaged_as_seeds():
    rows = records(result(4), result(6, seed=2, parameters=7))
    assert rows["msp (parameters=7)"]["seeds"] == [2]


def test_seeds_share_a_row_however_an_equal_setting_was_written():
    rows = records(result(4, settings={"clip": 0}), result(6, seed=2, settings={"clip": 0.0}))
    assert rows["msp"]["seeds"] == [1, 2]


def test_the_leaderboards_rows_stand_in_order_among_those_on_the_same_data():
    others = [("good", [result(3)]), ("bad", [result(9)]), ("elsewhere", [result(1, identity="b")])]
    found = tables([result(5, tier="quick")], others)
    names = ["good (leaderboard)", "msp", "bad (leaderboard)", "black"]
    assert [row.name for row in found[0].rows] == names
    for form in ("text", "markdown", "latex", "csv", "json"):
        assert "good (leaderboard)" in render(found, form)


def test_a_gap_over_seeds_is_welchs_interval_and_one_seed_says_what_it_leaves_out():
    first, second = [4, 5, 7], [9, 9.5, 12, 13]
    rows = [
        result(e, seed=n, method=m)
        for m, es in (("a", first), ("b", second))
        for n, e in enumerate(es)
    ]
    low, high = stats.ttest_ind(
        2 * np.array(first), 2 * np.array(second), equal_var=False
    ).confidence_interval()
    (said,) = tables(rows)[0].gaps
    assert (
        f"a minus b is -11.08, with a 95% interval of {low:.2f} to {high:.2f} over seeds: more"
        in said
    )

    errors = np.random.default_rng(0).uniform(9, 11, (2, 40)).astype("f")
    rows = [
        result(float(each.mean()) / 2, method=name) for name, each in zip("ab", errors, strict=True)
    ]
    for one, each in zip(rows, errors, strict=True):
        one._folder = Path(one.method)
        one.folder.mkdir()
        np.savez(one.folder / "errors.npz", equivariance_error=each)
    low, high = stats.ttest_rel(*errors.reshape(2, 20, 2).mean(2)).confidence_interval()
    said = compare(tables(rows)[0], ["a", "b"])[0]
    assert f"{low:.2f} to {high:.2f} over 20 test pairs: within the noise" in said
    assert "With one seed of a and of b, it leaves out how much training varies" in said


@pytest.mark.parametrize(("dataset", "ranked"), [("3dshapes", True), ("mnist-bg-4", False)])
def test_published_rows_are_among_the_leaderboards_only_if_their_data_is_ours(dataset, ranked):
    (table,) = tables([result(40, dataset=dataset, tier="paper", method="mine")], [])
    assert table.rows[0].name == ("msp (published)" if ranked else "mine")
    assert [row.name for row in table.rows if "equivariance_error" in row.best] == (
        ["msp (published)"] if ranked else []
    )
