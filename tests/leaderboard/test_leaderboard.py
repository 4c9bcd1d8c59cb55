"""These tests take runs to a board. The recipes are shrunk, so a standard run takes a second."""

import json
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from helpers import TINY_COUNTS, idx_bytes, only_run, read_json
from PIL import Image, PngImagePlugin

import seqsym
from seqsym.bench.result import find_results
from seqsym.files import PRESETS, RECIPES
from seqsym.generators import catalog
from seqsym.generators.preview import as_levels
from seqsym.generators.sequences import as_floats
from seqsym.leaderboard import board, entry, pictures, rules, submit, table
from seqsym.report import reproduce
from seqsym.report.published import published_baselines
from seqsym.report.rows import blur_error
from seqsym.scores.score import Scores

ON = "--leaderboard lb"
PICTURE = Path("lb/strips/mine/mnist-spin-quick.png")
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


def rows(title="mnist-spin, quick tier"):
    everything = board.boards(rules.check(Path("lb")), Path("lb"))
    return next(one.rows for one in everything if one.title == title)


def statuses():
    text = Path("lb/TABLE.md").read_text()
    return dict(re.findall(r"\| (\S+) \| [^|]+ \| (Reported|Verified) \|", text))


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


def test_a_board_says_when_no_method_beats_the_blur(cli, runs):
    def text():
        return table.markdown_table(board.boards(rules.check(Path("lb")), Path("lb")))

    cli("submit", runs, f"--method cpc --name features {ON}")
    assert "ranks say little" not in text()  # No row predicts yet.
    cli("submit", runs, f"--method neural-m --name weak {ON}")
    assert "predicts better than blurred-last" in text()
    cli("submit", runs, f"--method msp --name strong {ON}")
    for run in (0, 1):
        edit(Path("lb/results/strong.json"), f"runs.{run}.metrics.test.prediction_error.0", 1.0)
    assert "ranks say little" not in text()


def test_a_headline_has_the_blur_alone_and_a_row_with_no_errors_has_its_probes(cli, runs, filled):
    said = cli("submit", runs, f"--method cpc --name features {ON}").stdout
    assert "features is unranked: no equivariance error" in said
    text = Path("lb/TABLE.md").read_text().partition("### mnist-spin, quick tier")[2]
    errors, probes = (re.findall(r"^\| (.*) \|$", part, re.M)[2:] for part in text.split("###")[:2])
    blur = blur_error(published_baselines()["mnist-spin quick"]["baselines"])
    assert [line.split(" | ")[0] for line in errors] == ["mine", "blurred-last"]
    assert errors[1].startswith(f"blurred-last | baseline |  | {blur:.2f} |")
    scores = read_json("lb/results/features.json")["runs"][0]["metrics"]["probe-test"]
    probe = scores["transition_probe"]["mean"]
    assert probes[0].startswith(f"features | no equivariance error | Reported | {probe:.3f} |")


def test_an_entry_changes_only_with_update_and_keeps_its_other_rows(cli, runs, filled):
    before = filled.read_bytes()
    for name in ("mine", "MINE --update"):
        assert "is taken" in cli.refuses("submit", runs / "msp", f"{ON} --name {name}")
    assert "one method" in cli.refuses("submit", runs, f"{ON} --name mine --update --method cpc")
    assert filled.read_bytes() == before
    cli(BENCH, "--method msp --dataset mnist")
    cli(f"submit runs {ON} --name mine --update")
    assert [run["dataset"] for run in read_json(filled)["runs"]] == ["mnist", *["mnist-spin"] * 2]


