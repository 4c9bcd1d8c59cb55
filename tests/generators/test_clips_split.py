"""No recording is in both training and testing, and a user's test clips are never trained on."""

from itertools import combinations

import numpy as np
import pytest
from clip_files import (
    clip,
    load,
    made,
    offered,
    recipe,
    splits,
    write_frames,
    write_pages,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

from seqsym import SeqsymError
from seqsym.generators.catalog import load_data
from seqsym.generators.clips.split import deal
from seqsym.generators.data import Locations


def write(name, number, length=4, shade=0):
    """Write a GIF, a video, or with no ending a folder of frames. A shade makes a copy unequal."""
    frames = clip(number, length) + np.array([0, 0, shade], np.uint8)
    if name.endswith((".gif", ".mkv")):
        (write_pages if name.endswith(".gif") else write_video)(f"own/{name}", frames)
    else:
        write_frames(f"own/{name}/{{}}.png", frames)


def file_under(*folders):
    """Put clip n into the n-th folder."""
    for number, folder in enumerate(folders):
        write(f"{folder}/{number}.gif", number)


def are_apart(clips, count):
    held = splits(clips).values()
    return sum(map(len, held)) == len(set.union(*held)) == count


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_set", "test_set"),
        ("train_videos", "Val-videos"),
        ("trainset", "testset"),
        ("TrainingData", "TestData"),
        ("train_test_split/train01", "train_test_split/test01"),
        ("training/train_set", "training/test_set"),
        ("test/train", "test/test"),
        ("train_set/train", "test_set/train"),
    ],
)
def test_a_word_of_a_folders_name_marks_a_split_and_no_class(train, test):
    file_under(train, train, train, test, test)
    assert splits(load())["test"] == {3, 4}
    assert not load().label.any()


def test_plain_names_win_over_the_words_of_a_class():
    file_under(
        *(f"{kind}/{part}" for kind in ("weight_training", "walk") for part in ("train", "test"))
    )
    assert (splits(load())["test"], load().label.tolist()) == ({1, 3}, [0, 0, 1, 1])


def test_the_names_of_files_mark_a_split_if_all_of_them_do():
    for number in range(6):
        write(f"{'train' if number < 3 else 'test'}_{number}.gif", number)
    assert splits(load())["test"] == {3, 4, 5}


@pytest.mark.parametrize("folders", ["strain_1 strain_2", "train train", "contest trainer"])
def test_other_names_mark_nothing(folders):
    file_under(*folders.split() * 3)
    assert "filed" not in load().entry.index


@pytest.mark.parametrize(("train", "other"), [("train", "eval"), ("train_videos", "holdout")])
def test_a_train_folder_with_no_plain_test_folder_is_refused_until_names_decides(train, other):
    file_under(train, train, train, other, other)
    as_split, as_classes = offered()
    assert splits(load(**as_split))["test"] == {3, 4}
    assert sorted(load(**as_classes).label) == [0, 0, 1, 1, 1]
    assert "filed" not in load(**as_classes).entry.index
    assert offered(names="*.gif")[0] == {"names": "{split}/*.gif"}


@pytest.mark.parametrize("folders", ["test videos", "val test", "train_station test_tube cars"])
def test_any_half_of_a_split_is_refused(folders):
    file_under(*folders.split() * 2)
    with pytest.raises(SeqsymError, match="is named like a split"):
        load()


def test_a_test_folder_whose_clips_are_all_skipped_is_refused():
    file_under(*["train"] * 4)
    made("own/test/0.mp4").write_text("no video")
    with pytest.raises(SeqsymError, match=r"0 for testing.*damaged or cut short: test/0\.mp4"):
        load()


def test_train_and_test_folders_hold_whatever_lies_beside_them():
    file_under(*["train"] * 3, *["test"] * 3)
    clean = load()
    write("demo.gif", 9)
    for series in ("loss", "error"):
        write_frames(f"own/plots/{series}{{}}.png", clip(9))
    assert load().info == clean.info
    assert splits(load())["test"] == {3, 4, 5}
    assert load().info.skipped == {"clip(s) that lie beside the train and test folders": 2}


def test_folders_of_arrays_hold_beside_previews_and_though_they_share_their_groups():
    for number in range(10):
        path = made(f"own/{'train' if number < 6 else 'test'}/{number}.npz")
        np.savez(path, frames=clip(number), group=number % 2)
    file_under(*["previews"] * 3)
    held = splits(load())
    assert (held["train"] | held["val"], held["test"]) == (set(range(6)), {6, 7, 8, 9})


