"""The leaderboard that the repository holds."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import read_json

import seqsym
from seqsym.files import LEADERBOARD
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard.board import TABLE, boards, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.rules import check

SHIPPED = sorted(folder.name for folder in LEADERBOARD.glob("weights/*"))


def test_its_table_is_current():
    current = markdown_table(boards(check(LEADERBOARD), LEADERBOARD))
    stored = (LEADERBOARD / TABLE).read_text(encoding="utf-8")
    assert stored == current, "run `seqsym leaderboard build`"


def test_the_readme_has_the_figures_of_the_main_board():
    def rows(text, columns):
        lines = [line for line in text.splitlines() if line.startswith("| ")]
        cells = [[cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in lines]
        return [[row[cells[0].index(name)] for name in columns] for row in cells[1:]]

    columns = ["method", "equivariance", "prediction", "parameters", "sequences", "training"]
    readme = (LEADERBOARD.parent / "README.md").read_text(encoding="utf-8")
    table = (LEADERBOARD / TABLE).read_text(encoding="utf-8")
    shown = rows(readme.split("## Results")[1].split("##")[0], columns)
    board = rows(table.split("### mnist, paper tier")[1].split("###")[0], columns)
    assert len(shown) > 3
    assert [row for row in shown if row not in board] == []


def test_its_schema_is_current():
    stored = (LEADERBOARD / SCHEMA).read_text(encoding="utf-8")
    assert stored == schema_text(), f"copy {SCHEMA} from the site that `leaderboard build` writes"


def test_other_test_sequences_are_refused(cli):
    entry = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp.json"
    entry.write_text(entry.read_text().replace('"test": "39ef339b', '"test": "00000000'))
    assert "published fingerprint" in cli.refuses("leaderboard check --leaderboard lb")


def test_on_a_paper_tier_board_a_methods_own_name_is_kept_for_the_papers_preset(cli):
    results = shutil.copytree(LEADERBOARD, Path("lb")) / "results"
    compact = (results / "msp-compact.json").read_text()
    (results / "msp-compact.json").unlink()
    (results / "msp.json").write_text(compact.replace('"msp-compact"', '"msp"'))
    assert "name this entry msp-compact" in cli.refuses("leaderboard check --leaderboard lb")


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_are_listed_and_predict_as_their_row_says(cli, name):
    """On the sample, whose digits are other ones than the row was scored on."""
    assert f"{name} " in cli("list").stdout.partition("Pretrained")[2]
    frames = as_floats(seqsym.dataset("mnist", "test", source="sample").batch(range(256)).frames)
    with torch.no_grad():
        predicted = seqsym.pretrained(name).predict(frames[:, :2], steps=1)
    run = read_json(LEADERBOARD / f"results/{name}.json")["runs"][0]
    error = (predicted - frames[:, 2:3]).square().sum().item() / len(frames)
    assert error == pytest.approx(run["metrics"]["test"]["prediction_error"][0], rel=0.25)


def test_shipped_weights_are_within_16_mb():
    assert sum(path.stat().st_size for path in LEADERBOARD.glob("weights/*/*")) <= 16e6


def test_weights_that_are_unknown_or_altered_are_refused(monkeypatch):
    with pytest.raises(seqsym.SeqsymError, match="msp-compact on mnist"):
        seqsym.pretrained("msp-compakt")
    copy = shutil.copytree(LEADERBOARD, Path("lb"))
    monkeypatch.setattr("seqsym.leaderboard.verify.LEADERBOARD", copy)
    with next(copy.glob("weights/msp-compact/*")).open("ab") as weights:
        weights.write(b" ")
    with pytest.raises(seqsym.SeqsymError, match="does not have the hash"):
        seqsym.pretrained("msp-compact")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_score_again_as_their_row_says(cli, shared, name):
    shutil.copytree(LEADERBOARD, "lb", ignore=shutil.ignore_patterns("verified"))
    cli(f"leaderboard verify {name} --leaderboard lb --source", shared("data/mnist"))
    assert Path(f"lb/verified/{name}.json").exists()


@pytest.mark.parametrize(
    ("score", "cause"),
    [("prediction_error", "baseline black is not ours"), ("equivariance_error", "only prediction")],
)
def test_a_result_from_elsewhere_cannot_bring_baselines_of_its_own(cli, score, cause):
    path = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp-compact.json"
    entry = read_json(path)
    for run in entry["runs"]:
        run["origin"], run["data"]["identity"] = "external", "0" * 64
        run["baselines"]["black"]["test"][score] = [999.0] * 8
    path.write_text(json.dumps(entry))
    assert cause in cli.refuses("leaderboard check --leaderboard lb")
