"""These tests take runs to a board. The recipes are shrunk, so a standard run takes a second."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from helpers import TINY_COUNTS, idx_bytes, read_json
from PIL import Image, PngImagePlugin

import seqsym
from seqsym.baselines.untrained import UNTRAINED
from seqsym.files import PRESETS, RECIPES
from seqsym.generators import catalog
from seqsym.generators.preview import as_levels
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard import board, entry, rules, site, strips
from seqsym.report import reproduce

ON = "--leaderboard lb"
STRIP = Path("lb/strips/mine/mnist-spin-quick.png")
BENCH = "bench --tier quick --device cpu --set batch_size=4"


@pytest.fixture(scope="module", autouse=True)
def _tiny_recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    counts = ", ".join(f"{split} = {count}" for split, count in TINY_COUNTS.items())
    for name in ("mnist", "mnist-spin", "mnist-bg", "mnist-bg-4", "3dshapes"):
        text = (RECIPES / f"{name}.toml").read_text().partition("[fingerprints")[0]
        text = text.replace("steps = 4000", "steps = 2")
        (folder / f"{name}.toml").write_text(f"{text}\ncounts = {{ {counts} }}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalog, "RECIPES", folder)
        patch.setattr("seqsym.launch.sweep.draw_films", lambda *_: [])
        patch.setattr("seqsym.api.draw_films", lambda *_: [])
        patch.setattr("seqsym.leaderboard.verify.secrets.randbelow", lambda _: 6)
        catalog.built_in.cache_clear()
        yield
    catalog.built_in.cache_clear()


@pytest.fixture(scope="module")
def runs(cli, tmp_path_factory, _tiny_recipes):
    folder = tmp_path_factory.mktemp("runs")
    cli(BENCH, "--method msp --seeds 1,2 --set m=32 --out", folder / "msp")
    cli(BENCH, "--method neural-m,cpc --out", folder / "others")
    return folder


@pytest.fixture(autouse=True)
def _empty_leaderboard(cache):
    Path("lb").mkdir()


@pytest.fixture
def filled(cli, runs):
    cli("submit", runs / "msp", f"--name mine {ON}")
    return Path("lb/results/mine.json")


def edit(path, key, value):
    values = table = read_json(path)
    *steps, last = (int(step) if step.isdecimal() else step for step in key.split("."))
    for step in steps:
        table = table[step]
    table[last] = value
    path.write_text(json.dumps(values))


def standings(title):
    everything = board.boards(rules.check(Path("lb")), Path("lb"))
    return next(one.standings for one in everything if one.title == title)


def kinds():
    return dict(
        re.findall(r"\| (\S+) \| \d* \| (Reported|Verified) \|", Path("lb/TABLE.md").read_text())
    )


def test_submit_writes_an_entry_that_passes_and_says_what_is_left(cli, runs, filled):
    printed = cli("submit", runs, f"--method neural-m --name rival --paper https://a.example {ON}")
    ours, theirs = (read_json(path)["runs"] for path in (filled, "lb/results/rival.json"))
    errors = [[r["metrics"]["test"]["equivariance_error"][0] for r in e] for e in (ours, theirs)]
    assert f"would rank {1 + (errors[1][0] > sum(errors[0]) / 2)} of 2" in printed.stdout
    assert "git add lb/results/rival.json lb/TABLE.md lb/strips/rival\n" in printed.stdout
    stored = [read_json(path)["metrics"] for path in sorted(runs.glob("msp/*/result.json"))]
    assert [run["metrics"] for run in ours] == stored
    assert cli(f"leaderboard check {ON}").stdout == "ok: 2 entries, 3 runs\n"
    jsonschema.validate(read_json(filled), json.loads(entry.schema_text()))


def test_a_board_says_when_no_method_beats_the_baselines(cli, runs):
    def table():
        return board.markdown_table(board.boards(rules.check(Path("lb")), Path("lb")))

    cli("submit", runs, f"--method cpc --name features {ON}")
    assert "ranks say little" not in table()  # No row predicts yet.
    cli("submit", runs, f"--method neural-m --name weak {ON}")
    assert "predicts better than blurred-last" in table()
    cli("submit", runs, f"--method msp --name strong {ON}")
    for run in (0, 1):
        edit(Path("lb/results/strong.json"), f"runs.{run}.metrics.test.prediction_error.0", 1.0)
    assert "ranks say little" not in table()


def test_an_entry_changes_only_with_update_and_keeps_its_other_rows(cli, runs, filled):
    before = filled.read_bytes()
    for name in ("mine", "MINE --update"):
        assert "is taken" in cli.refuses("submit", runs / "msp", f"{ON} --name {name}")
    assert "one method" in cli.refuses("submit", runs, f"{ON} --name mine --update --method cpc")
    assert filled.read_bytes() == before
    cli(BENCH, "--method msp --dataset mnist")
    cli(f"submit runs {ON} --name mine --update")
    assert [run["dataset"] for run in read_json(filled)["runs"]] == ["mnist", *["mnist-spin"] * 2]


def test_from_an_installed_package_the_entry_goes_to_the_current_folder(cli, runs, monkeypatch):
    monkeypatch.setattr("seqsym.leaderboard.submit.INSTALLED", True)
    monkeypatch.setattr("seqsym.leaderboard.submit.LEADERBOARD", Path("lb"))
    assert "goes in leaderboard/results/a.json" in cli("submit", runs / "msp", "--name a").stdout
    assert sorted(map(str, Path().rglob("*"))) == [
        "a-strips",
        "a-strips/mnist-spin-quick.png",
        "a.json",
        "lb",
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("msp --name ../up", "plain name"),
        ("msp --name cpc", "taken by a built-in"),
        ("msp --name a --code javascript:alert(1)", "http or https"),
        ("others --name a", "Pick one with --method: cpc, neural-m"),
        ("long --name a", "not standard (68 sequences are over the budget of 64)"),
        ("second --name a", "needs seed 1"),
    ],
)
def test_submit_refuses_with_the_reason(cli, runs, given, cause):
    folder, _, rest = given.partition(" ")
    if extra := {"long": "--steps 17", "second": "--seeds 2"}.get(folder):
        cli(BENCH, f"--method msp {extra} --out {folder}")
    assert cause in cli.refuses("submit", folder if extra else runs / folder, rest, ON)
    assert not any(Path("lb").iterdir())


@pytest.mark.parametrize("folder", ["leaderbaord", "docs"])
def test_a_mistyped_leaderboard_is_refused_and_none_is_made(cli, runs, folder):
    Path("docs").mkdir()
    Path("docs/index.md").touch()
    for command in (["submit --name a", runs / "msp"], ["leaderboard check"]):
        assert "not a leaderboard" in cli.refuses(*command, "--leaderboard", folder)
    assert sorted(map(str, Path().rglob("*"))) == ["docs", "docs/index.md", "lb"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format_version", 3, "format version 3"),
        ("name", "other", "must be named results/other.json"),
        ("verified", True, "unknown key 'verified'"),
        ("runs.0.sed", 1, "did you mean 'runs.0.seed'"),
        ("runs.0.protocol_version", 9, "protocol 9 is unknown"),
        ("runs.0.seed", 2, "twice"),
        ("runs.0.tier", "paper", "exactly seeds 1, 2 and 3"),
        ("runs.0.settings.lr", 1, "differ in their settings"),
        ("runs.0.training_sequences", 10**6, "over the budget"),
        ("runs.0.data.sources.digits.sha256", "0" * 64, "not have the published hash"),
        ("runs.0.data.identity", "0" * 64, "not that of the standard recipe"),
        ("runs.0.metrics.test.equivariance_error.3", float("nan"), "should be a finite number"),
        ("runs.0.metrics.test.equivariance_error.0", -1, "greater than or equal to 0, not -1"),
        ("runs.0.metrics.test.equivariance_error.0", "1", "should be a valid number"),
        ("runs.0.metrics.test.equivariance_error", [1], "8 horizons"),
        ("runs.0.metrics.test.equivariance_error", 1, "should be a valid list"),
        ("runs.0.metrics.test.anything", {"a": [True]}, "should be a valid number"),
        ("runs.0.metrics.probe-test.transition_probe.factors", 1, "should be a valid dictionary"),
        ("runs.0.metrics.laws.orbit", -1, "orbit_law cannot be -1"),
        ("runs.0.built_in_sha256", "0" * 64, "trained by different built-in code"),
        ("runs.0.near_copy", "It is a JPEG.", "it says that it is standard"),
        ("runs.0.commit", "main", "'runs.0.commit' String should match"),
        ("runs.0.metrics.laws", {}, "only one of seeds 1 and 2 has laws.composition"),
        ("runs.0.metrics.long", {}, "long.prediction_error must have 18 horizons"),
        ("runs.0.metrics.probe-test.class_probe.accuracy", 1.5, "class_probe cannot be 1.5"),
        ("runs.0.steps", 1, "its settings make 16 steps"),
        ("runs.0.parameters", 5, "differ in their parameters"),
        ("runs.1.baselines.black.test.prediction_error.0", 999, "its baseline black is not"),
        ("runs.0.baselines.black", {}, "black.test.prediction_error must have 8 horizons"),
        ("runs.0.weights_sha256", "none", "'runs.0.weights_sha256' String should match"),
        ("runs.0.dev", True, "--dev"),
    ],
)
def test_check_takes_no_entry_at_its_word(cli, filled, key, value, cause):
    edit(filled, key, value)
    assert cause in cli.refuses(f"leaderboard check {ON}")


def test_check_refuses_a_pasted_seed_and_a_repeated_key_but_not_a_users_negative_score(cli, filled):
    check, text = f"leaderboard check {ON}", filled.read_text()
    for run in (0, 1):
        edit(filled, f"runs.{run}.metrics.own", {"correlation": -0.3 - run})
    cli(check)
    edit(filled, "runs.1", read_json(filled)["runs"][0] | {"seed": 2})
    assert "seeds 1 and 2 are one run" in cli.refuses(check)
    filled.write_text(text.replace('"seed": 2', '"seed": 3, "seed": 2'))
    assert "'seed' is given twice" in cli.refuses(check)


def test_an_entry_may_be_saved_with_a_bom_and_crlf(cli, filled):
    before = entry.Entry.load(filled)
    filled.write_text(filled.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert rules.check(Path("lb")) == [before]


def test_an_empty_leaderboard_offers_no_entry_to_verify(cli):
    Path("new").mkdir()
    said = cli.refuses("leaderboard verify mine --leaderboard new")
    assert "Unknown entry 'mine'. There is none to choose from." in said


def test_a_row_is_verified_until_it_is_edited_and_never_by_a_pull_request(cli, runs, filled):
    shutil.copytree("lb", "base")
    cli("leaderboard verify mine", next(runs.glob("msp/*seed1")), ON)
    assert kinds() == {"mine": "Reported"}
    assert "seed 1 verified" in standings("mnist-spin, quick tier")[0].row.remarks
    cli("leaderboard verify mine", runs, ON)
    assert kinds() == {"mine": "Verified"}
    assert "only a maintainer" in cli.refuses(f"leaderboard check {ON} --base base")

    claimed = read_json(filled)["runs"][0]["metrics"]["test"]["equivariance_error"][0]
    edit(filled, "runs.0.metrics.test.equivariance_error.0", 0.98 * claimed)
    everything = board.boards(rules.check(Path("lb")), Path("lb"))
    assert [row.kind for one in everything for row in one.standings if row.entry] == ["Reported"]
    failed = cli.invoke("leaderboard verify mine", runs, ON)
    assert failed.exit_code
    assert "FAIL  msp on mnist-spin, seed 1: equivariance_error is" in failed.stdout
    assert "No file there has the hash" in cli.refuses(
        "leaderboard verify mine", runs / "others", ON
    )


def test_a_pull_request_neither_removes_nor_takes_over_an_entry(cli, runs, filled):
    shutil.copytree("lb", "base")
    filled.unlink()
    shutil.rmtree("lb/strips")
    assert "may remove" in cli.refuses(f"leaderboard check {ON} --base base")
    cli("submit", runs, f"--method neural-m --name mine {ON}")
    assert "taken by the method msp" in cli.refuses(f"leaderboard check {ON} --base base")
    assert "not a leaderboard" in cli.refuses("leaderboard check --leaderboard lb/results")


def test_a_submitters_code_runs_only_when_asked_and_only_as_recorded(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("my.py").write_text(f"open('ran', 'w')\n{(PRESETS / 'example.py').read_text()}")
    cli(BENCH, "--method my.py:Phases")
    Path("ran").unlink()
    assert "--run-code" in cli(f"submit runs --name mine {ON}").stderr
    assert not Path("lb/strips").exists()
    assert "only when you say so" in cli.refuses(f"leaderboard verify mine runs {ON}")
    assert not Path("ran").exists()
    Path("other.py").write_text((PRESETS / "example.py").read_text())
    assert "hash" in cli.refuses(f"leaderboard verify mine runs {ON} --method other.py:Phases")
    cli(f"leaderboard verify mine runs {ON} --method my.py:Phases")
    assert kinds() == {"mine": "Verified"}
    drawn = STRIP.read_bytes()
    STRIP.unlink()
    cli(f"submit runs --name mine --update --run-code {ON}")
    assert STRIP.read_bytes() == drawn


def test_a_strip_shows_the_first_test_sequences_and_a_swapped_transition(runs, filled):
    sheet = np.pad(np.asarray(Image.open(STRIP)), [(0, 1), (0, 1), (0, 0)])
    rows = sheet.reshape(5, 33, 10, 33, 3)[:, :32, :, :32].swapaxes(1, 2)
    truth = seqsym.dataset("mnist-spin", "test", tier="quick").batch([0, 2]).frames
    assert (rows[[0, 2]] == truth.numpy()).all()
    model, frames = seqsym.load(next(runs.glob("msp/*seed1"))), as_floats(truth)
    with torch.no_grad():
        moves = model.transition(frames[:, :2])
        rolled = model.rollout(frames[[0, 1, 1], 1], moves[[0, 1, 0]], 8)
    wanted = as_levels(rolled).movedim(2, -1).numpy()
    assert np.abs(rows[[1, 3, 4], 2:].astype(int) - wanted).max() <= 1
    assert (rows[3] != rows[4]).any()


@pytest.mark.parametrize(
    ("dataset", "tier", "count"),
    [("mnist-bg", "quick", 1), ("mnist-bg", "paper", 0), ("mnist-bg-4", "paper", 0)],
)
def test_only_a_source_that_may_be_passed_on_is_pictured(filled, dataset, tier, count):
    for run in (mine := entry.Entry.load(filled)).runs:
        run.dataset, run.tier, run.near_copy = dataset, tier, "It is a copy."
    assert len(strips.pictured(mine)) == count
    assert not strips.MAY_BE_PASSED_ON & {"smallnorb", "shapenet"}


def test_a_strip_goes_with_its_row(cli, runs, filled):
    before = STRIP.read_bytes()
    cli(BENCH, "--method msp --set m=8")
    cli(f"submit runs {ON} --name mine --update")
    assert STRIP.read_bytes() != before
    bare = shutil.copytree(runs / "msp", "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "will have no strip" in cli(f"submit {bare} {ON} --name mine --update").stderr
    assert not STRIP.exists()


def test_check_takes_no_strip_at_its_word(cli, runs, filled):
    check, sound, image = f"leaderboard check {ON}", STRIP.read_bytes(), Image.open(STRIP).copy()
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "<script>")
    for spoil, cause in [
        (lambda: STRIP.write_bytes(sound + bytes(1 << 20)), "at most 1 MiB"),
        (lambda: STRIP.symlink_to(filled.resolve()), "plain file"),
        (STRIP.mkdir, "plain file"),
        (lambda: STRIP.write_bytes(sound[:300]), "whole RGB PNG of 329×164"),
        (lambda: STRIP.write_text("<svg/>"), "whole RGB PNG"),
        (lambda: image.save(STRIP, "JPEG"), "whole RGB PNG"),
        (lambda: image.save(STRIP, pnginfo=text), "no text"),
        (lambda: image.save(STRIP, save_all=True, append_images=[image.rotate(9)]), "animation"),
        (lambda: Image.new("1", (14000, 14000)).save(STRIP), "329×164"),
    ]:
        STRIP.rmdir() if STRIP.is_dir() else STRIP.unlink()
        spoil()
        assert cause in cli.refuses(check)
    STRIP.rename(stray := STRIP.with_name("smallnorb-paper.png"))
    assert "the strip of no row" in cli.refuses(check)
    stray.unlink()

    cli("leaderboard verify mine", next(runs.glob("msp/*seed1")), ON)
    assert STRIP.read_bytes() == sound
    shutil.copytree("lb", "base")
    cli(f"{check} --base base")
    image.rotate(9).save(STRIP)
    assert "strip of a verified run" in cli.refuses(f"{check} --base base")


ADAPTER = """
class Dim:
    def __init__(self, weights):
        self.share = float(open(weights).read())
    def predict(self, context, steps):
        return self.share * context[:, -1:].repeat(steps, axis=1)
