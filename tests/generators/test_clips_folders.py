"""A folder's files are sorted into clips, and the clips are split with nothing on both sides."""

import json
from itertools import combinations
from pathlib import Path

import h5py
import numpy as np
import pytest
from clip_files import (
    are,
    clip,
    load,
    made,
    recipe,
    splits,
    whole,
    write_frames,
    write_pages,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

from seqsym import SeqsymError
from seqsym.files import json_hash
from seqsym.generators.clips.source import load_clips
from seqsym.generators.clips.split import Ties

THREE = [clip(number) for number in range(3)]


def three_folders(name="{}.png", numbers=None):
    for number, frames in enumerate(THREE):
        write_frames(f"own/take{number}/{name}", frames, numbers)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("cam2_frame{}_v1.png", [8, 9, 10, 11]),
        ("t{}.png", ["0.25", "0.5", "0.75", "1"]),
        ("{}.png", ["1305031102.90", "1305031102.95", "1305031103.00", "1305031103.05"]),
        ("take1.{}.png", [8, 9, 10, 11]),
        ("{}", ["1.png", "2.bmp", "3.png", "4.bmp"]),
    ],
)
def test_names_that_differ_in_one_number_are_plainly_one_clip(capsys, name, numbers):
    three_folders(name, numbers)
    assert are(load(), THREE)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "stems", ["1_1 1_2 2_1 2_2", "a b c d", "1_up 2_down 3_up 4_down", "1.9 1.10 2.1 2.2"]
)
def test_names_that_may_be_one_clip_are_read_so_with_a_warning(capsys, stems):
    three_folders(numbers=stems.split())
    assert are(load(), THREE)
    assert "--set 'names=" in capsys.readouterr().err


def test_pictures_numbered_through_keep_their_order_and_their_words_are_shown(capsys):
    three_folders(numbers=["0.25_rgb", "0.5_depth", "0.75_rgb", "1_depth"])
    assert are(load(), THREE)
    said = capsys.readouterr().err
    assert "different words, as in take0/0.5_depth.png and 0.25_rgb.png" in said


@pytest.mark.parametrize(
    ("colour", "other"),
    [("rgb_{}.png", "depth_{}.png"), ("f{}.rgb.png", "f{}.mask.png"), ("{}.bmp", "{}.png")],
)
def test_several_series_are_refused_until_names_chooses_one(capsys, colour, other):
    three_folders(colour)
    write_frames(f"own/take1/{other}", clip(9))
    with pytest.raises(SeqsymError, match="2 series") as raised:
        load()
    assert all(name.format(0) in str(raised.value) for name in (colour, other))
    assert are(load(names=colour.format("{frame}")), THREE)
    assert "Skipped 4 file(s) that do not match `names`" in capsys.readouterr().err
    with pytest.raises(SeqsymError, match="the same frame of one clip"):
        load(names="*{frame}.*")


def test_a_flat_folder_of_many_clips_is_told_of_names():
    for number, frames in enumerate(THREE):
        write_frames(f"own/obj{9 + number}__{{}}.png", frames, [0, 5, 10, 15])
    with pytest.raises(SeqsymError, match="names="):
        load()
    assert are(load(names="obj{clip}__{frame}.png"), THREE)


@pytest.mark.parametrize("names", ["{clip}/rgb/{frame}.png", "{clip}/t{frame}/rgb.png"])
def test_names_can_reach_into_folders(names):
    for number, frames in enumerate(THREE):
        write_frames(f"own/{'aab'[number]}/" + names.format(clip=number, frame="{}"), frames)
    clips = load(names=names)
    assert are(clips, THREE)
    assert clips.label.tolist() == [0, 0, 1]


@pytest.mark.parametrize("names", ["{episode}.png", "{clip}{clip}.png"])
def test_a_wrong_pattern_is_refused(names):
    with pytest.raises(SeqsymError, match="'names' may hold"):
        recipe(names=names)


def test_every_kind_of_file_is_a_clip_whatever_its_ending(capsys):
    expected = [clip(number) for number in range(7)]
    for number, ending in enumerate(["tif", "webp", "png", "gif"]):
        write_pages(f"own/{number}.{ending}", expected[number])
    write_video("own/4.nut", expected[4])
    write_video("own/5", expected[5], format="matroska")
    write_video("own/6.gif", expected[6], format="avi")
    Path("own/notes.txt").write_text("FFmpeg would show this text as a video.\n" * 200)
    assert are(load(), expected)
    assert "Skipped 1 file(s) that are no videos" in capsys.readouterr().err


def test_frames_that_have_a_second_page_stay_frames(capsys):
    for number, frames in enumerate(THREE):
        for time, frame in enumerate(frames):
            write_pages(f"own/{number}/{time}.tif", [frame, 255 - frame])
    assert are(load(), THREE)
    assert "12 picture(s) have a second page" in capsys.readouterr().err


def test_short_stacks_are_not_joined_into_a_clip(capsys):
    for number in range(6):
        write_pages(f"own/cell{number}.tif", clip(number, 4 if number < 3 else 1))
    assert are(load(), THREE)
    assert "Skipped 3 clip(s) that have too few frames" in capsys.readouterr().err


def test_each_array_in_a_folder_of_them_is_a_clip_with_its_own_labels_and_actions():
    expected = [clip(number, 4 + number) for number in range(3)]
    beside = [{"label": 7 * n, "actions": np.full((3 + n, 2), n)} for n in range(3)]
    np.savez(made("own/0.npz"), frames=expected[0] / 255, **beside[0])
    np.savez(made("own/1.npz"), expected[1].transpose(0, 3, 1, 2), **beside[1])
    with h5py.File("own/2.h5", "w") as file:
        file.update(beside[2] | {"frames": expected[2]})
    clips = load()
    assert are(clips, expected)
    assert clips.label.tolist() == [0, 7, 14]
    assert (np.arange(3) == clips.actions(np.arange(3), np.ones(3, int), 3).T).all()