def test_updates_at_the_same_time_lose_no_row(cli, filled):
    cli(BENCH, "--method msp --dataset mnist,mnist-bg-4")
    both_have_read = threading.Barrier(2)

    def slow_picture(run):
        """A picture is drawn after the entry is read, and before it is written."""
        with suppress(threading.BrokenBarrierError):  # Under a lock, the two never meet here.
            both_have_read.wait(1)
        raise seqsym.SeqsymError("There is none.")

    def update(result):
        new = submit.make_entry([result], {"name": "mine"})
        return list(submit.submit(new, slow_picture, Path("lb"), update=True))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(update, find_results([Path("runs")])))
    datasets = {run["dataset"] for run in read_json(filled)["runs"]}
    assert datasets == {"mnist", "mnist-bg-4", "mnist-spin"}


def test_from_an_installed_package_the_entry_goes_to_the_current_folder(cli, runs, monkeypatch):
    monkeypatch.setattr("seqsym.leaderboard.submit.INSTALLED", True)
    monkeypatch.setattr("seqsym.leaderboard.submit.LEADERBOARD", Path("lb"))
    assert "goes in leaderboard/results/a.json" in cli("submit", runs / "msp", "--name a").stdout
    assert sorted(str(path) for path in Path().rglob("*") if path.parts[0] != "cache") == [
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
        ("msp --name cpc-compact", "taken by a built-in"),
        ("msp --name msp", "so name this entry msp-compact"),
        ("msp --name msp-small", "so name this entry msp-compact"),
        ("other-network --name msp-compact", "so choose a name of your own"),
        ("msp --name a --code javascript:alert(1)", "http or https"),
        ("others --name a", "Pick one with --method: cpc, neural-m"),
        ("long --name a", "not standard (68 sequences are over the budget of 64)"),
        ("second --name a", "needs seed 1"),
    ],
)
def test_submit_refuses_with_the_reason(cli, runs, given, cause):
    folder, _, rest = given.partition(" ")
    flags = {"long": "--steps 17", "second": "--seeds 2", "other-network": "--set network=small"}
    if extra := flags.get(folder):
        cli(BENCH, f"--method msp {extra} --out {folder}")
    assert cause in cli.refuses("submit", folder if extra else runs / folder, rest, ON)
    assert not any(Path("lb").glob("[!.]*"))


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
        ("runs.0.metrics.test.retrieval.invented", 1, "the same factors in retrieval"),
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
    assert statuses() == {"mine": "Reported"}
    assert "seed 1 verified" in rows()[0].remarks
    cli("leaderboard verify mine", runs, ON)
    assert statuses() == {"mine": "Verified"}
    assert "only a maintainer" in cli.refuses(f"leaderboard check {ON} --base base")

    reported = read_json(filled)["runs"][0]["metrics"]["test"]["equivariance_error"][0]
    edit(filled, "runs.0.metrics.test.equivariance_error.0", 0.98 * reported)
    assert rows()[0].status == "Reported"
    failed = cli.invoke("leaderboard verify mine", runs, ON)
    assert failed.exit_code
    assert "FAIL  msp on mnist-spin, seed 1: equivariance_error is" in failed.stdout
    assert "No file there has the hash" in cli.refuses(
        "leaderboard verify mine", runs / "others", ON
    )


def mark(run):
    """Store a mark for one of the entry's runs, with no word of a readout."""
    check = entry.Check(title="", hardware="", versions={}, commit=None)
    entry.Verified(runs={run.content_hash(): check}).write_file(Path("lb/verified/mine.json"))


