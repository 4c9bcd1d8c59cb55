import base64
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_RUN, own_method, read_json, tiny_bench
from PIL import Image

import seqsym
from seqsym.bench.result import Result
from seqsym.cli.options import TOPICS
from seqsym.generators.preview import GAP


@pytest.fixture(scope="module")
def runs(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    cli(f"bench --method msp,neural-transition,cpc --steps 3 {TINY_RUN} --out", folder)
    return folder


def msp(runs):
    return shutil.copytree(next(runs.glob("*_msp_*")), Path("run"))


def test_eval_gives_the_same_result_and_draws_every_figure(cli, runs):
    before = read_json(msp(runs) / "result.json")
    printed = cli("eval run").stdout
    assert read_json("run/result.json") == before
    assert re.search(r"rows +angle +hue +follows", printed)
    names = {Path(path).stem for path in re.findall(r"Figure: (.*)", printed)}
    assert {*names, "strip"} == {path.stem for path in Path("run/figures").glob("*.png")}
    assert names == {
        "predictions",
        "swapped",
        "factors",
        "horizons",
        "distance",
        "blocks",
        "orthogonality",
        "probes",
        "training",
    }


def test_eval_refuses_other_data_and_other_weights(cli, runs, shared):
    msp(runs)
    assert "not the data" in cli.refuses("eval run --source", shared("data/mnist"))
    weights = bytearray(Path("run/weights.safetensors").read_bytes())
    weights[-3] ^= 1
    Path("run/weights.safetensors").write_bytes(weights)
    assert "not the file that result.json records" in cli.refuses("eval run")


def test_the_report_stands_alone_and_names_stay_text(cli, runs):
    shutil.copytree(runs, "runs")
    result = next(Path("runs").glob("*neural*/result.json"))
    result.write_text(result.read_text().replace("neural-transition", "_<script>$a^$"))
    cli("report runs --out page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "_&lt;script&gt;$a^$" in page
    assert "predictions of the same sequences" in page
    assert page.count("Errors are squared") == 1
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith(("data:", "#")) for link in links)
    pictures = [base64.b64decode(link.partition(",")[2]) for link in links if "image/png" in link]
    assert len(pictures) == 11
    assert all(Image.open(io.BytesIO(picture)).width > 500 for picture in pictures)


def test_every_score_is_in_the_tables(cli, runs):
    text, header = cli("table", runs).stdout, cli("table --format csv", runs).stdout.split("\n")[0]
    for word in (
        "unrelated",
        "18 steps",
        "hue",
        "class accuracy",
        "distance",
        "block loss",
        "orbit",
    ):
        assert word in text
    for key in ("long_prediction_error_17", "probe_angle", "class_probe", "spectrum_law"):
        assert key in header.split(",")


def test_the_definitions_are_shorter_than_the_tables(cli, runs):
    *tables, definitions = cli("table", runs).stdout.split("\n\n")
    assert "Equivariance:" in definitions
    assert len(definitions.split()) < min(250, len(" ".join(tables).split()))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_compiles_within_the_page_whatever_the_names(cli, runs):
    shutil.copytree(runs, "runs")
    result = next(Path("runs").glob("*_msp_*/result.json"))
    name = json.dumps("[a]_&<%\\x~^#{\n\\oops\r\\oops")
    result.write_text(result.read_text().replace('"msp"', name))
    tables = cli("table runs --format latex --scores", ",".join(TOPICS)).stdout
    assert tables.count(r"\begin{table}") > 8
    assert "Overfull" not in compiled(tables, "booktabs,graphicx")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_is_by_default_one_table_of_errors_with_a_note_of_three_lines(cli, runs):
    shutil.copytree(runs, "runs")
    failed = Result.read(next(Path("runs").glob("*_msp_*")))
    failed.model_copy(update={"seed": 2, "status": "diverged", "metrics": {}}).write(Path("runs/2"))
    table = cli("table runs --format latex").stdout
    assert table.count(r"\begin{table}") == 1
    assert r"\begin{tabular}{lrrrr}" in table
    (letter,) = re.findall(r"\\textsuperscript{(.)}1 of 2 seeds diverged", table)
    assert re.search(rf"^msp\\textsuperscript{{[a-z,]*{letter}", table, re.M)
    (note,) = re.findall(r"\\parbox{\\linewidth}{(.*)}", table)
    count = r"\par\count255=\prevgraf\typeout{lines: \the\count255}"
    log = compiled(rf"{table}\vbox{{\footnotesize\noindent {note}{count}}}", "booktabs")
    assert "Overfull" not in log
    assert re.search("^lines: [23]$", log, re.M)
    assert not re.search(
        r"parbox|\n% Not standard", cli("table runs --format latex --no-notes").stdout
    )


def compiled(body, packages):
    """Return the log of pdflatex for an article, whose page is narrower than a conference's."""
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    Path("t.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_predictions_are_stacked_under_one_truth(runs):
    run = next(runs.glob("*_msp_*"))
    shipped = seqsym.pretrained("nft-two-step-compact", "mnist-spin")
    figure = seqsym.figures.predictions([run, shipped, seqsym.load(run)], "mnist-spin")
    labels = [text.get_text() for text in figure.texts][1:5]
    assert labels == ["truth", "msp #1", "nft-two-step-compact@mnist-spin-paper", "msp #2"]

    def rows(figure):
        pixels = figure.axes[0].images[0].get_array()
        return [pixels[top : top + 32] for top in range(0, len(pixels), 32 + GAP)]

    truth, ours = rows(seqsym.figures.predictions(run))
    np.testing.assert_equal(
        rows(figure), [truth, ours, rows(seqsym.figures.predictions(shipped))[1], ours]
    )
    with pytest.raises(seqsym.SeqsymError, match="A run is shown its own data"):
        seqsym.figures.predictions([run, shipped], "mnist")


def test_the_interval_on_clips_counts_clips_and_not_their_windows(cli):
    np.save("clips.npy", np.random.default_rng(0).integers(0, 256, (30, 40, 8, 8), np.uint8))
    clips = "--dataset clips --source clips.npy --set axes=NTHW --set size=8 --set counts.test=12"
    printed = cli(tiny_bench(own_method("pass")), clips, "--set lr=0.1,0.01").stdout
    errors = np.load(next(Path("runs").glob("*/errors.npz")))
    assert len(errors["prediction_error"]) == 12
    assert "over 3 test clips" in printed
