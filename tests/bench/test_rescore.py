"""Scoring a stored run again never changes a score in silence."""

import json
from pathlib import Path

from helpers import only_run, own_method, read_json, tiny_bench

BENCH = f"{tiny_bench(steps=4)} --method"


def test_a_second_scoring_that_disagrees_says_so_and_keeps_the_first(cli):
    cli(
        BENCH,
        own_method(
            "def start(s): s.mix = 0.5 if __import__('os').path.exists('mix.txt') else 1",
            "def predict(s, x, n): return s.mix * s.draw(x, n)",
        ),
    )
    Path("mix.txt").touch()
    before = (only_run() / "result.json").read_bytes()
    assert "disagrees with the first, which is kept: prediction_error is" in cli.refuses(
        "eval", only_run()
    )
    assert (only_run() / "result.json").read_bytes() == before


def test_a_users_score_is_replaced_only_when_its_code_is_edited(cli):
    code = "import seqsym\n@seqsym.score()\ndef s(model, splits): return float(open('n').read())"
    Path("own.py").write_text(code)
    Path("n").write_text("37")
    cli(BENCH, own_method("pass"), "--score own.py:s")
    Path("n").write_text("78")
    assert "s is 78 here, and was 37" in cli.refuses("eval", only_run(), "--score own.py:s")
    Path("own.py").write_text(f"{code} + 1")
    cli("eval", only_run(), "--score own.py:s")
    assert read_json(only_run() / "result.json")["metrics"]["own"] == {"s": 79}


def test_a_users_score_that_now_gives_nothing_loses_its_old_number(cli):
    code = "import seqsym\n@seqsym.score()\ndef s(model, splits): return {}".format
    Path("own.py").write_text(code(37))
    cli(BENCH, own_method("pass"), "--score own.py:s")
    Path("own.py").write_text(code(None))
    cli(BENCH, "my.py:Mine --score own.py:s")
    assert "own" not in read_json(only_run() / "result.json")["metrics"]
    assert "scoring" not in cli(BENCH, "my.py:Mine --score own.py:s").stderr


def test_a_users_score_cannot_write_over_a_built_in_one(cli):
    Path("own.py").write_text(
        "import seqsym\nfrom seqsym.scores.score import Scores\n@seqsym.score()\n"
        "def s(model, splits): return Scores({'test': {'equivariance_error': [0.0]}})"
    )
    assert "which is a built-in score" in cli.refuses(BENCH, own_method("pass"), "--score own.py:s")


def test_an_older_result_gains_the_blur_and_the_probe_of_today(cli):
    cli(BENCH, "registration")
    today, older = (read_json(only_run() / "result.json") for _ in range(2))
    del older["baselines"]["blurred-last"]
    older["format_version"] = 1
    for split in ("probe-test", "val"):
        older["metrics"][split]["transition_probe"] = {"mean": 0.52, "factors": {}, "features": 4}
    (only_run() / "result.json").write_text(json.dumps(older))
    assert "was corrected" in cli("eval", only_run()).stderr
    assert read_json(only_run() / "result.json") == today


def test_models_trained_on_other_digits_are_not_averaged_as_seeds(cli):
    for seed, digits in ((1, 1), (2, 3), (3, 3)):
        cli(BENCH, own_method("pass"), f"--digits {digits} --seeds {seed}")
        cli("eval", next(Path("runs").glob(f"*seed{seed}")), "--set digits=7")
    paths = sorted(Path("runs").glob("*/other-data/*/result.json"))

    def seeds():
        rows = json.loads(cli("table --format json", *(path.parent for path in paths)).stdout)
        return sorted(row["seeds"] for row in rows if row["kind"] == "run")

    assert seeds() == [[1], [2, 3]]
    for path in paths:  # An older release did not record what the model was trained on.
        older = read_json(path)
        del older["trained_on"]
        path.write_text(json.dumps(older | {"format_version": 1}))
    assert seeds() == [[1], [2, 3]]


def test_the_far_error_on_val_can_name_the_best_setting(cli):
    printed = cli(BENCH, "msp --preset small --dev --set select=far_error --set m=8,16").stdout
    runs = map(read_json, Path("runs").glob("*/result.json"))
    far = min(sum(run["metrics"]["val"]["equivariance_error"]) / 8 for run in runs)
    assert f"with far error {far:.4g}." in printed
