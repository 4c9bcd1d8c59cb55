"""The manual's examples run, its commands exist, and its links lead somewhere."""

import re
import runpy
import shlex
from functools import partial
from pathlib import Path

import click
import numpy as np
import pytest
from helpers import TINY_COUNTS
from PIL import Image

import seqsym
from seqsym.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "leaderboard/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(cli, monkeypatch, capsys, code):
    tiny = {f"counts.{split}": count for split, count in TINY_COUNTS.items()}
    monkeypatch.setattr(seqsym, "run", partial(seqsym.run, steps=2, settings=tiny))
    monkeypatch.setattr(seqsym, "evaluate", partial(seqsym.evaluate, settings=tiny))
    if "data/mnist" in code:
        cli("generate mnist --source sample --count 40 --out data/mnist")
    Path("example.py").write_text(code, encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("code", blocks("sh"))
def test_commands_and_their_options_exist(code):
    for line in code.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program.startswith("scripts/"):
            assert (ROOT / program).exists()
        elif program == "seqsym":
            command = main
            while isinstance(command, click.Group):
                command = command.commands[words.pop(0)]
            known = {flag for option in command.params for flag in option.opts}
            assert {word for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_copies_in_the_manual_are_current():
    filled = runpy.run_path(str(ROOT / "scripts/docs.py"))["filled"]
    for page in PAGES:
        assert filled(text := page.read_text("utf-8")) == text, "run `python scripts/docs.py`"


@pytest.mark.slow
def test_the_tour_draws_the_pictures_that_it_shows():
    runpy.run_path(str(ROOT / "scripts/docs.py"))["run_tour"]()
    shown = re.findall(r"]\(tour/(.*\.png)\)", (ROOT / "docs/tour.md").read_text("utf-8"))
    assert sorted(shown) == sorted(path.name for path in Path().glob("*.png")) != []
    # Another version of matplotlib may move a label, so the pictures are compared when small.
    drawn, stored = (
        np.array(Image.open(folder / "predictions.png").convert("RGB").resize((48, 24)), float)
        for folder in (Path(), ROOT / "docs/tour")
    )
    assert np.abs(drawn - stored).mean() < 3, "run `python scripts/docs.py --pictures`"


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(seqsym.__all__) <= set(listed)