def test_a_copy_of_a_test_clip_is_not_trained_on():
    file_under(*["train"] * 3, "test")
    write_pages("own/train/copy.tif", clip(3))
    held = splits(load())
    assert (held["train"] | held["val"], held["test"]) == ({0, 1, 2}, {3})
    assert "train/copy.tif" in load().skipped.lines()[0]


def test_equal_clips_share_a_split():
    np.save("a.npy", np.stack([clip(number % 10) for number in range(40)]))
    assert are_apart(load("a.npy"), 10)
    assert sum(map(len, load("a.npy").held.values())) == 40


@pytest.mark.parametrize("forms", ["ep{}.gif EP{}.mkv ep{}", "ep{} ep{}/movie.gif"])
def test_copies_that_are_named_alike_are_one_recording(forms):
    for number in range(6):
        for shade, form in enumerate(forms.split()):
            write(form.format(number), number, shade=shade)
    assert are_apart(load(), 6)
    assert len(load().lengths) == 6 * len(forms.split())


@pytest.mark.parametrize(
    "forms",
    [
        "ep{}/depth ep{}/rgb",
        "ep{}/depth.gif ep{}/rgb.gif",
        "ep{}_depth.gif ep{}_rgb.gif",
        "depth/ep{} rgb/ep{}",
        "ep{}/cam0 ep{}/cam1",
        "ep{}/hand ep{}/overhead",
        "frames/ep{} videos/ep{}.gif",
    ],
)
def test_views_of_one_recording_are_refused_until_names_chooses_one(forms):
    for number in range(4):
        for shade, form in enumerate(forms.split()):
            write(form.format(number), number, shade=shade)
    for shade, setting in enumerate(offered()[:2]):
        clips = load(**setting)
        assert (
            clips.frames(np.arange(4), np.zeros(4, int), 1)[:, 0, 0, 0, 2].tolist()
            == [200 + shade] * 4
        )
        assert len(clips.lengths) == 4
        assert ".gif" in forms or not clips.label.any()


def test_no_pattern_is_offered_that_could_only_choose_the_masks():
    for number in range(3):
        write(f"ep{number}.gif", number)
        write(f"ep{number}_mask.gif", number, shade=1)
    assert offered() == [{"names": "{clip}.gif"}]


def test_classes_that_number_their_clips_alike_are_no_views():
    for number in range(6):
        write(f"class{number % 2}/video_{number // 2}.gif", number)
    assert load().label.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "form",
    [
        "{kind}/v_{kind}_g{recording}_c{part}.gif",
        "s{recording}_take{part}",
        "{word}_part{part}.gif",
        "{word}_{part}0_{part}9.gif",
        "{number}_subject{recording}.gif",
    ],
)
def test_parts_of_a_recording_are_refused_until_names_marks_it_or_denies_it(form):
    for number in range(12):
        recording, part = divmod(number, 3)
        words = {"kind": ["Jump", "Long_Run"][recording % 2], "word": "abcd"[recording] * 3}
        write(form.format(number=number, recording=recording, part=part, **words), number)
    together, alone = offered()
    clips = load(**together)
    assert sum(len({number // 3 for number in held}) for held in splits(clips).values()) == 4
    assert (len(clips.lengths), clips.group) == (12, None)
    assert are_apart(load(**alone), 12)


@pytest.mark.parametrize(("trained", "scored"), [(1, 2), (2, 1)])
def test_a_run_keeps_its_split_when_other_clips_are_long_enough(trained, scored):
    for number in range(20):
        write(f"{number}.gif", number, 4 if number % 4 == 0 else 8)
    first = load(stride=trained)
    where = Locations("own").matching({"clips": first.info}, trained_with=recipe(stride=trained))
    again = load_data(recipe(stride=scored), where).clips
    for name, numbers in splits(again).items():
        assert numbers == {number for number in splits(first)[name] if number % 4}
    assert splits(again)["test"] != splits(load(stride=scored))["test"]
    with pytest.raises(SeqsymError, match="Leave them as they were"):
        load_data(recipe(stride=trained, names="1*.gif"), where)


@given(st.integers(0, 9999), st.booleans())
def test_no_tie_straddles_the_split_and_no_clip_leaves_its_folder(seed, by_folder):
    random = np.random.default_rng(seed)
    ties = {name: random.integers(0, 120, 40) for name in ("together", "first_equal", "recording")}
    filed = random.choice([0, 0, 0, 2], 40)
    *_, held = deal(ties | ({"filed": filed} if by_folder else {}))
    for tie in ties.values():
        assert not any(set(tie[a]) & set(tie[b]) for a, b in combinations(held.values(), 2))
    if by_folder:
        assert held["test"].tolist() == np.flatnonzero(filed == 2).tolist()
    else:
        assert sorted(np.concatenate(list(held.values()))) == list(range(40))