"""


def test_a_model_trained_elsewhere_is_submitted_and_verified(cli):
    Path("dim.py").write_text(ADAPTER)
    Path("w.txt").write_text("0.5")
    exec(ADAPTER, found := {})
    seqsym.evaluate(found["Dim"]("w.txt"), tier="quick", training_sequences=0, weights="w.txt")
    assert "has no rank" in cli(f"submit runs --name dim {ON}").stdout
    cli(f"leaderboard verify dim w.txt {ON} --method dim.py:Dim")
    assert kinds() == {"dim": "Verified"}


LOOKUP = """
import seqsym
from seqsym.generators.sequences import as_floats

class Table:
    def __init__(self, weights):
        splits = (seqsym.dataset("mnist-spin", s, tier="quick")[:] for s in ("test", "long"))
        films = [film.numpy() for split in splits for film in as_floats(split.frames)]
        self.known = {film[1].tobytes(): film[2:] for film in films}
    def predict(self, context, steps):
        frames = context[:, -1:].repeat(steps, axis=1)
        for row, last in zip(frames, context[:, -1]):
            future = self.known.get(last.tobytes(), row)[:steps]
            row[: len(future)] = future
        return frames
"""


def test_a_table_of_the_public_frames_fails_on_fresh_sequences(cli, monkeypatch):
    Path("table.py").write_text(LOOKUP)
    Path("w.txt").touch()
    exec(LOOKUP, found := {})
    run = seqsym.evaluate(found["Table"](""), tier="quick", training_sequences=0, weights="w.txt")
    assert run.metrics["test"]["prediction_error"] == [0] * 8
    cli(f"submit runs --name table {ON}")
    command = f"leaderboard verify table w.txt {ON} --method table.py:Table"
    failed = cli.invoke(command)
    assert failed.exit_code
    assert "on fresh sequences, and sampling noise allows only 0 ±" in failed.stdout
    assert kinds() == {"table": "Reported"}

    monkeypatch.setattr("seqsym.leaderboard.verify._fresh_seed", lambda _: None)
    assert "no fresh sequences were scored" in cli(command).stdout
    assert standings("mnist-spin, quick tier")[0].row.remarks == [
        "no fresh sequences",
        "not trained",
    ]


def test_registration_is_submitted_and_verified_and_must_declare_that_it_is_hand_made(cli):
    cli(BENCH, "--method registration")
    assert "beside the ranking: hand-made" in cli(f"submit runs --name registration {ON}").stdout
    assert "on fresh sequences too" in cli(f"leaderboard verify registration runs {ON}").stdout
    edit(Path("lb/results/registration.json"), "runs.0.declares", [])
    assert "must declare hand-made" in cli.refuses(f"leaderboard check {ON}")


def test_probes_alone_are_not_said_to_be_verified_on_fresh_sequences(cli):
    cli(BENCH, "--method simclr")
    cli(f"submit runs --name simclr {ON}")
    cli(f"leaderboard verify simclr runs {ON}")
    assert "no fresh sequences" in standings("mnist-spin, quick tier")[0].row.remarks


def test_a_stored_entry_keeps_a_name_that_a_built_in_method_has_taken_since(cli):
    exec(ADAPTER, found := {})
    Path("w.txt").write_text("0.5")
    seqsym.evaluate(found["Dim"]("w.txt"), name="dim", tier="quick", training_sequences=0)
    cli(f"submit runs --name dim {ON}")
    entry = Path("lb/results/dim.json").rename("lb/results/lie-m.json")
    edit(entry, "name", "lie-m")
    assert "taken by a built-in method" in cli.refuses(f"leaderboard check {ON}")
    edit(entry, "runs.0.method", "registration")
    edit(entry, "format_version", 1)
    cli(f"leaderboard check {ON}")


def test_the_command_of_a_row_finds_its_very_runs(cli, runs, filled):
    words = shlex.split(reproduce.command(entry.Entry.load(filled).runs))
    listed = cli(*words[1:], "--dry-run --out", runs / "msp").stdout
    assert "2 of 2 done" in listed


def test_published_rows_are_ranked_unless_their_backgrounds_differ():
    found = {b.title: b.standings for b in board.boards([], Path())}
    first = found["mnist, paper tier"][0]
    assert (first.name, first.kind, first.rank) == ("msp", "Published", 1)
    assert [s.rank for s in found["mnist-bg, paper tier"]] == [None] * 3
    assert [s.name for s in found["mnist, quick tier"]] == list(UNTRAINED)
    marked = [
        s.name for s in found["mnist, paper tier"] if "no better than a blur" in s.row.remarks
    ]
    assert marked == ["msp-rec", "neural-m"]


@pytest.mark.parametrize(
    ("declares", "remark"), [("hand-made", "hand-made"), ("actions", "given the motion")]
)
def test_a_row_that_did_not_learn_its_motion_has_no_rank(cli, runs, filled, declares, remark):
    for run in (0, 1):
        edit(filled, f"runs.{run}.declares", [declares])
        edit(filled, f"runs.{run}.metrics.test.equivariance_error.0", 1.0 + run)
    assert "would rank 1 of 1" in cli("submit", runs, f"--method neural-m --name b {ON}").stdout
    _, aside, *_ = standings("mnist-spin, quick tier")
    assert (aside.name, aside.rank, aside.row.best) == ("mine", None, set())
    assert aside.row.remarks == [remark]


def test_rows_on_a_near_copy_stand_beside_the_ranking_with_baselines_of_their_own(
    cli, runs, filled
):
    Path("copy").mkdir()
    for part, seed in (("train", 0), ("t10k", 1)):
        digits = np.random.default_rng(seed).integers(0, 256, (20, 28, 28), np.uint8)
        Path(f"copy/{part}-images-idx3-ubyte").write_bytes(idx_bytes(digits))
        Path(f"copy/{part}-labels-idx1-ubyte").write_bytes(idx_bytes(np.uint8([4, 5] * 10)))
    train = "bench --tier paper --preset small --device cpu --steps 1 --set batch_size=4"
    cli(train, "--method msp --dataset mnist --source copy --set m=8 --out near")
    submit, sentence = f"submit near {ON} --name mine --update", Path("It is <b>noise</b>.")
    assert "say so with --near-copy" in cli.refuses(submit)
    assert "should be a sentence" in cli.refuses(submit, "--near-copy", Path(" "))
    assert "leave out" in cli.refuses(
        "submit", runs / "msp", f"{ON} --name b --near-copy", sentence
    )
    assert "mine has no rank, and stands beside" in cli(submit, "--near-copy", sentence).stdout

    stored = read_json(filled)["runs"]
    assert [(run["standard"], run.get("near_copy")) for run in stored] == [
        *[(False, str(sentence))] * 3,
        *[(True, None)] * 2,
    ]
    jsonschema.validate(read_json(filled), json.loads(entry.schema_text()))
    mine, *baselines = [s for s in standings("mnist, paper tier") if "near copy" in s.row.remarks]
    assert (mine.name, mine.rank, mine.row.best) == ("mine", None, set())
    assert {s.name: s.row.values["prediction_error"].mean for s in baselines} == {
        name: scores["test"]["prediction_error"][0]
        for name, scores in stored[0]["baselines"].items()
    }
    assert "(mine): It is &lt;b&gt;noise&lt;/b&gt;." in Path("lb/TABLE.md").read_text()

    edit(filled, "runs.0.reasons", [*stored[0]["reasons"], "it is over the budget"])
    assert "standard in all but its source" in cli.refuses(f"leaderboard check {ON}")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_site_in_a_browser(cli, runs, filled):
    sly = Path("<img src=x onerror=document.title=1>")
    cli("submit", runs, f"--method neural-m --name a-rival {ON} --authors", sly)
    cli("submit", runs, f"--method cpc --name cpc {ON}")
    cli(f"leaderboard build --no-manual {ON}")
    for page in Path("site").glob("*.html"):
        for link in re.findall(r'(?:src|href)="([^"]*)"', page.read_text(encoding="utf-8")):
            file = link.partition("#")[0] or page.name
            assert link.startswith(("data:", site.PAPER)) or (page.parent / file).is_file()

    def seen(page, script):
        """Return what the script finds in the page, in a frame as narrow as a phone."""
        Path("site/frame.html").write_text(
            f"<iframe src={page} width=360 onload='const d = this.contentDocument; "
            f"document.body.textContent = JSON.stringify({script})'></iframe>"
        )
        flags = [
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--dump-dom",
            "--disable-component-update",
            "--disable-sync",
            "--allow-file-access-from-files",
        ]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={Path.cwd() / 'user'}"]
        # Its sandbox cannot start for root, nor for anyone on GitHub's Ubuntu runners.
        if os.geteuid() == 0 or os.environ.get("GITHUB_ACTIONS"):
            flags.append("--no-sandbox")
        address = Path("site/frame.html").resolve().as_uri()
        dom = subprocess.run(
            ["chromium", *flags, address], capture_output=True, text=True, timeout=90
        )
        return json.loads(re.search("<body>(.*)</body>", dom.stdout)[1])

    names = '[...d.querySelectorAll("#errors tbody th")].map(th => th.dataset.value)'
    click = 'd.querySelectorAll("#errors button")[{}].click()'.format
    fits = "d.documentElement.scrollWidth <= 360"
    fits += ' && d.querySelector("table").offsetWidth <= d.querySelector(".scroll").clientWidth'
    ranked, by_name, reverse, narrow = seen(
        "mnist-spin-quick.html",
        f"[{names}, ({click(0)}, {names}), ({click(2)}, {click(2)}, {names}), {fits}]",
    )
    assert ranked[2:] == ["cpc", *UNTRAINED]
    assert by_name == sorted(ranked)
    assert reverse[:2] == ranked[1::-1]
    assert narrow
    text = 'd.querySelector("dd").textContent.length'
    assert seen("entry-a-rival.html", f"[d.images.length, {text}, {fits}]") == [
        1,
        len(sly.name),
        True,
    ]


def test_build_leaves_a_strangers_folder_alone(cli, filled):
    assert "not this site" in cli.refuses(f"leaderboard build --no-manual {ON} --out lb")
