"""These tests cover what is drawn with no source: solids, and the backgrounds of mnist-leaves."""

import colorsys
import importlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import seqsym
from seqsym.generators.mnist.leaves import dead_leaves
from seqsym.generators.solids import IDS, solids


def ray_cast(cells, hues, rotation):
    """Render a solid in floats, by finding the nearest cube that each of 64 × 64 rays meets."""
    centres = cells - (cells.min(0) + cells.max(0)) / 2
    scale = 31 / np.linalg.norm(np.abs(centres) + 0.5, axis=1).max()
    across, up = np.meshgrid(np.arange(64) - 31.5, 31.5 - np.arange(64))
    origins = np.stack([across, up, 0 * up + 99], axis=-1) / scale @ rotation
    direction = -rotation[2]
    planes = [(centres[:, None, None] + side - origins) / direction for side in (-0.5, 0.5)]
    near, far = np.minimum(*planes), np.maximum(*planes)
    depth = np.where(near.max(-1) <= far.min(-1), near.max(-1), np.inf)
    cube = depth.argmin(0)
    axis = np.take_along_axis(near.argmax(-1), cube[None], 0)[0]
    lit = (-np.sign(direction) * (np.array([-2, 3, 6]) / 7 @ rotation)).clip(0)
    colours = np.array([colorsys.hsv_to_rgb(hue / 2**16, 1, 1) for hue in hues])
    fine = colours[cube] * ((77 + 179 * lit[axis]) / 256 * np.isfinite(depth.min(0)))[..., None]
    return 255 * fine.reshape(32, 2, 32, 2, 3).mean((1, 3))


@pytest.mark.parametrize("split", ["test", "unseen-object", "unseen-speed"])
def test_solids_are_what_a_ray_caster_sees_of_their_labels(split):
    batch, gaps = seqsym.dataset("solids", split).batch(range(6)), []
    shapes = zip(*solids(batch.object.numpy()), strict=True)
    for frames, labels, (count, cells, hues) in zip(
        batch.frames, batch.labels(), shapes, strict=True
    ):
        z, y, x = (Rotation.from_euler(a, labels["velocity"][a]).as_matrix() for a in "zyx")
        start = Rotation.from_quat(np.roll(labels["start"]["quaternion"], -1)).as_matrix()
        for t in (0, 1, 9):
            pose = np.linalg.matrix_power(z @ y @ x, t) @ start
            gaps.append(np.abs(ray_cast(cells[:count], hues[:count], pose) - frames[t].numpy()))
    # The two may differ only where a sample lies on an edge.
    assert np.mean(np.array(gaps) > 1) < 0.002
    assert np.max(gaps) <= 2 * 64


@given(st.integers(0, 3 * IDS - 1))
def test_a_solid_is_a_chain_of_cubes_in_cells_of_their_own(number):
    (count,), (cells,), _ = solids(np.array([number]))
    assert count in ((7, 8) if number >= 2 * IDS else (4, 5, 6))
    assert (np.abs(np.diff(cells, axis=0)).sum(1) == 1).all()
    assert len(set(map(tuple, cells))) == len(cells)


def test_the_splits_of_solids_have_their_own_objects_and_speeds():
    names = ("train", "test", "probe-test", "unseen-object", "unseen-speed")
    train, test, probe, objects, speeds = (seqsym.dataset("solids", name)[:200] for name in names)
    assert train.object.max() < test.object.min()
    assert [set(some.label.tolist()) for some in (probe, objects)] == [{4, 5, 6}, {7, 8}]
    for axis in "xyz":
        assert train.velocity[axis].abs().max() <= np.pi / 4 <= speeds.velocity[axis].abs().min()
        assert (
            -3 * np.pi / 8
            <= speeds.velocity[axis].min()
            < 0
            < speeds.velocity[axis].max()
            <= 3 * np.pi / 8
        )


@pytest.mark.parametrize("name", ["solids", "mnist-accel", "mnist-leaves"])
def test_a_sequence_started_at_a_later_frame_goes_on_as_it_did(name):
    data = seqsym.dataset(name, "test", source="sample")
    factors = data.draw(np.arange(4))
    assert data.render(data.from_frame(factors, 3))[:, :5].equal(data.render(factors)[:, 3:8])


def test_the_mnist_familys_unseen_splits_have_other_digits_and_faster_turns():
    objects, speeds = (
        seqsym.dataset("mnist", f"unseen-{s}", source="sample")[:400] for s in ("object", "speed")
    )
    assert set(objects.label.tolist()) == set(range(10)) - {4}
    for name, top in (("angle", np.pi / 2), ("hue", 0.25)):
        velocity = speeds.velocity[name]
        assert velocity[0::2].equal(velocity[1::2])
        assert top <= velocity.abs().min() < velocity.abs().max() <= 1.5 * top
    with pytest.raises(seqsym.SeqsymError, match="no unseen-object split"):
        seqsym.dataset("mnist-bg", "unseen-object", source="sample")


def test_leaves_are_as_smooth_as_photos_and_each_sequence_has_its_own():
    backgrounds = dead_leaves(np.random.default_rng(0).integers(0, 2**63, 300))
    alike = np.corrcoef(backgrounds[:, :, 1:].ravel(), backgrounds[:, :, :-1].ravel())[0, 1]
    assert 0.88 < alike < 0.93
    leaves, plain = (
        seqsym.dataset(name, "test", source="sample")[:8] for name in ("mnist-leaves", "mnist")
    )
    assert leaves.labels() == plain.labels()
    bare = (plain.frames == 0).all(-1).all(1)
    for frames, where in zip(leaves.frames, bare, strict=True):
        assert (frames[:, where] == frames[:1, where]).all()
    assert len(leaves.frames[:, 0, 0].unique(dim=0)) == 8


def test_the_quick_tier_of_the_photos_points_to_the_leaves(cli):
    assert (
        "mnist-leaves"
        in cli("bench --method msp --dataset mnist-bg-4 --tier quick --dry-run").stderr
    )


def test_a_compiled_loop_notices_a_constant_that_changed_in_another_file(monkeypatch):
    Path("my_loop.py").write_text(
        "import os\nfrom seqsym.generators.fixed_point import compiled\n"
        "SIZE = int(os.environ['SIZE'])\n@compiled\ndef size(): return SIZE"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    for size in (1, 2):
        monkeypatch.setenv("SIZE", str(size))
        assert importlib.reload(importlib.import_module("my_loop")).size() == size
