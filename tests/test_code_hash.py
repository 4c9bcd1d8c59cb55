"""An edit to a built-in method's code makes a new run, and an edit to its comments does not."""

import shutil
from importlib import import_module
from pathlib import Path

from helpers import only_run, tiny_bench

import seqsym
from seqsym import code_hash
from seqsym.baselines.msp import MSP
from seqsym.baselines.registry import MethodSpec, find_method
from seqsym.code_hash import built_in_hash

BENCH = f"{tiny_bench(steps=4)} --method"


def test_an_edit_to_a_built_in_method_is_another_run_and_the_old_one_still_loads(cli, monkeypatch):
    cli(BENCH, "msp --dev")
    first = only_run()
    monkeypatch.setattr(MethodSpec, "built_in_sha256", "e" * 64)
    assert "Trained in" in cli(BENCH, "msp --dev").stderr
    assert "already done" in cli(BENCH, "msp --dev").stderr
    assert "msp (code=eeeeeeee)" in cli("table runs").stdout
    assert isinstance(seqsym.load(first), MSP)


def test_a_real_edit_changes_the_hash_of_the_methods_that_have_that_code(monkeypatch, tmp_path):
    package = shutil.copytree(
        Path(seqsym.__file__).parent / "baselines", tmp_path / "seqsym/baselines"
    )
    monkeypatch.setattr(code_hash, "_PACKAGE", package.parent)
    monkeypatch.setattr("seqsym.baselines.registry.built_in_hash", built_in_hash.__wrapped__)
    for path in [*package.glob("[!_]*.py"), package / "networks/__init__.py"]:
        name = path.relative_to(package).parts[0].removesuffix(".py")
        monkeypatch.setattr(import_module(f"seqsym.baselines.{name}"), "__file__", str(path))

    def changed_by(file, old, new):
        names = ("msp", "nft", "simclr")
        before = {name: find_method(name).built_in_sha256 for name in names}
        text = (package / file).read_text(encoding="utf-8")
        assert old in text
        (package / file).write_text(text.replace(old, new), encoding="utf-8")
        return [name for name in names if find_method(name).built_in_sha256 != before[name]]

    assert changed_by("msp.py", "Meta-sequential prediction", "MSP") == []
    assert changed_by("msp.py", "RIDGE = 1e-12", "RIDGE = 1e-12  # A comment.") == []
    assert changed_by("msp.py", "RIDGE = 1e-12", "RIDGE = 1e-9") == ["msp", "nft"]
    assert changed_by("nft.py", "-imaginary", "imaginary") == ["nft"]
    assert changed_by("networks/compact.py", "DEPTH = 2", "DEPTH = 3") == ["msp", "nft", "simclr"]