def test_verify_passes_no_score_that_is_wrong_invented_or_left_out(cli, runs, monkeypatch):
    cli("submit", runs, f"--method neural-m --name mine {ON}")
    path = Path("lb/results/mine.json")
    honest, metrics = path.read_text(), read_json(path)["runs"][0]["metrics"]
    cli("leaderboard verify mine", runs, ON)
    monkeypatch.setattr("seqsym.leaderboard.verify.score", lambda *_: Scores(metrics))
    probe, far = metrics["probe-test"]["transition_probe"], metrics["test"]["equivariance_error"][7]
    for key, value, cause in [
        ("metrics.test.equivariance_error.7", 0.98 * far, "test_equivariance_error_8 is"),
        ("metrics.unseen-speed.prediction_error", [1], "unseen_speed_prediction_error is"),
        ("metrics.probe-test.transition_probe.mean", probe["mean"] - 0.03, "transition_probe is"),
        ("metrics.probe-test.mlp_probe", probe, "is absent here"),
        ("metrics.test.retrieval_chance.hue", 0.01, "chance for hue"),
        ("metrics.unseen-object", {}, "leaves out unseen_object_prediction_error"),
        ("metrics.probe-test", {}, "leaves out probe_angle"),
        ("parameters", 5, "parameters"),
    ]:
        path.write_text(honest)
        edit(path, f"runs.0.{key}", value)
        mark(entry.Entry.load(path).runs[0])
        failed = cli.invoke("leaderboard verify mine", runs, ON)
        assert (cause in failed.stdout, failed.exit_code) == (True, 1), failed.output
        assert statuses() == {"mine": "Reported"}


def test_a_run_with_a_score_of_an_older_definition_is_never_verified(cli, runs):
    cli("submit", runs, f"--method neural-m --name mine {ON}")
    path = Path("lb/results/mine.json")
    edit(path, "runs.0.superseded", {"probe-test": {"transition_probe": {"mean": 0.001}}})
    mark(entry.Entry.load(path).runs[0])
    assert "has been corrected" in cli.invoke("leaderboard verify mine", runs, ON).stdout
    assert statuses() == {"mine": "Reported"}


def test_a_method_with_no_decoder_is_verified_only_with_its_own_readout(cli):
    shutil.copy(PRESETS / "example_jepa.py", "my.py")
    cli(BENCH, "--method my.py:JEPA")
    cli(f"submit runs --name mine {ON}")
    path, verify = Path("lb/results/mine.json"), f"leaderboard verify {ON} --method my.py:JEPA mine"
    mark(entry.Entry.load(path).runs[0])
    assert "hash of its readout" in cli.invoke(verify, only_run() / "weights.safetensors").stdout
    assert statuses() == {"mine": "Reported"}
    cli(verify, "runs")
    assert statuses() == {"mine": "Verified"}
    edit(path, "runs.0.readout_sha256", None)
    assert "records no readout" in cli.invoke(verify, "runs").stdout
    assert statuses() == {"mine": "Reported"}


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
    assert read_json("lb/results/mine.json")["code_files"] == {"Phases": "my.py:Phases"}
    assert "only when you say so" in cli.refuses(f"leaderboard verify mine runs {ON}")
    assert not Path("ran").exists()
    Path("other.py").write_text((PRESETS / "example.py").read_text())
    assert "hash" in cli.refuses(f"leaderboard verify mine runs {ON} --method other.py:Phases")
    cli(f"leaderboard verify mine runs {ON} --method my.py:Phases")
    assert statuses() == {"mine": "Verified"}
    drawn = PICTURE.read_bytes()
    PICTURE.unlink()
    cli(f"submit runs --name mine --update --run-code {ON}")
    assert PICTURE.read_bytes() == drawn


def test_a_picture_shows_the_first_test_sequences_and_a_swapped_transition(runs, filled):
    sheet = np.pad(np.asarray(Image.open(PICTURE)), [(0, 1), (0, 1), (0, 0)])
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
    assert len(pictures.pictured(mine)) == count
    assert not pictures.MAY_BE_PASSED_ON & {"smallnorb", "shapenet"}


