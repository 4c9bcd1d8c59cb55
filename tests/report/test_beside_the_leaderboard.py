"""Figures and tables take the leaderboard's rows by name, and its shipped models."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import seqsym
from seqsym import SeqsymError, figures
from seqsym.bench.result import Result
from seqsym.files import LEADERBOARD, write_file
from seqsym.leaderboard.entry import Entry
from seqsym.report.page import report_page

NFT = Entry.load(LEADERBOARD / "results/nft-compact.json")
ROWS = {seeds[0].row_name: seeds for seeds in NFT.rows()}


def mine(row="mnist-paper", **changes):
    """Return a user's result on the test data of one of these rows."""
    return Result(**ROWS[row][0].model_dump(exclude={"near_copy"}) | {"method": "Mine"} | changes)


def curves(figure):
    return {line.get_label().strip(): line.get_ydata() for line in figure.axes[-1].lines}


def mean_curve(row):
    return np.mean([run.metrics["test"]["equivariance_error"] for run in ROWS[row]], axis=0)


@pytest.mark.parametrize("row", ["mnist-paper", "mnist-spin-paper"])
def test_a_name_means_the_row_on_the_same_test_data(row):
    found = curves(figures.horizons([mine(row)], "nft-compact"))
    assert list(found)[:2] == ["Mine", "nft-compact"]
    np.testing.assert_allclose(found["nft-compact"], mean_curve(row))


def test_runs_share_a_figure_whatever_their_budgets_or_their_training_data():
    longer = {"standard": False, "reasons": ["over the budget"], "training_sequences": 10**7}
    on_shards = mine(seed=2)
    on_shards.data.identity = "shards"
    figure = figures.horizons(mine(), mine(**longer), on_shards, "nft-compact")
    assert sum(name.startswith("Mine (") for name in curves(figure)) == 3
    assert figure.get_suptitle() == "mnist, paper tier"
    page = report_page([mine(maps={}), mine(**longer)])
    assert page.count('alt="Error by horizon') == 1


def test_the_same_frames_after_a_longer_context_are_other_test_data():
    other = mine(method="Other")
    other.baselines["black"]["test"]["prediction_error"].pop()
    with pytest.raises(SeqsymError, match="these were scored on 2"):
        figures.horizons(mine(), other)


def test_pretrained_models_alone_make_a_figure_until_their_weights_change():
    model = seqsym.pretrained("nft-compact")
    found = curves(figures.horizons(model, seqsym.pretrained("msp-compact"), "neural-m-compact"))
    assert list(found)[:3] == ["nft-compact", "msp-compact", "neural-m-compact"]
    np.testing.assert_allclose(found["nft-compact"], mean_curve("mnist-paper"))
    with torch.no_grad():
        next(model.parameters()).add_(1e-3)
    with pytest.raises(SeqsymError, match="unchanged model"):
        figures.horizons(model)


def test_rows_with_weights_draw_frames_by_name():
    figure = figures.predictions(["msp-compact", "nft-two-step-compact"])
    labels = [text.get_text() for text in figure.texts][:4]
    assert labels == ["mnist", "truth", "msp-compact", "nft-two-step-compact"]
    figure = figures.swapped("nft-two-step-compact", "mnist-spin")
    assert figure.texts[0].get_text() == "nft-two-step-compact on mnist-spin"


@pytest.mark.parametrize(
    ("figure", "given", "cause"),
    [
        ("horizons", ["nft-compact"], "several rows.*nft-compact@mnist-paper"),
        ("horizons", ["nft-compakt"], "Did you mean 'nft-compact'"),
        ("horizons", ["nft-compact@mnist"], "Choose from:.*nft-compact@mnist-paper"),
        ("horizons", [mine(), "msp-order2-compact"], "no row that was scored on the same test"),
        ("horizons", [mine(), "nft-compact@mnist-spin-paper"], "these were scored on 2"),
        ("horizons", [], "at least one"),
        ("predictions", ["neural-m-compact"], "only the scores of .*: msp-compact@mnist-paper"),
        ("predictions", ["nft-compact", "mnist-spin"], "only the scores of .*mnist-spin-paper"),
        ("predictions", ["nft-two-step-compact"], "several rows"),
        (
            "predictions",
            [["nft-compact@mnist-paper", "nft-two-step-compact@mnist-spin-paper"]],
            "Name the `dataset`",
        ),
        ("blocks", [["msp-compact", "nft-compact"]], "one model"),
    ],
)
def test_what_is_not_decided_or_not_at_hand_is_refused(figure, given, cause):
    with pytest.raises(SeqsymError, match=cause):
        getattr(figures, figure)(*given)


def test_a_name_with_rows_of_both_tiers_on_the_same_test_data_must_say_which(monkeypatch):
    seeds = ROWS["mnist-paper"]
    both = [*seeds, seeds[0].model_copy(update={"tier": "quick"})]
    write_file(Path("lb/results/both.json"), Entry(name="both", runs=both).text())
    monkeypatch.setattr("seqsym.leaderboard.lookup.LEADERBOARD", Path("lb"))
    with pytest.raises(SeqsymError, match="Name one of both@mnist-paper, both@mnist-quick"):
        figures.horizons(mine(), "both")
    figure = figures.horizons("both@mnist-paper", "both@mnist-quick")
    assert list(curves(figure))[:2] == ["both@mnist-paper", "both@mnist-quick"]
    assert figure.get_suptitle() == "mnist, both tiers"


def test_a_row_is_a_horizontal_line_in_an_ablation():
    figure = figures.ablation(mine(settings={"a": 4}), mine(settings={"a": 8}), "nft-compact")
    assert curves(figure)["nft-compact"] == pytest.approx([mean_curve("mnist-paper")[0]] * 2)


def test_a_table_takes_named_rows_from_seqsyms_leaderboard_or_from_another(cli):
    for a in (4, 8):
        mine(settings={"a": a, "m": a}).write(Path(f"runs/{a}"))

    def names(*words):
        printed = cli("table runs --format json", *words).stdout
        return [row["method"] for row in json.loads(printed) if row["kind"] != "published"]

    wanted = ["nft-compact", "Mine (a=8, m=8)", "blurred-last"]
    assert names("--rows", Path(",".join(wanted))) == wanted
    assert "Did you mean 'nft-compact'" in cli.refuses("table runs --rows nft-compakt")

    write_file(Path("lb/results/ours.json"), Entry(name="ours", runs=ROWS["mnist-paper"]).text())
    assert {"ours", "nft-compact"} & set(names("--leaderboard lb")) == {"ours"}
    assert "no leaderboard" in cli.refuses("table runs --leaderboard runs")
    bare = cli("table runs --rows nft-compact,Mine --columns far --no-notes").stdout
    assert re.findall(r"^\w+", bare, re.M) == ["mnist", "method", "nft", "Mine", "Mine"]