def test_a_folder_of_grey_arrays_gives_the_frames_of_one_grey_array():
    grey = np.stack([clip(number, 5)[..., 0] + 50 for number in range(5)])
    np.save("all.npy", grey)
    for number, frames in enumerate(grey):
        np.save(made(f"own/{number}.npy"), frames)
    assert are(load(), whole(load("all.npy")))


def test_what_is_left_out_changes_nothing_and_is_named_on_every_run(capsys):
    three_folders()
    clean = load().info
    strays = ["take0/cover.png", "take1/depth.npy", "broken.mp4", "gone.gif", "short.gif", "a.txt"]
    write_frames("own/take0/cover.png", clip(9, 1))
    np.save("own/take1/depth.npy", clip(9))
    Path("own/broken.mp4").write_text("no video")
    Path("own/gone.gif").symlink_to("nowhere")
    write_pages("own/short.gif", clip(9, 2))
    Path("own/a.txt").touch()
    for _ in range(2):
        capsys.readouterr()
        assert load().info == clean
        said = capsys.readouterr().err
        assert [name for name in strays if name not in said] == []


def test_the_list_file_names_all_that_a_notice_has_no_room_for(capsys):
    three_folders()
    for number in range(8):
        Path(f"own/note{number}.txt").touch()
    listed = json.loads(load().list_file.read_text())
    assert "note4.txt and 3 more" in capsys.readouterr().err
    assert "note7.txt" in listed["notices"][0]
    assert listed["clips"][2] == {"object": 2, "files": [f"take2/{t}.png" for t in range(4)]}


def file_under(*folders):
    """Put clip n into the n-th folder."""
    for number, folder in enumerate(folders):
        write_pages(f"own/{folder}/{number}.gif", clip(number))


def test_train_and_test_folders_hold_whatever_lies_beside_them(capsys):
    file_under(*["train"] * 3, *["test"] * 3)
    clean = load()
    write_pages("own/demo.gif", clip(9))
    for series in ("loss", "error"):
        write_frames(f"own/plots/{series}{{}}.png", clip(9))
    assert load().info == clean.info
    assert splits(load())["test"] == {3, 4, 5}
    assert (
        "2 clip(s) that lie beside the train and test folders: demo.gif" in capsys.readouterr().err
    )


def test_folders_of_arrays_hold_beside_previews_and_though_they_share_their_groups():
    for number in range(10):
        path = made(f"own/{'train' if number < 6 else 'test'}/{number}.npz")
        np.savez(path, frames=clip(number), group=number % 2)
    for number in range(3):
        write_pages(f"own/previews/{number}.gif", clip(number))
    held = splits(load())
    assert (held["train"] | held["val"], held["test"]) == (set(range(6)), {6, 7, 8, 9})


def test_a_lone_train_folder_may_be_a_class(capsys):
    file_under("train", "train", "car", "car")
    assert len(set.union(*splits(load()).values())) == 4
    assert "Warning: the folder(s) train do not decide the split" in capsys.readouterr().err


def test_a_copy_of_a_test_clip_is_not_trained_on(capsys):
    file_under(*["train"] * 3, "test")
    write_pages("own/train/copy.tif", clip(3))
    held = splits(load())
    assert (held["train"] | held["val"], held["test"]) == ({0, 1, 2}, {3})
    assert "train/copy.tif" in capsys.readouterr().err


def test_equal_clips_share_a_split_except_for_a_run_that_had_them_apart():
    np.save("a.npy", np.stack([clip(number % 10) for number in range(40)]))
    clips = load("a.npy")
    assert sum(map(len, splits(clips).values())) == 10
    assert sum(map(len, clips.held.values())) == 40
    earlier = json_hash([clips.entry.hashes["frames.uint8"], 3, [4] * 40, {}])
    assert clips.info.sha256 != earlier
    as_then = load_clips("a.npy", recipe(), wanted=[earlier])
    assert as_then.info.sha256 == earlier
    assert sum(map(len, splits(as_then).values())) > 10


def test_clips_that_are_all_equal_are_read_with_a_warning(capsys):
    np.save("a.npy", np.stack([clip(1)] * 5))
    assert all(map(len, load("a.npy").held.values()))
    assert "Warning: equal clips are in different splits" in capsys.readouterr().err


def test_parts_of_a_recording_are_warned_of_and_stay_together_by_their_group(capsys):
    for number in range(12):
        write_pages(f"own/v_Jump_g{number // 3}_c{number % 3}.gif", clip(number))
    load()
    assert "{group}" in capsys.readouterr().err
    clips = load(names="v_*_g{group}_c*.gif")
    assert "Warning" not in capsys.readouterr().err
    assert sum(len({number // 3 for number in held}) for held in splits(clips).values()) == 4
    assert clips.ties.group is None


@given(st.integers(0, 9999), st.booleans())
def test_no_tie_straddles_the_split_and_no_clip_leaves_its_folder(seed, by_folder):
    random = np.random.default_rng(seed)
    together, equal = random.integers(0, 80, (2, 40))
    filed = random.choice([0, 0, 0, 2], 40) if by_folder else None
    held = Ties(filed, None, together, equal).split(keep_equal_together=True)
    for tie in (together, equal):
        assert not any(set(tie[a]) & set(tie[b]) for a, b in combinations(held.values(), 2))
    if by_folder:
        assert held["test"].tolist() == np.flatnonzero(filed == 2).tolist()
    else:
        assert sorted(np.concatenate(list(held.values()))) == list(range(40))
