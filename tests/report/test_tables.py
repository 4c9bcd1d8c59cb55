import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import result
from scipy import stats

from seqsym.errors import SeqsymError
from seqsym.files import LEADERBOARD
from seqsym.report.formats import render
from seqsym.report.published import published, published_baselines
from seqsym.report.tables import compare, tables
from seqsym.scores.score import OwnScore


def records(*results):
    return {row["method"]: row for row in json.loads(render(tables(results), "json"))}


def test_seeds_are_averaged_with_divisor_n_and_copies_count_once():
    results = [result(4, seed=1), result(6, seed=2), result(6, seed=2)]
    row = records(*results)["msp"]
    assert (row["prediction_error"], row["prediction_error_std"], row["seeds"]) == (5, 1, [1, 2])
    line = next(line for line in render(tables(results)).splitlines() if line.startswith("msp"))
    assert " ".join(line.split()) == "msp 5.00 ± 1.00 10.00 ± 2.00 – – 2 1.50 M 2.0 min 320"


@pytest.mark.parametrize(
    "other",
    [
        {"tier": "paper"},
        {"identity": "b"},
        {"steps": 11, "standard": False},
        {"protocol_version": 2},
        {"reasons": ["x"]},
        {"fingerprints": {"frames": {"test": "other frames"}}},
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
        ('{"format_version": 3}', "Upgrade seqsym"),
        ('{"format_version": 2}', "'protocol_version' is missing"),
        ('{"format_version": 1}', "not laid out as seqsym wrote it"),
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
    others = [("good", [result(3)]), ("msp", [result(9)]), ("elsewhere", [result(1, identity="b")])]
    found = tables([result(5, tier="quick")], others)
    names = ["good", "msp", "msp (leaderboard)", "black"]
    assert [row.name for row in found[0].rows] == names
    for form in ("text", "markdown", "latex", "csv", "json"):
        assert "good" in render(found, form)
    assert re.search(r"^good .* leaderboard$", render(found), re.M)


def test_named_rows_come_in_that_order_and_the_best_and_the_notes_are_theirs_alone():
    ours = [result(5), result(6, settings={"lr": 2}), result(1, method="left", declares=["labels"])]
    others = [("good", [result(3)]), ("better", [result(2)])]
    elsewhere = result(method="left", identity="b")
    (table,) = tables([*ours, elsewhere], others, ["black", "msp", "good"])
    assert [row.name for row in table.rows] == ["black", "msp (lr=1)", "msp (lr=2)", "good"]
    assert [row.name for row in table.rows if row.best] == ["good"]
    assert "msp (lr=1) minus good" in table.gaps[0]
    assert "left" not in render([table])


def test_chosen_columns_make_one_table_whose_titles_are_clear_side_by_side():
    run = result()
    run.metrics["test"] |= {"retrieval": {"hue": 0.75}, "retrieval_chance": {"hue": 0.21}}
    run.metrics["probe-test"] = {"transition_probe": {"mean": 0.5, "factors": {"hue": 0.25}}}
    columns = ["probe_hue", "parameters", "equivariance", "retrieval_hue"]
    assert render(tables([run]), "markdown", columns=columns, notes=False).splitlines()[2:] == [
        "| method | probe, hue ↓ | parameters | equivariance ↓ | retrieval, hue ↑ |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| msp | 0.250 | 1.50 M | 10.00 | 0.750 |",
    ]
    words = render(tables([run]), columns=columns)
    assert ("Retrieval:" in words, "Far:" in words) == (True, False)
    (row, _) = json.loads(render(tables([run]), "json", columns=columns))
    assert (row["probe_hue"], "prediction_error" in row) == (0.25, False)
    with pytest.raises(SeqsymError, match="Unknown column 'hue'"):
        render(tables([run]), columns=["hue"])


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_each_definition_is_printed_once_after_the_last_table(form):
    found = tables([result(declares=["hand-made"], identity=identity) for identity in "ab"])
    written = render(found, form)
    for words in ("Errors are squared", "Equivariance:", "Hand-made:"):
        assert written.count(words) == 1
        assert written.index(words) > written.rindex("black")


def test_latex_has_a_short_caption_and_a_label_that_is_never_repeated():
    written = render(tables([result(), result(identity="b")]), "latex")
    assert written.count("\\caption{mnist, quick tier.}") == 2
    assert "\\label{tab:mnist-quick}" in written
    assert "\\label{tab:mnist-quick:2}" in written
    assert "Far:" not in written  # No row has that error, so the table has no such column.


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


def test_the_far_error_is_the_mean_over_horizons_and_a_published_row_needs_them_all():
    rows = records(result(tier="paper", metrics={"test": {"equivariance_error": [1, 2, 6]}}))
    curve = published("mnist")["msp"]["test", "equivariance_error"]
    assert (rows["msp"]["far_error"], len(curve)) == (3, 8)
    assert rows["msp (published)"]["far_error"] == pytest.approx(np.mean([v.mean for v in curve]))
    assert rows["msp (published)"]["unrelated_error"] is None
    accelerating = records(result(tier="paper", dataset="mnist-accel"))["msp-order2 (published)"]
    assert (accelerating["equivariance_error"], accelerating["far_error"]) == (1.34, None)


def blur(error):
    return {"blurred-last": {"test": {"prediction_error": [error]}}}


@pytest.mark.parametrize(("dataset", "marked"), [("mnist", True), ("mnist-bg-4", False)])
def test_rows_that_do_not_beat_the_blur_are_marked_unless_their_backgrounds_differ(dataset, marked):
    given = {"dataset": dataset, "tier": "paper", "baselines": blur(20)}
    only_predicts = {"test": {"prediction_error": [19]}}
    rows = records(
        result(9.9, method="under", **given),
        result(10, method="level", **given),
        result(method="predicts", metrics=only_predicts, **given),
    )
    assert {name for name, row in rows.items() if row["remarks"] == ["no better than a blur"]} == {
        "level",
        *(["msp-rec (published)", "neural-m (published)"] if marked else []),
    }


def test_an_older_result_on_standard_data_is_shown_with_the_blur_that_it_lacks():
    rows = records(result(30, identity=published_baselines()["mnist quick"]["identity"]))
    assert 35 < rows["blurred-last"]["prediction_error"] < 45
    assert rows["msp"]["remarks"] == ["no better than a blur"]


@pytest.mark.parametrize(
    ("declares", "remark"), [("hand-made", "hand-made"), ("actions", "given the motion")]
)
def test_a_row_that_did_not_learn_its_motion_is_never_the_best(declares, remark):
    results = [result(1, method="aside", declares=[declares]), result(5), result(6, method="b")]
    rows = records(*results)
    assert list(rows) == ["b", "msp", "aside", "black"]
    assert (rows["aside"]["remarks"], rows["aside"]["best"]) == ([remark], [])
    assert "equivariance_error" in rows["msp"]["best"]
    assert "msp minus b" in tables(results)[0].gaps[0]


def test_a_run_that_differs_only_in_its_source_stands_beside_the_published_rows():
    copy = {
        "dataset": "smallnorb",
        "tier": "paper",
        "standard": False,
        "standard_data": False,
        "sources": {"toys": {"name": "custom-smallnorb", "sha256": "1", "published": False}},
        "baselines": blur(50),
    }
    why = "custom-smallnorb is not the published source of toys"
    (table,) = tables([result(40, reasons=[why], other_sources=["custom-smallnorb"], **copy)], [])
    assert [(row.name, row.best, row.remarks) for row in table.rows if "msp " in row.name] == [
        ("msp (published)", set(), [])
    ]
    assert "only as far as that is a near copy" in " ".join(table.notes)
    assert "msp (published)" not in records(result(reasons=[why, "over the budget"], **copy))


def own(seed=1, version="a", method="msp", /, **scores):
    run = result(seed=seed, method=method)
    run.metrics["own"] = scores
    run.own_scores = {name: OwnScore(about="", better="lower", sha256=version) for name in scores}
    return run


@pytest.mark.parametrize("name", ["equivariance_error", "far_error_std", "method"])
def test_a_users_score_never_replaces_a_column(name):
    row = records(own(**{name: 0.5}))["msp"]
    assert (row["equivariance_error"], row["far_error_std"], row[f"own_{name}"]) == (10, None, 0.5)


def test_versions_of_a_users_score_are_neither_averaged_nor_compared():
    results = [own(1, "a", s=1.0), own(2, "b", s=3.0), own(1, "b", "rival", s=9.0)]
    rows = records(*results)
    assert (rows["msp"]["s@a"], rows["msp"]["s@b"], rows["rival"]["s@b"]) == (None, None, 9)
    assert rows["msp"]["seeds"] == [1, 2]
    assert "different versions of s" in render(tables(results))


def test_a_users_score_may_be_a_number_beside_a_dict_or_not_finite():
    rows = records(own(s=1.0), own(1, "a", "rival", s={"k": 2.0}))
    assert [(rows[n]["s"], rows[n]["s_k"]) for n in ("msp", "rival")] == [(1, None), (None, 2)]
    text = render(tables([own(s=None)]))
    assert "The score s is not finite for msp in seed 1." in text
    assert "mnist, quick tier: s\n" in text


def test_a_probe_that_one_seed_has_in_an_older_definition_is_not_averaged():
    probe = {"probe-test": {"transition_probe": {"mean": 0.5}}}
    results = [result(seed=1, superseded=probe), result(seed=2)]
    results[1].metrics |= probe
    assert records(*results)["msp"]["transition_probe"] is None
    assert "msp has a dash for transition_probe" in render(tables(results))


def test_on_clips_a_true_gap_of_zero_is_seldom_called_real():
    """Each of 6 clips favours one row by chance, alike in all of its 50 windows."""
    sources = {"clips": {"name": "custom-clips", "sha256": "1", "published": False}}
    random, clip, said = np.random.default_rng(0), np.arange(300) % 6, []
    for _ in range(60):
        rows = []
        for name in "ab":
            each = 10 + random.normal(size=6)[clip] + 0.1 * random.normal(size=300)
            rows.append(run := result(each.mean() / 2, method=name, sources=sources))
            run._folder = Path(name)
            run.folder.mkdir(exist_ok=True)
            np.savez(run.folder / "errors.npz", equivariance_error=each, clip=clip)
        said += tables(rows)[0].gaps
    assert all("over 6 test clips" in words for words in said)
    assert sum("more than that noise" in words for words in said) <= 7

    for run in rows:  # An older release did not record the clips.
        np.savez(run.folder / "errors.npz", **run.pair_errors())
    assert "An interval needs more seeds" in tables(rows)[0].gaps[0]


@pytest.mark.parametrize(
    ("declares", "remarks"),
    [([], ["not trained"]), (["hand-made"], ["hand-made"]), (["pretraining"], [])],
)
def test_a_model_that_saw_no_sequence_is_ranked_only_if_it_was_pretrained(declares, remarks):
    script = result(1, method="warp", training_sequences=0, declares=declares)
    (table,) = tables([result(), script])
    assert next(row for row in table.runs if row.name == "warp").remarks == remarks
    assert table.ranked == ({"msp"} if remarks else {"msp", "warp"})
