"""Bad settings and damaged records each get one clear message."""

from pathlib import Path

import pytest
from helpers import only_run, own_method, tiny_bench

import seqsym

BENCH = f"{tiny_bench(steps=4)} --method"


@pytest.mark.parametrize(
    "assignment",
    [
        "context=" + "9" * 400,
        "context=" + "9" * 5000,
        "hue=" + "[" * 3000 + "]" * 3000,
        "a." * 3000 + "a=1",
    ],
    ids=["400 digits", "5,000 digits", "deep list", "deep key"],
)
def test_absurd_settings_get_one_message(cli, assignment):
    cli.refuses("generate mnist --source sample --set", assignment)
    Path("r.toml").write_text(f"extends = 'mnist'\n{assignment}")
    assert "r.toml" in cli.refuses("bench --method msp --dataset r.toml")


def test_a_repeated_setting_is_not_dropped_in_silence(cli):
    said = cli(BENCH, "msp --set lr=1 --set lr=2 --dry-run").stderr
    assert "lr is set twice, to 1 and to 2, and the last is used" in said


def test_a_cut_off_record_and_a_failed_write_name_the_file_and_the_cure(cli, monkeypatch):
    cli(BENCH, own_method("pass"))
    cli("generate mnist --source sample --count 2 --out d")
    for path, command in (
        (only_run() / "result.json", "table runs"),
        (Path("d/manifest.json"), "verify d"),
    ):
        path.write_bytes(path.read_bytes()[:200])
        said = cli.refuses(command)
        assert (str(path) in said, "Delete" in said) == (True, True)
    (only_run() / "result.json").unlink()
    cli("eval", only_run())

    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left on device: r.html" in cli.refuses("report runs --out r.html")


def test_a_huge_number_from_python_gets_a_message():
    with pytest.raises(seqsym.SeqsymError, match="too large"):
        seqsym.dataset("mnist", source="sample", settings={"angle.velocity": 10**400})
