import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY_RUN, only_run, read_json
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import (
    NORB_FACTORS,
    NORB_INSTANCES,
    SHAPES_FACTORS,
    SHAPES_FULL,
    grid_sources,
    norb_rows,
    spelled,
)
from torch.utils.data import DataLoader

from seqsym import SeqsymError
from seqsym.generators.catalog import load_data, load_recipe, published_fingerprint
from seqsym.generators.data import Locations
from seqsym.generators.fingerprint import labels_fingerprint
from seqsym.generators.grid import ShapesData
from seqsym.generators.grid.cells import Cells, Grid, Grids
from seqsym.generators.recipe import SPLITS
from seqsym.sources.source import PARTS, SourceInfo

FACTORS = {"3dshapes": SHAPES_FACTORS, "smallnorb": NORB_FACTORS}
SIZES = dict(zip(SHAPES_FACTORS, SHAPES_FULL, strict=True))

SEEN = [name for name, split in SPLITS.items() if not split.unseen]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return grid_sources(tmp_path_factory.mktemp("grids"))


@pytest.fixture(scope="module", params=FACTORS)
def data(request, source):
    return load_data(load_recipe(request.param), Locations(source))


@pytest.fixture(scope="module")
def full():
    """Return 3DShapes' whole grid with no pictures, which is enough to draw factors from."""

    class Pictureless(Grid):
        def prepare(self, labels):
            pass

        def pictures(self, rows, device):
            raise AssertionError("drawing factors needs no picture")

    values = {name: np.arange(size) for name, size in SIZES.items()}
    cells = Cells(values, np.arange(480_000).reshape(SHAPES_FULL))
    grid = Pictureless(cells, "shape", (64, 64, 3))
    info = SourceInfo(name="3dshapes", sha256="", published=True)
    return ShapesData(load_recipe("3dshapes"), Grids(info, dict.fromkeys(PARTS, grid)))


@pytest.mark.parametrize("split", SEEN)
def test_every_frame_shows_its_label(data, split):
    batch = data.split(split).batch(range(64))
    t = torch.arange(batch.frames.shape[1])
    for name, shown in spelled(batch.frames, FACTORS[data.recipe.name]).items():
        assert batch.velocity[name].dtype == torch.int64
        assert np.array_equal(shown, batch.start[name][:, None] + batch.velocity[name][:, None] * t)
        assert name in data.recipe.moves or not batch.velocity[name].any()
    assert torch.equal(batch.label, batch.start.get("shape", batch.start.get("category")))


@pytest.mark.parametrize("part", PARTS)
def test_toys_keep_their_files_split_and_rows(source, part):
    batch = load_data(load_recipe("smallnorb"), Locations(source)).split(part).batch(range(64))
    starts = torch.stack([batch.start[name] for name in NORB_FACTORS], dim=1)
    assert np.array_equal(norb_rows(part)[batch.object], starts)
    assert set(batch.start["instance"].tolist()) == set(NORB_INSTANCES[part][:2])


@given(st.integers(2, 15), st.integers(0, 2**63 - 1))
def test_speeds_and_starts_take_every_allowed_value_and_no_other(full, length, seed):
    factors = full.split("long", seed, length).draw(np.arange(8000))
    for name in full.recipe.moves:
        top, places = SIZES[name] // length, range(SIZES[name])
        allowed = {(s, v) for s in places for v in range(-top, top + 1)}
        allowed = {(s, v) for s, v in allowed if s + v * (length - 1) in places}
        assert set(zip(factors.start[name], factors.velocity[name], strict=True)) == allowed


def test_speed_is_uniform_and_the_sign_a_fair_coin(full):
    velocity = full.split("train").draw(np.arange(60_000)).velocity["orientation"]
    expected = np.array([1] * 5 + [2] + [1] * 5) / 12
    assert np.bincount(velocity + 5) / 60_000 == pytest.approx(expected, abs=0.005)


def test_a_pair_shares_its_motion_alone(full):
    factors = full.split("test").draw(np.arange(400))
    assert all(np.array_equal(v[::2], v[1::2]) for v in factors.velocity.values())
    assert np.mean(factors.object[::2] == factors.object[1::2]) < 0.1


@pytest.mark.parametrize("split", [*SEEN, "unseen-object"])
def test_3dshapes_has_its_published_labels(full, split):
    published = published_fingerprint("3dshapes", "labels", {"pictures": full.grids.info}, split)
    assert labels_fingerprint(full.split(split)) == published


