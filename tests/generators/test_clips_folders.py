"""A folder's files are sorted into clips, or refused with the settings that decide."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from clip_files import (
    are,
    clip,
    load,
    made,
    offered,
    recipe,
    whole,
    write_frames,
    write_pages,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

from seqsym import SeqsymError
from seqsym.generators.clips.names import Pattern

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
        ("{}.png", [-12, -11, -10, -9]),
        ("angle={}.png", [-10, -5, 0, 5]),
        ("frame-{}.png", [1, 2, 3, 4]),
        ("{}.png", ["8_t0.8", "9_t0.9", "10_t1.0", "11_t1.1"]),
        ("{}", ["1.png", "2.bmp", "3.png", "4.bmp"]),
    ],
)
def test_names_that_have_one_order_are_one_clip(name, numbers):
    three_folders(name, numbers)
    assert are(load(), THREE)
    assert "cuts" not in load().entry.index


@pytest.mark.parametrize(
    ("names", "numbers"),
    [("t{frame}.png", ["t-2", "t-1", "t0", "t1"]), ("*{frame}.png", ["t-1", "t-2", "t-3", "t-4"])],
)
def test_a_frame_has_a_minus_only_where_the_pattern_leaves_it_one(names, numbers):
    three_folders(numbers=numbers)
    assert are(load(names=names), THREE)


@pytest.mark.parametrize(
    "stems", ["1_1 1_2 2_1 2_2", "a b c d", "1_up 2_down 3_up 4_down", "1.9 1.10 2.1 2.2"]
)
def test_names_that_may_be_one_clip_are_refused_until_the_last_offer_says_so(stems):
    three_folders(numbers=stems.split())
    assert are(load(**offered()[-1]), THREE)


def test_colour_and_depth_that_are_numbered_through_are_two_series():
    three_folders("{}_rgb, raw.png", [0, 2, 4, 6])
    for number in range(3):
        write_frames(f"own/take{number}/{{}}_depth.png", clip(9 + number), [1, 3, 5, 7])
    colour, depth, _ = offered()
    assert are(load(**colour), THREE)
    assert are(load(**depth), [clip(9), clip(10), clip(11)])


@pytest.mark.parametrize(
    ("colour", "other"),
    [("rgb_{}.png", "depth_{}.png"), ("f{}.rgb.png", "f{}.mask.png"), ("{}.bmp", "{}.png")],
)
def test_several_series_are_refused_until_names_chooses_one(colour, other):
    three_folders(colour)
    write_frames(f"own/take1/{other}", clip(9))
    with pytest.raises(SeqsymError, match="2 series") as raised:
        load()
    assert all(name.format(0) in str(raised.value) for name in (colour, other))
    assert {"names": colour.format("{frame}")} in offered()
    assert are(clips := load(names=colour.format("{frame}")), THREE)
    assert clips.info.skipped == {"file(s) that do not match `names`": 4}
    with pytest.raises(SeqsymError, match="the same frame of one clip"):
        load(names="*{frame}.*")


@pytest.mark.parametrize(
    ("stems", "names"),
    [
        ("obj9__ obj10__ obj11__", "obj{clip}__{frame}.png"),
        ("cat_ dog_ eel_", "{clip}_{frame}.png"),
        ("a/cup1_ a/cup2_ b/jar1_", "*{clip}_{frame}.png"),
    ],
)
def test_several_objects_in_a_folder_are_refused_with_the_pattern_that_parts_them(stems, names):
    for stem, frames in zip(stems.split(), THREE, strict=True):
        write_frames(f"own/{stem}{{}}.png", frames, [0, 5, 10, 15])
    assert {"names": names} in offered()
    assert are(load(names=names), THREE)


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


def test_a_pattern_has_a_limit_and_within_it_never_takes_long():
    assert not Pattern("*a" * 12 + "b").search("a" * 250)
    with pytest.raises(SeqsymError, match="over 12 stars"):
        Pattern("*a" * 13)


@given(st.lists(st.sampled_from(["*", "a", "_", "/", "1"]), min_size=1, max_size=7), st.data())
def test_a_pattern_matches_what_backtracking_would(pieces, data):
    text = st.text("a_1", max_size=3)
    path = "".join(data.draw(text) if piece == "*" else piece for piece in pieces) + data.draw(text)
    plain = "(^|/)" + "".join(pieces).replace("*", "[^/]*") + "$"
    assert bool(Pattern("".join(pieces)).search(path)) == bool(re.search(plain, path))


def test_every_kind_of_file_is_a_clip_whatever_its_ending():
    expected = [clip(number) for number in range(7)]
    for number, ending in enumerate(["tif", "webp", "png", "gif"]):
        write_pages(f"own/{number}.{ending}", expected[number])
    write_video("own/4.nut", expected[4])
    write_video("own/5", expected[5], format="matroska")
    write_video("own/6.gif", expected[6], format="avi")
    Path("own/notes.txt").write_text("FFmpeg would show this text as a video.\n" * 200)
    assert are(load(), expected)
    assert load().info.skipped == {"file(s) that hold no clip": 1}


def test_frames_that_have_a_second_page_are_refused_until_names_calls_them_frames():
    for number, frames in enumerate(THREE):
        for time, frame in enumerate(frames):
            write_pages(f"own/{number}/{time}.tif", [frame, 255 - frame])
    assert are(load(**offered()[0]), THREE)


def test_short_stacks_are_not_joined_into_a_clip():
    for number in range(6):
        write_pages(f"own/cell{number}.tif", clip(number, 4 if number < 3 else 1))
    assert are(load(), THREE)
    assert list(load().info.skipped.values()) == [3]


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


def test_what_is_left_out_changes_nothing_and_is_named_on_every_run(cli):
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
        said = cli("preview clips --source own --out a.png").stderr
        assert load().info == clean
        assert [name for name in strays if name not in said] == []


def test_the_list_file_names_all_that_a_notice_has_no_room_for():
    three_folders()
    for number in range(8):
        Path(f"own/note{number}.txt").touch()
    listed = json.loads(load().list_file.read_text())
    assert "note4.txt and 3 more" in load().skipped.lines()[0]
    assert "note7.txt" in listed["skipped"]["file(s) that hold no clip"]
    assert listed["clips"][2] == {"object": 2, "files": [f"take2/{t}.png" for t in range(4)]}


def test_a_few_previews_are_not_read_in_place_of_many_arrays_but_poses_are_annotations():
    for number in range(3):
        write_pages(f"own/preview{number}.gif", THREE[number])
    for number in range(5):
        np.save(f"own/poses{number}.npy", np.zeros((4, 7)))
    assert are(load(), THREE)
    for number in range(5):
        np.save(f"own/take{number}.npy", clip(number))
    assert are(load(**offered()[0]), [clip(number) for number in range(5)])
