import csv
import io
import json
from pathlib import Path

import pytest

from seqsym.bench.result import Result
from seqsym.files import LEADERBOARD
from seqsym.report.formats import render
from seqsym.report.tables import tables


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
