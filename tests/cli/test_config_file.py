"""`bench --config` plans the very runs that the same flags would."""

from pathlib import Path

import pytest

FILE = """
method = ["msp", "nft"]
dataset = "mnist"
tier = "quick"
seeds = [1, 2]
sequences = 640
digits = [3, 4]
dry-run = true
dev = false

[set]
lr = [1e-3, 3e-3]
centring = false
angle.velocity = [-1, 0.5]
"""
FLAGS = (
    "bench --method msp,nft --dataset mnist --tier quick --seeds 1,2 --digits 3,4 --dry-run "
    "--set centring=false --set angle.velocity=[-1,0.5]"
)


@pytest.mark.parametrize(
    ("over", "same"),
    [
        ("", "--sequences 640 --set lr=1e-3,3e-3"),
        ("--seeds 3 --steps 7 --set lr=0.1", "--seeds 3 --steps 7 --set lr=0.1"),
    ],
    ids=["alone", "flags win"],
)
def test_a_file_stands_for_its_flags(cli, over, same):
    Path("c.toml").write_bytes(FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("bench --config c.toml", over).stdout == cli(FLAGS, same).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("metod = 'msp'", "Did you mean 'method'"),
        ("method = 'msp'\ntier = 'slow'", "'slow' is not one of"),
        ("method = 'msp'\nset = 3", "must be a table"),
        ("method = 'msp'\n[set]\nlrr = 1", "Did you mean 'lr'"),
        ("method = ", "c.toml is not valid TOML"),
        ("method = 'msp'\nsteps = true", "`steps` takes a number or a name"),
        ("method = 'msp'\nout = false", "`out` takes a number or a name"),
        ("seeds = [1]", "Missing option '--method'"),
    ],
)
def test_a_mistake_is_named(cli, text, cause):
    Path("c.toml").write_text(text)
    assert cause in cli.refuses("bench --config c.toml")


def test_a_tilde_is_the_home_folder_as_in_a_shell(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("c.toml").write_text("method = 'msp'\ndry-run = true\nout = '~/mine'")
    assert str(tmp_path / "mine") in cli("bench --config c.toml").stdout
