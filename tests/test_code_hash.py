"""An edit to a built-in method's code makes a new run, and an edit to its comments does not."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from helpers import only_run, tiny_bench

import seqsym
from seqsym import code_hash
from seqsym.baselines import registry
from seqsym.baselines.msp import MSP
from seqsym.baselines.registry import OURS, MethodSpec, find_method

BENCH = f"{tiny_bench(steps=4)} --method"


def test_the_released_hashes_are_those_of_this_code():
    found = code_hash.built_in_hashes(*(cls.__module__ for cls in OURS.values()))
    released = json.loads(code_hash.RELEASED.read_bytes())
    assert found.items() <= released.items(), "Run `python scripts/pin_code.py`."
    assert {find_method(name).built_in_sha256 for name in OURS} == {None}


def test_an_edit_to_a_built_in_method_is_another_run_and_the_old_one_still_loads(cli, monkeypatch):
    cli(BENCH, "msp --dev")
    first = only_run()
    monkeypatch.setattr(MethodSpec, "built_in_sha256", "e" * 64)
    assert "Trained in" in cli(BENCH, "msp --dev").stderr
    assert "already done" in cli(BENCH, "msp --dev").stderr
    assert "msp (code=eeeeeeee)" in cli("table runs").stdout
    assert isinstance(seqsym.load(first), MSP)


def test_a_new_version_of_a_method_is_another_run_and_another_row(cli, monkeypatch):
    cli(BENCH, "msp --dev")
    monkeypatch.setitem(registry.VERSIONS, "msp", 2)
    assert "Trained in" in cli(BENCH, "msp --dev").stderr
    assert "msp (version=2)" in cli("table runs").stdout


@pytest.fixture
def edited_by(monkeypatch, tmp_path):
    """Edit a copy of the built-in code, and list the methods that then count as edited."""
    package = shutil.copytree(
        Path(seqsym.__file__).parent / "baselines", tmp_path / "seqsym/baselines"
    )
    monkeypatch.setattr(code_hash, "_PACKAGE", package.parent)
    monkeypatch.setattr(code_hash, "built_in_hashes", code_hash.built_in_hashes.__wrapped__)
    for path in [*package.glob("[!_]*.py"), package / "networks/__init__.py"]:
        name = path.relative_to(package).parts[0].removesuffix(".py")
        monkeypatch.setattr(import_module(f"seqsym.baselines.{name}"), "__file__", str(path))

    def edit(file, old, new):
        text = (package / file).read_text(encoding="utf-8")
        assert old in text
        (package / file).write_text(text.replace(old, new), encoding="utf-8")
        return [name for name in ("msp", "nft", "simclr") if find_method(name).built_in_sha256]

    return edit


FUTURE = "        return self.advance(latents[:, -1], self.fit(latents), steps)"


@pytest.mark.parametrize(
    ("file", "old", "new", "edited"),
    [
        ("msp.py", "Meta-sequential prediction", "MSP", []),
        ("msp.py", "RIDGE = 1e-12", "RIDGE = 1e-12  # A comment.", []),
        ("msp.py", FUTURE, f'        """A new docstring."""\n{FUTURE}', []),
        ("msp.py", "RIDGE = 1e-12", "RIDGE = 1e-9", ["msp", "nft"]),
        ("nft.py", "-imaginary", "imaginary", ["nft"]),
        ("networks/compact.py", "DEPTH = 2", "DEPTH = 3", ["msp", "nft", "simclr"]),
    ],
)
def test_a_real_edit_marks_the_methods_that_have_that_code(edited_by, file, old, new, edited):
    assert edited_by(file, old, new) == edited


def test_an_installed_package_is_never_taken_for_edited(edited_by, monkeypatch):
    monkeypatch.setattr(code_hash, "INSTALLED", True)
    assert edited_by("msp.py", "RIDGE = 1e-12", "RIDGE = 1e-9") == []
