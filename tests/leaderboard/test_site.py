"""These tests build the site of our leaderboard once, and use it as a reader would."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers import read_json

from seqsym.bench import cost, plan
from seqsym.bench.config import NO_SETTINGS
from seqsym.files import LEADERBOARD, PRESETS
from seqsym.leaderboard.board import HEADLINE, boards
from seqsym.leaderboard.rules import check
from seqsym.leaderboard.site import MOST_LINES, _plots
from seqsym.report.reproduce import COPY

pytestmark = pytest.mark.slow
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def site(cli, tmp_path_factory):
    """One entry has markup for its authors, and has lost its pictures."""
    folder = tmp_path_factory.mktemp("built")
    path = shutil.copytree(LEADERBOARD, folder / "lb") / "results/msp-compact.json"
    path.write_text(json.dumps(read_json(path) | {"authors": MARKUP}))
    shutil.rmtree(folder / "lb/strips/msp-compact")
    cli("leaderboard build --leaderboard", folder / "lb", "--out", folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def ours(site):
    return boards(check(site.parent / "lb"), site.parent / "lb")


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def section(site, row):
    page = (site / f"entry-{row.name}.html").read_text("utf-8")
    return page.partition(f'<section id="{row.anchor}">')[2].partition("</section>")[0]


def seen(site, script, *frames):
    """Return what the script finds in each (page, width), whose document is `d`."""
    tags = "".join(f"<iframe src={page} width={width}></iframe>" for page, width in frames)
    (site / "frames.htm").write_text(
        f"{tags}<script>onload = () => document.body.textContent = encodeURIComponent("
        "JSON.stringify([...document.querySelectorAll('iframe')].map("
        f"({{contentDocument: d}}) => {script})))</script>"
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
    command = ["chromium", *flags, (site / "frames.htm").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180).stdout
    return json.loads(unquote(re.search("<body>(.*)</body>", dom)[1]))


MISPLACED = """{
    const width = d.documentElement.clientWidth, cells = [...d.querySelectorAll("td")];
    const misplaced = cells.filter(cell => {
        const text = d.createRange();
        text.selectNodeContents(cell);
        const ink = text.getBoundingClientRect(), box = cell.getBoundingClientRect();
        const right = Math.min(width, box.right, cell.closest("div").getBoundingClientRect().right);
        const left = Math.max(0, box.left);
        const fits = ink.width > 0 && ink.left >= left - 1 && ink.right <= right + 1;
        return cell.textContent.trim() && !fits;
    });
    return [cells.length, d.documentElement.scrollWidth > width, misplaced.map(c => c.textContent)];
}"""


@needs_chromium
def test_each_score_lies_inside_its_cell_and_the_viewport(site):
    frames = [(page.name, width) for page in site.glob("*.html") for width in (390, 1280)]
    found = dict(zip(frames, seen(site, MISPLACED, *frames), strict=True))
    assert found["mnist-paper.html", 390][0] > 50
    assert {frame: faults for frame, (_, *faults) in found.items() if any(faults)} == {}


@needs_chromium
def test_headings_sort_with_a_zero_first_and_a_missing_value_last(site, ours):
    script = """{
        const sorted = (table, column) => {
            d.querySelectorAll(`#${table} button`)[column].click();
            return [...d.querySelectorAll(`#${table} tbody th`)].map(th => th.dataset.value);
        };
        return [sorted("errors", 2), sorted("errors", 2), sorted("costs", 2), sorted("costs", 3)];
    }"""
    ((rising, falling, by_parameters, by_time),) = seen(site, script, ("mnist-paper.html", 390))
    rows = next(one for one in ours if one.title == "mnist, paper tier").having(HEADLINE)
    errors = {r.name: e.mean for r in rows if (e := r.values.get("equivariance_error"))}
    without = [row.name for row in rows if row.name not in errors]
    assert rising == sorted(errors, key=errors.get) + without
    assert falling == sorted(errors, key=errors.get, reverse=True) + without
    assert by_parameters[0] == by_time[-1] == "registration"


def test_links_lead_somewhere_and_nothing_is_fetched(site):
    pages = {path.resolve(): path.read_text("utf-8") for path in site.rglob("*.html")}
    for path in site.glob("*.html"):
        assert not re.search('src="(?!data:)', pages[path.resolve()])
        for link in re.findall(r'href="(?!data:|https?:)([^"]*)"', pages[path.resolve()]):
            file, _, anchor = link.partition("#")
            target = (path.parent / file if file else path).resolve()
            assert target.is_file(), link
            assert not anchor or f'id="{anchor}"' in pages[target], link


def test_an_entrys_page_has_its_words_as_text_its_method_and_its_weights(site):
    page = (site / "entry-msp-compact.html").read_text("utf-8")
    assert MARKUP not in page
    assert MARKUP in words(page)
    assert 'href="entry-msp-dinov2.html"' in page
    assert 'href="manual/methods.html#msp"' in page
    assert 'seqsym.pretrained("msp-compact", dataset="mnist")' in words(page)
    assert "pretrained" not in (site / "entry-registration.html").read_text("utf-8")


def test_every_row_is_on_its_board_and_has_a_picture_or_says_why_not(site, ours):
    reasons, methods = set(), (site / "methods.html").read_text("utf-8")
    for board in ours:
        page = (site / f"{board.recipe.name}-{board.tier}.html").read_text("utf-8")
        for row in board.submitted:
            assert f'href="entry-{row.name}.html#{row.anchor}"' in page.partition("Costs")[0]
            assert f'href="entry-{row.name}.html"' in methods
            why = re.findall("no picture, since (.*)[.]<", section(site, row))
            assert len(why) + section(site, row).count("<img") == 1
            reasons.update(why)
    assert reasons >= {
        "the method draws no frames",
        "the licence of smallnorb does not let us publish its frames",
        "it was submitted without one",
    }


def test_on_the_methods_page_a_number_is_grey_if_it_does_not_beat_its_columns_blur(site):
    page, key = (site / "methods.html").read_text("utf-8").split('id="key"')
    for table in page.split("<tbody>")[1:]:
        lines = [line.split("<td")[1:] for line in table.split("</tbody>")[0].split("<tr>")[1:]]
        for column in zip(*lines, strict=True):
            *cells, blurs = (re.findall(r'class="([a-z ]*)">([\d.]+)', cell) for cell in column)
            blur = float(blurs[0][1]) if blurs else float("inf")
            numbers = [number for cell in cells for number in cell]
            assert numbers
            assert all(("grey" in style) == (float(mean) >= blur) for style, mean in numbers)
    for note in re.findall('<span class="note">(.*?)<', page):
        assert f"<dt>{note}</dt>" in key


def test_a_plot_has_few_lines_and_the_leader_and_the_blur_among_them(ours, monkeypatch):
    drawn = []
    monkeypatch.setattr("seqsym.report.charts.horizons", lambda table, _: drawn.append(table.rows))
    board = max(ours, key=lambda board: len(board.submitted))
    list(_plots(board))
    assert [len(rows) for rows in drawn] == [MOST_LINES + 1] * 2
    assert {(rows[0].method, rows[-1].name) for rows in drawn} == {
        (board.leader.method, "blurred-last")
    }


def stand_in_for_dinov2():
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    Dinov2Model(config).save_pretrained(folder := Path("facebook/dinov2-small"))
    levels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(levels))


def test_every_printed_command_plans_the_runs_of_its_row(cli, site, ours, monkeypatch):
    shutil.copytree(PRESETS, "baselines")
    stand_in_for_dinov2()
    planned, found, find_data, dry_run = [], {}, plan.find_data, cost.dry_run
    # To save time, each dataset is rendered once, and no operations are counted.
    monkeypatch.setattr(plan, "find_data", lambda *a: found.setdefault(repr(a), find_data(*a)))
    monkeypatch.setattr(cost, "training_flops", lambda _: 0)
    monkeypatch.setattr(cost, "dry_run", lambda runs: planned.append(runs) or dry_run(runs))

    for row in (row for board in ours for row in board.submitted):
        command = shlex.split(words(re.findall("<pre>(.*?)</pre>", section(site, row), re.S)[-1]))
        first, command = row.results[0], [*command[1:], "--dry-run"]
        if COPY in command:
            # The digits are read before the photos, and a dry run does not download them.
            digits = "" if "--source" in command else "--source sample"
            assert COPY in cli.refuses(*command, digits)
            del command[command.index(COPY) - 1 : command.index(COPY) + 1]
        else:
            assert not row.copy or "sample" in command
        cli(*command)
        assert [run.config.seed for run in planned[-1]] == row.seeds
        run = planned[-1][0]
        settings = run.config.settings(trained=bool(first.steps))
        wanted = {key: value for key, value in first.settings.items() if key not in NO_SETTINGS}
        assert {key: settings[key] for key in wanted} == wanted
        assert (run.config.method, run.config.tier) == (first.method, first.tier)
        if run.data.missing:
            assert run.departures() == []
        else:
            assert run.departures() == first.reasons
            assert run.config.data.identity() == first.data.identity
