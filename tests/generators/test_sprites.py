"""The MNIST family can move a user's own pictures, scale them, and test on other digits."""

import colorsys
import errno
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_json
from PIL import Image

import seqsym
from seqsym.generators.mnist import kernel, render
from seqsym.generators.mnist.digits import load_digits
from seqsym.sources.pictures import area_on_square

STILL = {"angle": "off", "translation": "off"}


def put(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def test_subfolders_are_classes_however_many_and_the_data_has_a_folder_of_its_own(cli):
    for kind in range(12):
        for number in range(5):
            put(
                f"own/kind{kind:02}/{number}.png",
                Image.new("L", (50 + kind, 40), 10 * kind + number + 39),
            )
    assert "--digits all" in cli.refuses("generate mnist --source own/kind03")
    said = cli("generate mnist --source own --digits all --count 200").stderr
    assert "48 to train on, and 12 to test on" in said
    assert "11 is kind11" in said
    (folder,) = Path("data").iterdir()
    assert folder.name.startswith("mnist-")
    assert not read_json(folder / "manifest.json")["sources"]["digits"]["published"]
    train, test = (
        seqsym.dataset("mnist", s, source="own", digits="all", settings=STILL)[:300]
        for s in ("train", "test")
    )
    greys = [set(batch.frames.flatten(1).amax(1).tolist()) for batch in (train, test)]
    assert not greys[0] & greys[1]
    assert ((train.frames.flatten(1).amax(1) - 39) // 10 == train.label).all()


def test_a_colour_picture_keeps_its_colours_and_its_hue_turns():
    for number in range(2):
        image = Image.new("RGBA", (90, 90), (255, 255, 255, 0))
        image.paste((200, 120, 40, 255), (10, 10 + number, 80, 80))
        put(f"own/{number}.png", image)
    batch = seqsym.dataset("mnist", source="own", digits="all", settings=STILL)[:20]
    hue, saturation, value = colorsys.rgb_to_hsv(200, 120, 40)
    for frames, start in zip(batch.frames, batch.start["hue"].tolist(), strict=True):
        expected = colorsys.hsv_to_rgb((hue + start) % 1, saturation, value)
        assert frames[0, 16, 16].tolist() == pytest.approx(expected, abs=0.6)
        assert not frames[0, 5, 5].any()  # This pixel was transparent.


def test_pictures_that_cannot_be_seen_are_skipped_and_counted_or_refused_if_they_are_most():
    for name, colour in {"red": "red", "blue": "blue", "ink": "black", "soot": (9, 9, 9)}.items():
        image = Image.new("RGBA", (40, 40), (255, 255, 255, 0))
        image.paste(Image.new("RGB", (20, 20), colour), (10, 10))
        put(f"own/{name}.png", image)
    found = load_digits("own")
    assert [len(images) for images in found.images.values()] == [1, 1]
    assert found.info.skipped == {"picture(s) that are too dark to be seen on black": 2}
    put("own/night.png", Image.new("L", (9, 9)))
    with pytest.raises(seqsym.SeqsymError, match=r"such as ink.png, .* light colour"):
        load_digits("own")


def file_under(*folders):
    for number, folder in enumerate(folders):
        put(f"own/{folder}/{number}.png", Image.new("L", (9, 9), 100 + number))


@pytest.mark.parametrize(("train", "test"), [("train", "val"), ("train_set", "TestSet")])
def test_folders_give_the_split_whatever_lies_beside_them(train, test):
    file_under(*[f"{train}/a", f"{train}/b"] * 2, f"{test}/a", f"{test}/b", ".")
    found = load_digits("own")
    tested = zip(found.images["test"][:, 0, 0].tolist(), found.labels["test"].tolist(), strict=True)
    assert (sorted(tested), len(found.images["train"])) == ([(104, 0), (105, 1)], 4)


def test_a_train_folder_with_no_plain_test_folder_is_refused():
    file_under("train", "train", "eval")
    with pytest.raises(
        seqsym.SeqsymError, match=r"eval/2.png. Name the folders train, val and test"
    ):
        load_digits("own")


def test_an_error_of_the_system_skips_no_picture(monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    file_under("a", "a", "a")
    monkeypatch.setattr(Path, "read_bytes", fail)
    with pytest.raises(OSError, match="Input/output"):
        load_digits("own")


def test_a_long_thin_picture_is_not_padded_to_a_square_in_memory():
    tracemalloc.start()
    wide = area_on_square(np.full((40, 20_000, 3), 255, np.uint8), 28)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert np.count_nonzero(wide[..., 0]) == 2 * 28


def test_scale_is_in_doublings_and_disturbs_no_other_draw():
    settings = {"scale.start": [-1, -1], "scale.velocity": [0.5, 0.5], "hue": "off"} | STILL
    scaled = seqsym.dataset("mnist", source="sample", settings=settings)[:8]
    plain = seqsym.dataset("mnist", source="sample", settings={"hue": "off"} | STILL)[:8]
    assert scaled.frames[:, 2].equal(plain.frames[:, 2])
    ink = scaled.frames.double().sum((0, 2, 3, 4))
    assert (ink / ink[2]).tolist() == pytest.approx([0.25, 0.5, 1], rel=0.05)
    assert (scaled.velocity["scale"] == 0.5).all()
    assert "scale" not in plain.velocity


def test_both_renderers_scale_alike_and_no_size_is_near_a_rounding_tie():
    digits, states = (
        torch.randint(256, (9, 24, 24), dtype=torch.uint8),
        torch.randint(-(2**18), 2**18, (5, 9, 4)),
    )
    assert kernel.render(digits, None, *states).equal(render.render(digits, None, *states))
    sizes = np.exp2(16 - np.arange(-3 * 2**16, 3 * 2**16 + 1) / 2**16)
    assert np.abs(sizes % 1 - 0.5).min() > 1e-8


def test_training_and_testing_can_have_other_digits():
    def labels(split):
        data = seqsym.dataset("mnist", split, source="sample", settings={"test_digits": "7,8"})
        return set(data[:99].label.tolist())

    assert [labels(split) for split in ("train", "val", "test", "long")] == [
        {4},
        {4},
        {7, 8},
        {7, 8},
    ]