def test_the_draws_of_smallnorb_stay_as_they_are(cli, source):
    cli("generate smallnorb --split test --count 16 --out d --source", source)
    assert read_json("d/manifest.json")["splits"]["test"]["fingerprint"][:16] == "463c3c3c4e5007ee"


def test_which_shapes_each_split_has(source):
    data = load_data(load_recipe("3dshapes", {"shapes.test": "1-3"}), Locations(source))
    found = {name: set(data.split(name).draw(np.arange(99)).label) for name in SEEN}
    assert (
        set(data.split("unseen-object").draw(np.arange(99)).label) == {0, 1, 2, 3} - found["train"]
    )
    assert found["train"] == found["val"] == {0}
    assert found["test"] == found["long"] == {1, 2, 3}
    assert found["probe-train"] == found["probe-test"] == {0, 1, 2, 3}


def test_a_length_at_which_nothing_moves_is_refused(data):
    longest = {"3dshapes": 8, "smallnorb": 18}[data.recipe.name]
    assert data.split("long", length=longest).batch([0]).frames.shape[1] == longest
    with pytest.raises(SeqsymError, match=f"length of {longest} or less"):
        data.split("long", length=longest + 1)


def test_one_factor_can_move_alone_but_not_off_the_grid(data):
    sequences, name = data.split("train"), data.recipe.moves[-1]
    factors = sequences.draw(np.arange(64)).moving({name: np.full(64, 2)})
    fits = sequences.can_render(factors)
    assert np.array_equal(fits, factors.start[name] + 4 <= sequences.values[name].max())
    shown = spelled(sequences.render(factors.rows(fits)), FACTORS[data.recipe.name])
    assert all((np.diff(values) == 2 * (key == name)).all() for key, values in shown.items())
    with pytest.raises(SeqsymError, match="leave the grid"):
        sequences.render(factors)


@pytest.mark.parametrize("split", ["probe-test", "test", "long"])
def test_related_sequences_obey_the_group_and_stay_on_the_grid(data, full, split):
    for sequences in (data.split(split), full.split(split)):
        related = sequences.related(50)
        assert all(len(f.object) == 50 and sequences.can_render(f).all() for f in related)
        for name, g in related.g.velocity.items():
            assert np.array_equal(related.product.velocity[name], g + related.h.velocity[name])
            assert np.array_equal(related.inverse.velocity[name], -g)
            assert np.array_equal(related.later.velocity[name], g)
            assert np.array_equal(related.stranger.velocity[name], g)
            if name not in sequences.top_speed:
                assert all(
                    np.array_equal(f.start[name], related.g.start[name]) for f in related[:5]
                )
        assert (related.later.object != related.g.object).all()


def test_only_the_chosen_factors_move(data):
    recipe = load_recipe(data.recipe.name, {"moves": data.recipe.moves[-1]})
    velocity = replace(data, recipe=recipe).split("train").batch(range(32)).velocity
    assert [name for name, steps in velocity.items() if steps.any()] == [data.recipe.moves[-1]]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_data_loaders_workers_share_the_cache(data, method):
    sequences = data.split("probe-test", count=12)
    expected = sequences.batch(range(12)).frames
    assert len(pickle.dumps(sequences)) < 500_000
    loader = DataLoader(sequences, batch_size=5, num_workers=1, multiprocessing_context=method)
    assert torch.equal(torch.cat([batch.frames for batch in loader]), expected)


def test_from_the_files_to_shards(cli, source):
    made = cli("generate smallnorb --count 6 --encoding png --out d --source", source)
    assert "not standard" in made.stderr
    assert cli("verify d").stdout.count("match the manifest") == 3


@pytest.mark.slow
def test_one_folder_serves_a_run_on_each(cli, source):
    run = cli(
        f"bench --method msp --dataset 3dshapes,smallnorb --steps 2 {TINY_RUN} --source", source
    )
    assert "custom-3dshapes is not the embedded sample" in run.output
    assert "custom-smallnorb is not the published source" in run.output


def test_a_factor_with_few_velocities_has_fewer_candidates_and_its_own_chance(cli, tmp_path):
    cli(
        f"bench --method msp --dataset smallnorb --steps 1 {TINY_RUN} --source",
        grid_sources(tmp_path / "grids"),
    )
    chance = read_json(only_run() / "result.json")["metrics"]["test"]["retrieval_chance"]
    assert 0.3 < chance["azimuth"] < 0.6 < chance["elevation"] <= 0.75
