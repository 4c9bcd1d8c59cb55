"""A user's own sequences become windows, with their labels, their actions and their scores."""

import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from clip_files import clip, load, made, write_frames, write_pages, write_video
from helpers import TINY_RUN, only_run, read_json
from PIL import Image

import seqsym
from seqsym.generators.clips import arrays
from seqsym.generators.clips.split import SPLITS

BENCH = f"bench --method msp --dataset clips --steps 2 {TINY_RUN} --set size=8"


def clips(count=20, length=6, side=16):
    """The top half of a frame is its clip's number, and the bottom half its own."""
    frames = np.zeros((count, length, side, side), np.uint8)
    frames[:, :, : side // 2] = 4 * np.arange(count)[:, None, None, None]
    frames[:, :, side // 2 :] = 20 * np.arange(length)[:, None, None]
    return frames


def everything(source, split="train", **settings):
    data = seqsym.dataset("clips", split, source=source, settings={"size": 8} | settings)
    return data.batch(range(len(data)))


def told(batch):
    """Tell which clip and which frame each frame shows."""
    return (batch.frames[:, :, 1, 4, 0] / 4).round(), (batch.frames[:, :, 6, 4, 0] / 20).round()


def test_every_form_of_array_gives_the_same_data(monkeypatch):
    monkeypatch.setattr(arrays, "VALUES_AT_ONCE", 1000)  # This is less than one clip.
    frames = clips()
    np.save("a.npy", frames)
    np.savez_compressed("b.npz", frames=frames[..., None])
    np.savez("c.npz", frames / 255)
    np.save("d.npy", np.asfortranarray(frames[:, :, None].astype(np.int64)))
    with h5py.File("e.h5", "w") as file:
        file["frames"] = frames.astype(np.float32)
    expected = everything("a.npy")
    for name in ("b.npz", "c.npz", "d.npy", "e.h5"):
        assert everything(name).frames.equal(expected.frames), name
    clip, frame = told(expected)
    assert (clip == expected.object[:, None]).all()
    assert (frame == expected.start["frame"][:, None] + torch.arange(3)).all()
    assert len(set(zip(clip[:, 0].tolist(), frame[:, 0].tolist(), strict=True))) == 16 * 4


def test_axes_that_could_be_read_two_ways_must_be_named():
    np.save("a.npy", clips())
    np.save("moving.npy", clips().swapaxes(0, 1))
    with pytest.raises(seqsym.SeqsymError, match="--set axes=NTHW` or `--set axes=TNHW"):
        everything("moving.npy")
    assert everything("moving.npy", axes="TNHW").frames.equal(everything("a.npy").frames)


def test_splits_share_no_group_and_pairs_share_one(capsys):
    group = np.arange(60) % 20
    np.savez("a.npz", frames=clips(60), group=group)
    train, val, test = (everything("a.npz", split).object for split in ("train", "val", "test"))
    assert "split them by group: 48 for train, 6 for val, 6 for test" in capsys.readouterr().err
    assert sum(len(set(group[clip])) for clip in (train, val, test)) == 20
    assert (group[test[0::2]] == group[test[1::2]]).all()
    assert (test[0::2] != test[1::2]).all()


def test_labels_earn_their_scores_and_without_them_a_dash_has_its_reason(cli):
    frames, number = (
        np.random.default_rng(0).integers(0, 256, (60, 4, 8, 8, 3), np.uint8),
        np.arange(60),
    )
    np.save("bare.npy", frames)
    np.savez("full.npz", frames=frames, group=number // 2, label=number % 3, velocity=number // 2)
    printed = cli(BENCH, "--source bare.npy --out bare").stdout
    for score, label in (
        ("equivariance", "group"),
        ("class probe", "label"),
        ("transition probe", "velocity"),
    ):
        assert f"The {score} is a dash, since the data has no `{label}`" in printed
    cli(BENCH, "--source full.npz")
    metrics = read_json(only_run() / "result.json")["metrics"]
    assert len(metrics["test"]["equivariance_error"]) == 2
    assert set(metrics["probe-test"]) == {"transition_probe", "class_probe"}
    Path("lb").mkdir()
    assert "not standard" in cli.refuses("submit runs --name a --leaderboard lb")


def test_shards_of_clips_without_groups_are_not_taken_for_pairs(cli):
    np.save("a.npy", clips(40))
    cli("generate clips --source a.npy --set size=8")
    (folder,) = Path("data").glob("clips-*")
    cli("verify", folder)
    assert seqsym.dataset(folder, "test")[:].labels() == everything("a.npy", "test").labels()
    cli(BENCH, "--data", folder)
    assert "equivariance_error" not in read_json(only_run() / "result.json")["metrics"]["test"]


def test_videos_gifs_and_folders_of_frames_are_read_in_order(capsys, monkeypatch):
    Path("own").mkdir()
    for number, frames in enumerate(clips(9, 12)):
        first, *rest = map(Image.fromarray, frames)
        if number % 3 == 0:
            write_video(f"own/{number}.mkv", np.stack([frames] * 3, -1))
        elif number % 3 == 1:
            first.save(f"own/{number}.GIF", save_all=True, append_images=rest)
        else:
            Path(f"own/{number}").mkdir()
            for place, image in enumerate([first, *rest]):
                image.resize((40, 24), Image.NEAREST).save(f"own/{number}/frame{place}.png")
    Path("own/broken.mp4").write_text("not a video")
    Path("own/notes.txt").touch()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        with pytest.raises(seqsym.SeqsymError, match="`video` extra"):
            everything("own")
    batch = everything("own")
    assert "Skipped 1 clip(s) that are damaged or cut short: broken.mp4" in capsys.readouterr().err
    clip, frame = told(batch)
    assert (clip == batch.object[:, None]).all()
    assert (frame == batch.start["frame"][:, None] + torch.arange(3)).all()
    assert len(clip) == 7 * 10


def test_an_edited_source_is_read_again_and_a_generator_carries_no_frames():
    np.save("a.npy", clips(200))
    data = seqsym.dataset("clips", source="a.npy")
    before = data[0].frames
    assert len(pickle.dumps(data)) < 100_000
    np.save("a.npy", 255 - clips(200))
    assert seqsym.dataset("clips", source="a.npy")[0].frames.equal(255 - before)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"frames": clips(2, 5), "label": [0, 1]}, "three or more"),
        ({"frames": clips(9, 2)}, "3 frames or more"),
        ({"frames": clips()[0]}, "N × T × H × W"),
        ({"frames": clips() / 38 - 1}, "values from -1 to"),
        ({"frames": clips().astype(int) * 9}, "--set levels="),
        ({"frames": clips() * np.nan}, "values from nan"),
        ({"frames": clips()[[5, 6] * 10]}, "there are 2 if copies"),
        ({"frames": clips(), "label": [1, 2]}, "`label` must be 20 long"),
        ({"a": clips(), "b": clips()}, "no array named `frames`, only a, b"),
        ({"frames": clips(), "group": np.array([{}] * 20)}, "Cannot read"),
    ],
)
def test_a_mistake_is_named(cli, arrays, cause):
    np.savez("a.npz", **arrays)
    assert cause in cli.refuses("generate clips --source a.npz")
    assert not Path("data").exists()


