"""The MLP probe reads a speed of angle from two latents, which no linear map can."""

import numpy as np
import torch
from helpers import only_run, read_json, tiny_bench

from seqsym.scores.probes import Readings, mlp_probe, transition_probe


def readings(count, seed, shuffled=False):
    draws = np.random.default_rng(seed)
    start, speed = draws.uniform(0, 2 * np.pi, count), draws.uniform(-1.5, 1.5, count)
    latents = np.stack(
        [wave(t) for t in (start, start + speed) for wave in (np.cos, np.sin)], axis=1
    )
    speed = draws.permutation(speed) if shuffled else speed
    return Readings(latents.astype(np.float32), False, None, {"angle": speed}, np.zeros(count))


def test_it_reads_what_the_linear_probe_cannot_and_nothing_that_is_not_there():
    train, tests, periods = readings(2000, 0), {"test": readings(500, 1)}, {"angle": 2 * np.pi}
    assert transition_probe(train, tests, periods, torch.device("cpu"))["test"]["mean"] > 0.95
    assert mlp_probe(train, tests, periods)["test"]["mean"] < 0.1
    assert mlp_probe(readings(2000, 0, shuffled=True), tests, periods)["test"]["mean"] > 0.9


def test_a_method_with_no_transition_gets_it_in_its_table(cli):
    assert "MLP probe" in cli(tiny_bench("cpc")).stdout
    probe = read_json(only_run() / "result.json")["metrics"]["probe-test"]["mlp_probe"]
    assert probe["factors"].keys() == {"angle", "hue"}
