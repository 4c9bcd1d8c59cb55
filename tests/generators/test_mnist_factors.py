from math import pi

import numpy as np
import pytest
from scipy import stats

import seqsym
from seqsym.generators.draws import splitmix64

N = 20_000


def drawn(name, split="train", **options):
    """Return the drawn values in the labels' units, under keys such as "start.angle".

    The keys "object" and "label" are there too.
    """
    data = seqsym.dataset(name, split, source="sample", **options)
    factors = data.draw(np.arange(N))
    return {"object": factors.object, "label": factors.label} | {
        f"{kind}.{factor}": steps * data.units[factor]
        for kind in ("start", "velocity", "acceleration")
        for factor, steps in getattr(factors, kind).items()
    }


def assert_uniform(values, low, high):
    assert low - 1e-9 <= values.min() < low + (high - low) / 200
    assert high - (high - low) / 200 < values.max() <= high + 1e-9
    assert stats.kstest(values, "uniform", (low, high - low)).statistic < 2.3 / len(values) ** 0.5


def test_the_hash_is_splitmix64():
    # These are SplitMix64's widely published first outputs for this seed.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert splitmix64(1234567, np.arange(3)).tolist() == expected


@pytest.mark.parametrize(("split", "span"), [("train", 9), ("probe-test", 9), ("long", 20)])
def test_mnist_factors_are_uniform_and_independent(split, span):
    factors = drawn("mnist", split)
    ends = {f"end.{a}": factors[f"start.{a}"] + (span - 1) * factors[f"velocity.{a}"] for a in "xy"}
    ranges = {
        "start.angle": (0, 2 * pi),
        "start.hue": (0, 1),
        "velocity.angle": (-pi / 2, pi / 2),
        "velocity.hue": (-0.25, 0.25),
    } | dict.fromkeys(["start.x", "start.y", *ends], (-10, 10))
    factors |= ends
    for key, bounds in ranges.items():
        assert_uniform(factors[key], *bounds)
    columns = [factors[key] for key in [*ranges, "object"]]
    correlations = np.corrcoef(columns + [np.roll(column, 1) for column in columns])
    assert np.abs(correlations - np.eye(len(correlations))).max() < 0.035
    assert stats.chisquare(np.unique(factors["object"], return_counts=True)[1]).pvalue > 1e-3
    assert not any(factors[key].any() for key in factors if key.startswith("acceleration"))


def test_a_start_never_reaches_a_full_turn():
    data = seqsym.dataset("mnist", source="sample")
    start = data.draw(np.arange(1_000_000)).start
    assert start["angle"].max() == start["hue"].max() == 2**16 - 1


def test_accelerated_factors():
    factors = drawn("mnist-accel")
    for key, bound in {
        "velocity.angle": 0.2 * pi,
        "velocity.hue": 0.1,
        "acceleration.angle": 0.025 * pi,
        "acceleration.hue": 0.0125,
    }.items():
        assert_uniform(factors[key], -bound, bound)
    assert not any(factors[key].any() for key in factors if key[-2:] in (".x", ".y"))


@pytest.mark.parametrize("name", ["mnist", "mnist-accel"])
@pytest.mark.parametrize("split", ["test", "val"])
def test_a_pair_shares_its_motion_and_nothing_else(name, split):
    for key, values in drawn(name, split).items():
        if key.startswith(("velocity", "acceleration")):
            assert np.array_equal(values[::2], values[1::2])
        if values.std() and not key.startswith(("velocity", "acceleration")):
            assert abs(np.corrcoef(values[::2], values[1::2])[0, 1]) < 0.04


def test_a_pairs_translation_comes_from_two_points_of_its_own():
    factors = drawn("mnist", "test")
    way = factors["velocity.x"][::2] * 9
    assert stats.kstest(way, stats.triang(0.5, -20, 40).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(way, factors["start.x"][::2])[0, 1]) < 0.04


def test_classes():
    assert set(drawn("mnist")["label"]) == {4}
    assert set(drawn("mnist", digits="3,7-8")["label"]) == {3, 7, 8}
    assert (
        set(drawn("mnist", "probe-train")["label"])
        == set(drawn("mnist-bg")["label"])
        == set(range(10))
    )


@pytest.mark.parametrize(
    ("dataset", "switch", "stilled"),
    [
        ("mnist", "translation", (".x", ".y")),
        ("mnist", "hue", ("hue",)),
        ("mnist", "angle.velocity", ("velocity.angle",)),
        ("mnist-accel", "angle", ("angle",)),
        ("mnist-accel", "acceleration", ("acceleration.angle", "acceleration.hue")),
    ],
)
def test_switching_one_thing_off_leaves_the_rest_as_it_was(dataset, switch, stilled):
    before = drawn(dataset)
    for key, values in drawn(dataset, settings={switch: "off"}).items():
        assert np.array_equal(values, before[key] * (not key.endswith(stilled))), key


def test_ranges_can_be_set():
    factors = drawn("mnist", settings={"angle.velocity": [0, "0.25pi"], "hue.velocity": [0.1, 0.1]})
    assert_uniform(factors["velocity.angle"], 0, pi / 4)
    assert factors["velocity.hue"] == pytest.approx(0.1, abs=2**-17)