def test_a_picture_goes_with_its_row(cli, runs, filled):
    before = PICTURE.read_bytes()
    cli(BENCH, "--method msp --set m=8")
    cli(f"submit runs {ON} --name mine --update")
    assert PICTURE.read_bytes() != before
    bare = shutil.copytree(runs / "msp", "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "will have no picture" in cli(f"submit {bare} {ON} --name mine --update").stderr
    assert not PICTURE.exists()
    without = filled.read_bytes()
    cli("submit", runs / "msp", f"{ON} --name mine --update")
    assert "no picture" not in cli(f"submit {bare} {ON} --name mine --update").stderr
    assert (PICTURE.read_bytes(), filled.read_bytes()) == (before, without)


def test_check_takes_no_picture_at_its_word(cli, runs, filled):
    check, sound, image = (
        f"leaderboard check {ON}",
        PICTURE.read_bytes(),
        Image.open(PICTURE).copy(),
    )
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "<script>")
    for spoil, cause in [
        (lambda: PICTURE.write_bytes(sound + bytes(1 << 20)), "at most 1 MiB"),
        (lambda: PICTURE.symlink_to(filled.resolve()), "plain file"),
        (PICTURE.mkdir, "plain file"),
        (lambda: PICTURE.write_bytes(sound[:300]), "whole RGB PNG of 329×164"),
        (lambda: PICTURE.write_text("<svg/>"), "whole RGB PNG"),
        (lambda: image.save(PICTURE, "JPEG"), "whole RGB PNG"),
        (lambda: image.save(PICTURE, pnginfo=text), "no text"),
        (lambda: image.save(PICTURE, save_all=True, append_images=[image.rotate(9)]), "animation"),
        (lambda: Image.new("1", (14000, 14000)).save(PICTURE), "329×164"),
    ]:
        PICTURE.rmdir() if PICTURE.is_dir() else PICTURE.unlink()
        spoil()
        assert cause in cli.refuses(check)
    PICTURE.rename(stray := PICTURE.with_name("smallnorb-paper.png"))
    assert "the picture of no row" in cli.refuses(check)
    stray.unlink()

    cli("leaderboard verify mine", next(runs.glob("msp/*seed1")), ON)
    assert PICTURE.read_bytes() == sound
    shutil.copytree("lb", "base")
    cli(f"{check} --base base")
    image.rotate(9).save(PICTURE)
    assert "picture of a verified run" in cli.refuses(f"{check} --base base")
    PICTURE.unlink()
    assert "picture of a verified run" in cli.refuses(f"{check} --base base")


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
    assert "is unranked: not trained" in cli(f"submit runs --name dim {ON}").stdout
    cli(f"leaderboard verify dim w.txt {ON} --method dim.py:Dim")
    assert statuses() == {"dim": "Verified"}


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
    assert statuses() == {"table": "Reported"}

    monkeypatch.setattr("seqsym.leaderboard.verify._fresh_seed", lambda _: None)
    assert "no fresh sequences were scored" in cli(command).stdout
    assert (rows()[0].unranked, rows()[0].remarks) == ("not trained", ["no fresh sequences"])


def test_registration_is_submitted_and_verified_and_must_declare_that_it_is_hand_made(cli):
    cli(BENCH, "--method registration")
    assert "is unranked: hand-made" in cli(f"submit runs --name registration {ON}").stdout
    assert "on fresh sequences too" in cli(f"leaderboard verify registration runs {ON}").stdout
    edit(Path("lb/results/registration.json"), "runs.0.declares", [])
    assert "must declare hand-made" in cli.refuses(f"leaderboard check {ON}")


def test_probes_alone_are_not_said_to_be_verified_on_fresh_sequences(cli):
    cli(BENCH, "--method simclr")
    cli(f"submit runs --name simclr-compact {ON}")
    cli(f"leaderboard verify simclr-compact runs {ON}")
    assert "no fresh sequences" in rows()[0].remarks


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


def test_an_entry_that_keeps_its_name_can_be_updated_under_it(cli, runs, filled):
    shutil.rmtree("lb/strips")
    path = filled.rename("lb/results/msp.json")
    edit(path, "name", "msp")
    edit(path, "keeps_name", True)
    cli("submit", runs / "msp", f"{ON} --name msp --update --authors Me")
    assert (read_json(path)["authors"], read_json(path)["keeps_name"]) == ("Me", True)


