"""These tests check the leaderboard that the repository holds."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import read_json

import seqsym
from seqsym.files import LEADERBOARD
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard.board import TABLE, boards, markdown_table
from seqsym.leaderboard.entry import SCHEMA, read_verified, schema_text
from seqsym.leaderboard.pretrained import shipped
from seqsym.leaderboard.rules import check

SHIPPED = {(name, run.dataset): run for name, run, _ in shipped()}


def test_its_table_is_current():
    current = markdown_table(boards(check(LEADERBOARD), LEADERBOARD))
    stored = (LEADERBOARD / TABLE).read_text(encoding="utf-8")
    assert stored == current, "run `seqsym leaderboard build`"


def test_the_readme_has_the_figures_of_the_paper_tier_boards():
    def rows(path, heading):
        text = path.read_text(encoding="utf-8").split(heading)[1].split("##")[0]
        lines = [line for line in re.sub("[`*]", "", text).splitlines() if line.startswith("| ")]
        names, *cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
        return {row[0]: dict(zip(names, row, strict=True)) for row in cells}

    def errors(row):
        if row is None:
            return "–"
        means = " / ".join(row[score].split()[0] for score in ("prediction", "equivariance"))
        return f"{means} †" if "near copy" in row["remarks"] else means

    figure = rows(LEADERBOARD.parent / "README.md", "## Results")
    assert len(figure) == 6
    for dataset, shown in figure.items():
        board = rows(LEADERBOARD / TABLE, f"### {dataset}, paper tier")
        blur = board.get("blurred-last", {"prediction": "–"})["prediction"]
        expected = {"dataset": dataset, "blur": blur}
        for method in ("msp", "neural-m", "msp-rec"):
            name = "msp-order2" if (dataset, method) == ("mnist-accel", "msp") else method
            expected[f"{method}, paper"] = errors(board.get(name))
            expected[f"{method}, ours"] = errors(board.get(f"{name}-compact"))
        assert shown == expected


def test_its_schema_is_current():
    stored = (LEADERBOARD / SCHEMA).read_text(encoding="utf-8")
    assert stored == schema_text(), f"copy {SCHEMA} from the site that `leaderboard build` writes"


def test_other_test_sequences_are_refused(cli):
    entry = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp.json"
    entry.write_text(entry.read_text().replace('"test": "39ef339b', '"test": "00000000'))
    assert "published fingerprint" in cli.refuses("leaderboard check --leaderboard lb")


def test_a_table_of_the_test_frames_is_refused_though_its_entry_has_no_blur(cli):
    path = shutil.copytree(LEADERBOARD, Path("lb")) / "results/isometry.json"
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


def test_on_a_paper_tier_board_a_methods_own_name_is_kept_for_the_papers_preset(cli):
    results = shutil.copytree(LEADERBOARD, Path("lb")) / "results"
    compact = (results / "msp-compact.json").read_text()
    (results / "msp-compact.json").unlink()
    (results / "msp.json").write_text(compact.replace('"msp-compact"', '"msp"'))
    assert "name this entry msp-compact" in cli.refuses("leaderboard check --leaderboard lb")


@pytest.mark.parametrize(("name", "dataset"), SHIPPED)
def test_shipped_weights_are_listed_and_predict_as_their_row_says(cli, name, dataset):
    """They are tried on the sample, whose digits are not those that the row was scored on."""
    assert f"{name} " in cli("list").stdout.partition("Pretrained")[2]
    frames = as_floats(seqsym.dataset(dataset, "test", source="sample").batch(range(256)).frames)
    with torch.no_grad():
        predicted = seqsym.pretrained(name, dataset).predict(frames[:, :2], steps=1)
    error = (predicted - frames[:, 2:3]).square().sum().item() / len(frames)
    stated = SHIPPED[name, dataset].metrics["test"]["prediction_error"][0]
    assert error == pytest.approx(stated, rel=0.25)


def test_shipped_weights_have_been_verified_on_fresh_sequences():
    for name, run, _ in shipped():
        assert read_verified(LEADERBOARD, name).runs[run.content_hash()].fresh_seed


def test_shipped_weights_are_within_24_mb():
    assert sum(path.stat().st_size for path in LEADERBOARD.glob("weights/*/*")) <= 24e6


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
@pytest.mark.parametrize("name", sorted({name for name, _ in SHIPPED}))
def test_shipped_weights_score_again_as_their_row_says(cli, shared, monkeypatch, name):
    """Fresh sequences would nearly double the time, and smaller tests cover them."""
    monkeypatch.setattr("seqsym.leaderboard.verify._fresh_seed", lambda _: None)
    shutil.copytree(LEADERBOARD, "lb", ignore=shutil.ignore_patterns("verified"))
    cli(f"leaderboard verify {name} --leaderboard lb --source", shared("data/mnist"))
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


@pytest.mark.slow
def test_the_site_compares_methods_and_links_each_row_to_the_manual(cli):
    shutil.copytree(LEADERBOARD, "lb")
    cli("leaderboard build --leaderboard lb")
    pages = {path.resolve(): path.read_text("utf-8") for path in Path("site").rglob("*.html")}
    for path in Path("site").glob("*.html"):
        for link in re.findall(r'href="(?!data:|https?:)([^"]*)"', pages[path.resolve()]):
            file, _, anchor = link.partition("#")
            target = (path.parent / file if file else path).resolve()
            assert target.is_file(), link
            assert not anchor or f'id="{anchor}"' in pages[target], link

    def text(name):
        return " ".join(re.sub("<[^>]*>", " ", pages[Path("site", name).resolve()]).split())

    entry = pages[Path("site/entry-msp-compact.html").resolve()]
    assert 'href="entry-msp.html"' in entry
    assert 'href="manual/methods.html#msp"' in entry
    assert 'seqsym.pretrained("msp-compact", dataset="mnist")' in html.unescape(
        text("entry-msp-compact.html")
    )
    assert "pretrained" not in text("entry-msp.html")
    runs = read_json(LEADERBOARD / "results/nft-compact.json")["runs"]
    errors = [
        r["metrics"]["test"]["equivariance_error"][0] for r in runs if r["dataset"] == "mnist"
    ]
    assert f"nft-compact {sum(errors) / len(errors):.2f}" in text("methods.html")
    assert "not reproductions" in text("mnist-accel-paper.html")
    assert "background path The network learns a mask" in text("mnist-leaves-quick.html")
