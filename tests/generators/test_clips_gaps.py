"""No window holds a jump in time."""

import numpy as np
import pytest
from clip_files import clip, load, recipe, whole, write_frames, write_pages, write_video
from hypothesis import given
from hypothesis import strategies as st

import seqsym
from seqsym.generators.clips import read_clip
from seqsym.generators.clips.decoders import Notes

TIMES = [0, 1, 2, 3, 4, 8, 9, 11, 12, 13, 14, 15, 16]


def windows(split, **settings):
    """Give the dataset, and the times that the frames of each of its windows show."""
    data = seqsym.dataset("clips", split, source="own", settings={"size": 8} | settings)
    return data, (data[:].frames[:, :, 0, 0, 1] // 10).tolist()


@pytest.mark.parametrize("form", ["folder", "mkv", "avi"])
def test_a_clip_is_cut_at_its_gaps_and_stays_one_clip(form):
    for number in range(3):
        frames = clip(number, 17)[TIMES]
        if form == "folder":
            write_frames(f"own/{number}/{{}}.png", frames, TIMES)
        else:
            write_video(f"own/{number}.{form}", frames, times=TIMES)
    data, shown = windows("train")
    assert sorted(shown) == [[t, t + 1, t + 2] for t in (0, 1, 2, 11, 12, 13, 14)]
    assert len(data[:].object.unique()) == 1
    assert sorted(windows("train", stride=2)[1]) == [[0, 2, 4], [12, 14, 16]]
    data, shown = windows("test")
    assert shown == [list(range(11, 17))]
    file, frame, _ = data.origin(data[0].object, data[0].start["frame"])
    assert (file.name, frame) == (("11.png", 0) if form == "folder" else (file.name, 7))


def test_gaps_are_part_of_the_identity_and_a_clip_of_only_gaps_is_skipped():
    for name, times in {"even": [0, 1, 2, 3], "own": [0, 1, 2, 9]}.items():
        for number in range(3):
            write_frames(f"{name}/{number}/{{}}.png", clip(number), times)
    write_frames("own/3/{}.png", clip(3), [0, 1, 5, 6])
    assert np.array_equal(whole(load("even")), whole(load()))
    assert load("even").info != load().info
    assert list(load().info.skipped.values()) == [1]


def test_a_gap_is_cut_though_an_avi_file_times_its_frames_in_the_order_of_decoding():
    times = [t for t in range(24) if t not in (11, 12)]
    for number in range(3):
        frames = clip(number, 24, (16, 16))[times]
        write_video(f"own/{number}.avi", frames, "libx264", "yuv420p", times=times)
    firsts = windows("train")[0][:].start["frame"].tolist()
    assert firsts
    assert not {9, 10} & set(firsts)


@given(st.lists(st.floats(-0.1, 0.1), min_size=8, max_size=30), st.integers(1, 3), st.data())
def test_jitter_is_no_gap_and_a_dropped_frame_is_one(jitter, stride, data):
    times = [time + shift / 2 for time, shift in enumerate(jitter)]
    assert not len(Notes([time + shift for time, shift in enumerate(jitter)]).cuts(stride))
    dropped = data.draw(st.integers(1, len(times) - 2))
    del times[dropped]
    (cut,) = Notes(times).cuts(stride)
    assert (cut - 1) * stride < dropped <= cut * stride


@pytest.mark.parametrize("form", ["gif", "webp", "png"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_long_page_is_repeated_but_not_the_last(form, stride):
    for number in range(3):
        write_pages(f"own/{number}.{form}", clip(number, 5), duration=[30, 40, 120, 40, 900])
    pages = [0, 1, 2, 2, 2, 3, 4][::stride]
    assert np.array_equal(whole(load(stride=stride))[1], clip(1, 5)[pages])
    data, shown = windows("train", stride=stride)
    assert sorted(shown) == [pages[n : n + 3] for n in range(len(pages) - 2)]
    assert [data.origin(w.object, w.start["frame"]).frame for w in data] == [s[0] for s in shown]


def test_a_video_that_is_read_twice_for_its_alpha_has_no_gap():
    frames = np.pad(clip(1, 12), [(0, 0)] * 3 + [(0, 1)])
    frames[3:, ..., 3] = 255
    write_video("a.mkv", frames, stored="bgra", given="rgba")
    assert read_clip("a.mkv", recipe(), 3).unbroken == 12


def test_a_pause_that_outlasts_any_sequence_is_a_gap():
    write_pages("a.gif", clip(1, 5), duration=[10, 10, 600_000, 10, 10])
    frames, unbroken = read_clip("a.gif", recipe(), 3)
    assert (len(frames), unbroken) == (5, 3)