def test_the_command_of_a_row_finds_its_very_runs(cli, runs, filled):
    words = shlex.split(reproduce.command(entry.Entry.load(filled).runs))
    listed = cli(*words[1:], "--dry-run --out", runs / "msp").stdout
    assert "2 of 2 done" in listed


def test_published_rows_are_ranked_unless_their_backgrounds_differ():
    found = {b.title: b.having(board.HEADLINE) for b in board.boards([], Path())}
    first = found["mnist, paper tier"][0]
    assert (first.name, first.status, first.rank) == ("msp", "Published", 1)
    others = [(row.rank, row.unranked, row.remarks) for row in found["mnist-bg, paper tier"]]
    assert others == [(None, "other backgrounds", [])] * 3
    assert [row.name for row in found["mnist, quick tier"]] == ["blurred-last"]
    marked = [r.name for r in found["mnist, paper tier"] if "no better than a blur" in r.remarks]
    assert marked == ["msp-rec", "neural-m"]


@pytest.mark.parametrize(
    ("declares", "remark"), [("hand-made", "hand-made"), ("actions", "given the motion")]
)
def test_a_row_that_did_not_learn_its_motion_has_no_rank(cli, runs, filled, declares, remark):
    for run in (0, 1):
        edit(filled, f"runs.{run}.declares", [declares])
        edit(filled, f"runs.{run}.metrics.test.equivariance_error.0", 1.0 + run)
    assert "would rank 1 of 1" in cli("submit", runs, f"--method neural-m --name b {ON}").stdout
    _, aside, *_ = rows()
    assert (aside.name, aside.rank, aside.unranked, aside.best) == ("mine", None, remark, set())


def test_rows_on_a_near_copy_are_unranked_and_have_a_blur_of_their_own(cli, runs, filled):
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
    assert "mine is unranked: near copy" in cli(submit, "--near-copy", sentence).stdout

    stored = read_json(filled)["runs"]
    assert [(run["standard"], run.get("near_copy")) for run in stored] == [
        *[(False, str(sentence))] * 3,
        *[(True, None)] * 2,
    ]
    jsonschema.validate(read_json(filled), json.loads(entry.schema_text()))
    mine, blur = [row for row in rows("mnist, paper tier") if row.copy]
    assert (mine.name, mine.rank, mine.best) == ("mine", None, set())
    errors = stored[0]["baselines"]["blurred-last"]["test"]["prediction_error"]
    assert blur.values["equivariance_error"].mean == errors[0]
    assert "--source PATH_OF_THE_COPY" in reproduce.command(mine.results)
    assert "(mine): It is &lt;b&gt;noise&lt;/b&gt;." in Path("lb/TABLE.md").read_text()

    edit(filled, "runs.0.reasons", [*stored[0]["reasons"], "it is over the budget"])
    assert "standard in all but its source" in cli.refuses(f"leaderboard check {ON}")


@pytest.mark.slow
def test_a_paper_tier_row_on_the_sample_of_3dshapes_is_a_near_copy_that_can_be_verified(cli):
    train = "bench --tier paper --preset small --device cpu --steps 1 --set batch_size=4"
    cli(train, "--method msp --dataset 3dshapes --source sample --set m=8")
    assert "msp-small is unranked: near copy" in cli(f"submit runs --name msp-small {ON}").stdout
    cli(f"leaderboard verify msp-small runs {ON}")
    (row,) = (row for row in rows("3dshapes, paper tier") if row.entry)
    assert (row.status, row.picture.exists()) == ("Verified", True)
    assert "ray caster" in Path("lb/TABLE.md").read_text()
    assert (
        "3 of 3 done" in cli(*shlex.split(reproduce.command(row.results))[1:], "--dry-run").stdout
    )


def test_build_leaves_a_strangers_folder_alone(cli, filled):
    assert "not this site" in cli.refuses(f"leaderboard build --no-manual {ON} --out lb")
