"""The sample of 3DShapes, and the reader of its file, against real frames."""

import colorsys

import h5py
import numpy as np
import pytest
from helpers import TINY_RUN, only_run, read_json

import seqsym
from seqsym.generators.grid import room, shapes3d
from seqsym.sources.source import content_hash

TINY_SHAPES = (
    "--dataset 3dshapes --steps 2 --set network=small --set counts.test=4 --set counts.val=2 "
    "--set counts.long=2 --set counts.blocks=2 --set counts.probe-train=10"
)


@pytest.fixture
def real(shared):
    with np.load(shared("reference/3dshapes/frames.npz")) as arrays:
        return arrays["images"], arrays["labels"].astype(int)


@pytest.mark.parametrize(
    ("shape", "most"),
    [(room.CUBE, 0.8), *(pytest.param(n, 1.2, marks=pytest.mark.slow) for n in (1, 2, 3))],
)
def test_the_sample_is_close_to_the_real_frames(real, shape, most):
    images, labels = (array[real[1][:, 4] == shape] for array in real)
    drawn = np.array([room.draw(*ranks) for ranks in labels.tolist()])
    assert len(drawn) > 90
    assert np.square(drawn / 255 - images / 255).sum((1, 2, 3)).mean() <= most


@pytest.mark.slow
def test_the_samples_hash_is_that_of_all_its_layers():
    layers = (room.layers(*ranks).astype("<i2") for ranks in np.ndindex(8, 4, 15))
    assert content_hash(*layers) == shapes3d.SAMPLE_SHA256


def test_no_weight_of_the_filter_is_near_a_rounding_tie(monkeypatch):
    monkeypatch.setattr(np, "rint", lambda weights: weights)
    assert np.abs(room.lanczos.__wrapped__() % 1 - 0.5).min() > 1e-4


def test_each_hue_colours_its_own_surface():
    frame = room.draw(3, 6, 9, scale=7, shape=room.CUBE, orientation=7) / 255
    for hue, pixel in {0.3: frame[62, 2], 0.6: frame[22, 4], 0.9: frame[40, 32]}.items():
        assert colorsys.rgb_to_hsv(*pixel)[0] == pytest.approx(hue, abs=0.02)


def test_the_sample_shows_the_frames_that_its_labels_name_and_needs_no_cache(cache):
    batch = seqsym.dataset("3dshapes", "probe-test", source="sample").batch(range(3))
    for frames, labels in zip(batch.frames.numpy(), batch.labels(), strict=True):
        ranks = [labels["start"][name] + labels["velocity"][name] for name in shapes3d.FACTORS]
        assert (frames[1] == room.draw(*ranks)).all()
    assert not cache.exists()


def test_generate_goes_on_with_the_sample_offline_into_a_folder_of_its_own(cli):
    said = cli("generate 3dshapes --count 2 --split train").stderr
    assert "Going on with the embedded sample" in said
    assert read_json("data/3dshapes-sample/manifest.json")["sample"] is True


def test_the_sample_is_the_quick_tiers_source_and_a_near_copy_in_the_paper_tier(cli):
    dry = "bench --method msp --dataset 3dshapes --dry-run --device cpu --seeds 1 --tier"
    assert "  standard  " in cli(dry, "quick").stdout
    assert cli(dry, "paper").stdout.startswith("no source")
    assert "(sample-3dshapes is not the published" in cli(dry, "paper --source sample").stdout
    cli("bench --method msp --dev", TINY_RUN, TINY_SHAPES)
    assert read_json(only_run() / "result.json")["data"]["sources"]["pictures"]["published"]


@pytest.mark.slow
def test_each_real_frame_comes_out_of_a_file_of_the_published_layout_under_its_labels(real):
    """The file has all 480,000 rows, which are black but for the real frames."""
    images, labels = real
    sizes = tuple(shapes3d.FACTORS.values())
    hues = [np.arange(10) / 10] * 3
    values = [*hues, np.linspace(0.75, 1.25, 8), np.arange(4.0), np.linspace(-30, 30, 15)]
    with h5py.File("3dshapes.h5", "w") as file:
        file["labels"] = np.stack(np.meshgrid(*values, indexing="ij"), -1).reshape(-1, 6)
        stored = file.create_dataset("images", (480_000, 64, 64, 3), "u1", chunks=(1, 64, 64, 3))
        for row, image in zip(np.ravel_multi_index(labels.T, sizes), images, strict=True):
            stored[row] = image
    grid = shapes3d.load_shapes("3dshapes.h5", [room.CUBE]).parts["test"]
    cubes = labels[:, 4] == room.CUBE
    rows = grid.cells.row(dict(zip(shapes3d.FACTORS, labels.T, strict=True)))
    assert (grid.pictures(rows[cubes], "cpu").numpy() == images[cubes]).all()
    with h5py.File("3dshapes.h5") as file:
        assert all(
            (file["images"][row] == one).all() for row, one in zip(rows, images, strict=True)
        )
    grid.file(room.CUBE).unlink()  # It has 1.5 GB, and pytest would keep it.
