"""Runs on a user's clips keep their split, and what users type has limits."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, only_run, read_json, tiny_bench
from PIL import Image

import seqsym


def test_eval_keeps_the_runs_split_and_the_result_counts_what_was_skipped(cli):
    Path("own").mkdir()
    for number in range(20):
        length = 4 if number % 4 == 0 else 8
        first, *rest = (Image.new("RGB", (8, 8), (5 * number, 9 * t, 200)) for t in range(length))
        first.save(f"own/{number}.gif", save_all=True, append_images=rest)
    Path("own/broken.mp4").write_text("no video")
    cli(tiny_bench(), "--dataset clips --source own --set size=8 --dev")
    skipped = read_json(only_run() / "result.json")["data"]["sources"]["clips"]["skipped"]
    assert skipped == {"clip(s) that are damaged or cut short": 1}
    cli("eval", only_run(), "--set stride=2")
    (errors,) = only_run().glob("other-data/*/errors.npz")
    # Every fourth clip is now too short, which renumbers the others.
    scored = np.flatnonzero(np.arange(20) % 4)[np.load(errors)["clip"]]
    tested = seqsym.dataset("clips", "test", source="own", settings={"size": 8}).clips.held["test"]
    assert set(scored) == {number for number in tested if number % 4}
    assert "Leave them as they were" in cli.refuses("eval", only_run(), "--set names=1*.gif")
    Path("own/1.gif").unlink()
    assert "does not give the stored data" in cli.refuses("eval", only_run())


class Brightens:
    def transition(self, context):
        return (context[:, 1] - context[:, 0]).mean((1, 2, 3))[:, None]

    def rollout(self, frame, moves, steps):
        return np.stack([frame + (t + 1) * moves[..., None, None] for t in range(steps)], 1)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_unrelated_control_never_uses_a_pair_that_moves_alike(groups):
    for number in range(16):
        part = "train" if number < 8 else "test"
        group = number // 4 % (2 if part == "train" else groups)
        frames = np.full((5, 8, 8), 40 + number) + 51 * group * np.arange(5)[:, None, None]
        Path("own", part).mkdir(parents=True, exist_ok=True)
        np.savez(f"own/{part}/{number}.npz", frames=frames.clip(0, 255).astype("u1"), group=group)
    result = seqsym.evaluate(
        Brightens(), "clips", source="own", tier="quick", settings=TINY | {"size": 8}
    )
    if groups == 1:
        assert result.skipped["unrelated control"] == "all test sequences move alike"
    else:
        assert result.metrics["test"]["unrelated_error"][0] == pytest.approx(64 * 0.2**2)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("steps = true", "should be a number, not true"),
        ("lr = true", "should be a number, not true"),
        ("counts.probe-test = true", "should be a number, not true"),
        (
            "\n".join(f"{key} = {list(range(1, 201))}" for key in ("lr", "warmup", "clip")),
            "8,000,000 runs",
        ),
    ],
    ids=range(4),
)
def test_a_config_is_refused(cli, table, cause):
    Path("c.toml").write_text(f"method = 'msp'\ndry-run = true\n[set]\n{table}")
    assert cause in cli.refuses("bench --config c.toml")


def test_a_config_that_never_ends_is_refused(cli):
    def write():
        with suppress(BrokenPipeError), Path("c.toml").open("wb", 0) as pipe:
            while True:
                pipe.write(b"#" * 65_536)

    os.mkfifo("c.toml")
    threading.Thread(target=write, daemon=True).start()
    assert "over 1 MiB" in cli.refuses("bench --config c.toml")
