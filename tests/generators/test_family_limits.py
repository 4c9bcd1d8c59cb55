from pathlib import Path

from seqsym.files import RECIPES


def test_a_family_with_huge_frames_is_refused_before_it_draws(cli):
    code = (RECIPES / "example.py").read_text(encoding="utf-8")
    Path("huge.py").write_text(code.replace("SIZE = 32", "SIZE = 60_000"), encoding="utf-8")
    assert "limit of 4,096 pixels a side" in cli.refuses("generate huge.py:Dots")