@pytest.mark.parametrize("others", [["Test"], ["valid"], ["valid", "test"]])
def test_train_and_test_folders_give_the_split_and_are_no_classes(capsys, others):
    folders = ["train"] * 3 + others
    for number, frames in enumerate(clips(4 * len(folders))):
        folder = Path("own", folders[number // 4], "walk" if number % 2 else "run")
        folder.mkdir(parents=True, exist_ok=True)
        first, *rest = map(Image.fromarray, frames)
        first.save(folder / f"{number}.gif", save_all=True, append_images=rest)
    train, val, test = (
        set(told(everything("own", split))[0].flatten().tolist()) for split in SPLITS
    )
    assert "in 2 class(es), and split them by folder" in capsys.readouterr().err
    assert test == set(range(4 * len(folders))[-4:])
    assert sorted([*train, *val]) == list(range(4 * len(folders) - 4))
    assert len(val) == (4 if len(others) == 2 else 1)


def test_one_test_group_has_no_transition_probe(cli):
    np.savez("a.npz", frames=clips(60), group=np.arange(60) % 6, velocity=np.arange(60) % 6)
    printed = cli(BENCH, "--source a.npz")
    assert "The transition probe is a dash, since a `velocity` does not vary" in printed.stdout


def test_time_as_the_last_axis_must_be_named_and_bytes_of_0_and_1_are_black_and_white():
    np.save("a.npy", np.random.default_rng(0).integers(0, 2, (20, 8, 8, 6), np.uint8))
    with pytest.raises(seqsym.SeqsymError, match="axes=NHWT"):
        everything("a.npy")
    assert everything("a.npy", axes="NHWT").frames.unique().tolist() == [0, 255]


def test_nan_is_an_unknown_group_or_class():
    number = np.arange(60)
    group, label = (
        np.where(number < 20, number // 2, np.nan),
        np.where(number % 3, number % 2, np.nan),
    )
    np.savez("a.npz", frames=clips(60), group=group, label=label)
    test = everything("a.npz", "test").object.numpy()
    assert (group[test[0::2]] == group[test[1::2]]).all()
    train, probed = (everything("a.npz", split) for split in ("train", "probe-train"))
    assert ((train.label == -1).numpy() == np.isnan(label[train.object])).all()
    assert set(probed.object.tolist()) == set(train.object[train.label >= 0].tolist())

    np.savez("none.npz", frames=clips(60), group=group * np.nan, label=label * np.nan)
    np.save("bare.npy", clips(60))
    assert load("none.npz").info == load("bare.npy").info


@pytest.mark.parametrize("rows", [10, 9])
@pytest.mark.parametrize("stride", [1, 3])
def test_a_window_has_the_actions_between_its_frames(rows, stride):
    number, time = np.indices((20, rows))
    np.savez("a.npz", frames=clips(20, 10), actions=np.stack([number, time], -1))
    data = seqsym.dataset("clips", source="a.npz", settings={"size": 8, "stride": stride})
    batch = data[:]
    shown = (told(batch)[1]).numpy()
    assert (shown == batch.start["frame"].numpy()[:, None] + stride * np.arange(3)).all()
    actions = data.clips.actions(batch.object.numpy(), batch.start["frame"].numpy(), 3)
    assert actions.shape == (len(data), 2, data.clips.action_size) == (len(data), 2, 2 * stride)
    assert (actions[..., 0::2] == batch.object.numpy()[:, None, None]).all()
    assert (actions[..., 1::2] == shown[:, :2, None] + np.arange(stride)).all()


def test_actions_are_no_part_of_the_identity_and_have_a_hash_of_their_own():
    np.savez("none.npz", frames=clips())
    for value in (1, 2):
        with h5py.File(f"{value}.h5", "w") as file:
            file["frames"], file["actions"] = clips(), np.full((20, 5), value)
    loaded = [load(name) for name in ("none.npz", "1.h5", "2.h5")]
    assert len({some.info for some in loaded}) == 1
    assert len({some.actions_sha256 for some in loaded}) == 3


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        (np.zeros((20, 4, 2)), "20 × 6 × k or 20 × 5 × k"),
        (np.zeros(20), "20 × 6 × k or 20 × 5 × k"),
        (np.full((20, 5, 2), np.nan), "finite numbers"),
        (np.full((20, 5), "left"), "finite numbers"),
        (np.array([{}] * 20), "20 × 5 × k numbers"),
    ],
)
def test_bad_actions_are_refused_only_to_a_method_that_needs_them(cli, actions, cause):
    np.savez("a.npz", frames=clips(), actions=actions, velocity=np.arange(20))
    command = "bench --dataset clips --source a.npz --dry-run --method"
    assert cause in cli(command, "msp").stderr
    assert "`actions` of finite numbers" in cli.refuses(command, "lie-m")
    assert load("a.npz").info.skipped == {"array(s) of actions that cannot be used": 1}


def test_the_action_after_the_last_frame_may_be_nan():
    np.savez("a.npz", frames=clips(), actions=np.tile([1, 2, 3, 4, 5, np.nan], (20, 1)))
    assert load("a.npz").actions(np.array([7]), np.array([0]), 6).ravel().tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_a_label_that_some_files_lack_is_unknown_there_and_a_velocity_is_refused():
    for number, beside in enumerate([{"label": "run"}, {}, {"label": "fly"}, {"actions": [1] * 3}]):
        np.savez(made(f"own/{number}.npz"), frames=clip(number), **beside)
    assert (load().label.tolist(), load().action_size) == ([1, -1, 0, -1], 0)
    np.savez("own/1.npz", frames=clip(1), velocity=[2.0])
    with pytest.raises(seqsym.SeqsymError, match=r"`velocity` must hold .* for every clip"):
        load()


def test_labels_lead_to_the_file_and_the_frame_where_a_window_begins():
    for number in range(3):
        write_pages(f"own/stack{number}.tif", clip(number, 9))
        write_frames(f"own/take{number}/{{}}.png", clip(3 + number, 9))
    data = seqsym.dataset("clips", source="own", settings={"size": 8, "stride": 2})
    for window in data:
        file, page, _ = data.origin(window.object, window.start["frame"])
        with Image.open(file) as image:
            image.seek(page)
            assert np.array_equal(image, window.frames[0])
    assert set(data[:].start["frame"].tolist()) == {0, 2, 4}

    np.save("a.npy", clips())
    assert seqsym.dataset("clips", source="a.npy").origin(7, 2) == (Path.cwd() / "a.npy", 2, 7)
