"""These tests check the leaderboard that the repository holds."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import read_json

import seqsym
from seqsym.baselines.presets import load_preset
from seqsym.baselines.registry import find_method
from seqsym.files import LEADERBOARD
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard.board import HEADLINE, boards
from seqsym.leaderboard.entry import SCHEMA, read_verified, schema_text
from seqsym.leaderboard.pretrained import shipped
from seqsym.leaderboard.rules import check
from seqsym.leaderboard.table import TABLE, markdown_table
from seqsym.report.rows import NETWORK_WORDS

SHIPPED = {(name, run.dataset): run for name, run, _ in shipped()}


@pytest.fixture(scope="module")
def ours():
    return {board.title: board for board in boards(check(LEADERBOARD), LEADERBOARD)}


def test_its_table_is_current(ours):
    stored = (LEADERBOARD / TABLE).read_text(encoding="utf-8")
    assert stored == markdown_table(ours.values()), "run `seqsym leaderboard build`"


def test_its_table_begins_with_the_boards_and_explains_just_the_marks_that_they_have():
    tables, key = (LEADERBOARD / TABLE).read_text(encoding="utf-8").split("### Key")
    assert len(tables.partition("###")[0].split()) < 50
    lines = [line[2:-2].split(" | ") for line in tables.splitlines() if line.startswith("| ")]
    used = set()
    for name, rank, status, *scores, remarks, _, _, _, _, network in lines:
        if name not in ("method", "---"):
            assert rank, name
            assert set(scores) != {"–"}, name
            used |= {rank, status, *remarks.split(", "), *{"–"} & {*scores}}
            used |= NETWORK_WORDS.keys() & network.split(", ")
    marks = {word for word in used if word and not word.isdecimal()}
    assert set(re.findall(r"^- \*\*(.*)\*\*:", key, re.M)) == marks


def test_a_built_in_method_with_the_compact_network_is_named_so_in_both_tiers(ours):
    rows = [row for board in ours.values() for row in board.submitted]
    compact = [row for row in rows if "compact" in row.results[0].network_words]
    assert {row.name for row in compact} == {f"{row.method}-compact" for row in compact} != set()
    assert not any(row.entry.keeps_name for row in rows)


def test_the_quick_compact_rows_have_the_settings_that_a_user_gets_by_default(ours):
    rows = [row for board in ours.values() for row in board.submitted]
    runs = [run for row in rows if row.name == f"{row.method}-compact" for run in row.results]
    quick = [run for run in runs if run.tier == "quick"]
    assert quick
    for run in quick:
        training, options = load_preset(find_method(run.method), "quick")
        fixed = {key: value for key, value in (training | options).items() if value != "auto"}
        assert fixed.items() <= run.settings.items(), f"train {run.method} on {run.dataset} again"


def test_the_readme_has_the_figures_of_the_paper_tier_boards(ours):
    def errors(row):
        if row is None:
            return "–"
        means = (row.values[f"{score}_error"].mean for score in ("prediction", "equivariance"))
        return " / ".join(f"{mean:.2f}" for mean in means) + " †" * bool(row.copy)

    text = (LEADERBOARD.parent / "README.md").read_text("utf-8").split("## Results")[1]
    lines = [x for x in text.split("##")[0].replace("`", "").splitlines() if x.startswith("| ")]
    names, *figure = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert figure
    for dataset, *shown in figure:
        board = {row.name: row for row in ours[f"{dataset}, paper tier"].having(HEADLINE)}
        blur = errors(board.get("blurred-last")).split()[0]
        expected = {"blur": blur}
        for method in ("msp", "neural-m", "msp-rec"):
            name = "msp-order2" if (dataset, method) == ("mnist-accel", "msp") else method
            expected[f"{method}, paper"] = errors(board.get(name))
            expected[f"{method}, ours"] = errors(board.get(f"{name}-compact"))
        assert dict(zip(names[1:], shown, strict=True)) == expected


def test_its_schema_is_current():
    stored = (LEADERBOARD / SCHEMA).read_text(encoding="utf-8")
    assert stored == schema_text(), f"copy {SCHEMA} from the site that `leaderboard build` writes"


def test_other_test_sequences_are_refused(cli):
    entry = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp-compact.json"
    entry.write_text(entry.read_text().replace('"test": "39ef339b', '"test": "00000000'))
    assert "published fingerprint" in cli.refuses("leaderboard check --leaderboard lb")


def test_a_table_of_the_test_frames_is_refused_though_its_entry_has_no_blur(cli):
    path = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp-compact.json"
    entry = read_json(path)
    run = entry["runs"][0]
    run["baselines"].pop("blurred-last", None)
    for score in ("prediction_error", "equivariance_error", "unrelated_error"):
        run["metrics"]["test"][score][0] = 0
    path.write_text(json.dumps(entry))
    assert "under a third of blurred-last" in cli.refuses("leaderboard check --leaderboard lb")
    del run["metrics"]["test"]["unrelated_error"]
    path.write_text(json.dumps(entry))
    assert "must have the unrelated control" in cli.refuses("leaderboard check --leaderboard lb")


@pytest.mark.parametrize(("name", "dataset"), SHIPPED)
def test_shipped_weights_are_listed_and_predict_as_their_row_says(cli, name, dataset):
    """They are tried on the sample, whose digits are not those that the row was scored on."""
    assert re.search(rf"  {name} .* {dataset} ", cli("list").stdout.partition("Pretrained")[2])
    frames = as_floats(seqsym.dataset(dataset, "test", tier="quick").batch(range(256)).frames)
    with torch.no_grad():
        predicted = seqsym.pretrained(name, dataset).predict(frames[:, :2], steps=1)
    error = (predicted - frames[:, 2:3]).square().sum().item() / len(frames)
    stated = SHIPPED[name, dataset].metrics["test"]["prediction_error"][0]
    assert error == pytest.approx(stated, rel=0.25)


def test_shipped_weights_have_been_verified_on_fresh_sequences():
    for name, run, _ in shipped():
        assert read_verified(LEADERBOARD, name).check_of(run).fresh_seed


def test_each_file_of_weights_is_a_rows_and_all_are_under_28_mb():
    files = {path for _, _, path in shipped()}
    assert files == set(LEADERBOARD.glob("weights/*/*"))
    assert sum(path.stat().st_size for path in files) < 28e6


def test_weights_that_are_unknown_or_altered_are_refused(monkeypatch):
    with pytest.raises(seqsym.SeqsymError, match="msp-compact on mnist"):
        seqsym.pretrained("msp-compakt")
    for device in ("gpu", "cuda:99"):
        with pytest.raises(seqsym.SeqsymError, match=f"Cannot use the device '{device}'"):
            seqsym.pretrained("msp-compact", device=device)
    copy = shutil.copytree(LEADERBOARD, Path("lb"))
    monkeypatch.setattr("seqsym.leaderboard.pretrained.LEADERBOARD", copy)
    with next(copy.glob("weights/msp-compact/*")).open("ab") as weights:
        weights.write(b" ")
    with pytest.raises(seqsym.SeqsymError, match="does not have the hash"):
        seqsym.pretrained("msp-compact")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({name for name, _ in SHIPPED} - {"points-compact"}))
def test_shipped_weights_score_again_as_their_row_says(cli, shared, monkeypatch, name):
    """Fresh sequences would nearly double the time, and `points` alone takes minutes.

    Smaller tests cover both.
    """
    monkeypatch.setattr("seqsym.leaderboard.verify._fresh_seed", lambda _: None)
    shutil.copytree(LEADERBOARD, "lb", ignore=shutil.ignore_patterns("verified"))
    on_mnist = any("digits" in run.data.sources for (n, _), run in SHIPPED.items() if n == name)
    source = ["--source", shared("data/mnist")] if on_mnist else []
    cli(f"leaderboard verify {name} --leaderboard lb", *source)
    assert Path(f"lb/verified/{name}.json").exists()


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        ("prediction_error", "baseline black is not ours"),
        ("equivariance_error", "be 'prediction_error'"),
    ],
)
def test_a_result_from_elsewhere_cannot_bring_baselines_of_its_own(cli, score, cause):
    path = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp-compact.json"
    entry = read_json(path)
    for run in entry["runs"]:
        run["origin"], run["data"]["identity"] = "external", "0" * 64
        run["baselines"]["black"]["test"][score] = [999.0] * 8
    path.write_text(json.dumps(entry))
    assert cause in cli.refuses("leaderboard check --leaderboard lb")
