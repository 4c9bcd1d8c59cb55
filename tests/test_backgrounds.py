import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from seqsym import SeqsymError
from seqsym.sources import backgrounds, photo_files
from seqsym.sources.backgrounds import load_backgrounds
from seqsym.sources.photo_files import decode


@pytest.fixture
def few_crops(monkeypatch):
    monkeypatch.setattr(backgrounds, "ENOUGH", 30)


def photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (64, 96, 3), np.uint8))


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def folder_of(name, files):
    for file, content in files.items():
        (Path(name) / file).parent.mkdir(parents=True, exist_ok=True)
        (Path(name) / file).write_bytes(content)
    return Path(name)


def flat(level):
    return saved(Image.new("RGB", (40, 50), (level,) * 3))


def test_odd_photos_decode_to_the_clean_pixels():
    image, grey = photo(0), photo(0).convert("L")
    turned = Image.Exif()
    turned[0x0112] = 6
    for content, expected in [
        (saved(image.convert("RGBA")), image),
        (saved(image.convert("CMYK"), "TIFF"), image),
        (saved(image.rotate(90, expand=True), exif=turned), image),
        (saved(grey), grey.convert("RGB")),
        (saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey.convert("RGB")),
    ]:
        assert np.array_equal(decode(content), expected)
    red = Image.new("RGB", (16, 16), (200, 30, 30))
    assert np.abs(decode(saved(red.convert("CMYK"), "JPEG")).astype(int) - red).max() <= 3


def test_names_order_copies_and_clutter_change_nothing(few_crops, capsys):
    photos = [saved(photo(seed)) for seed in range(6)]
    clean = folder_of("clean", {f"{n}.png": content for n, content in enumerate(photos)})
    clutter = {".DS_Store": b"x", "._0.JPEG": b"x", "cut.jpg": saved(photo(9), "JPEG")[:900]}
    renamed = {f"é [{n % 2}]/{9 - n}.JPEG": content for n, content in enumerate(photos * 2)}
    messy = folder_of("messy", renamed | clutter)
    archive = shutil.make_archive("photos", "gztar", clean)
    assert load_backgrounds(messy).info == load_backgrounds(clean).info
    assert "Skipped 1 unreadable" in capsys.readouterr().err
    assert load_backgrounds(archive).info == load_backgrounds(clean).info


def test_a_small_folder_gives_many_crops_and_no_photo_is_in_both_parts():
    images = load_backgrounds(folder_of("f", {f"{n}.png": flat(n) for n in range(10)})).images
    train, test = (set(np.unique(images[part])) for part in ("train", "test"))
    assert (len(train), len(test), train & test) == (8, 2, set())
    assert (len(images["train"]), len(images["test"])) == (800, 200)


def test_a_large_folder_gives_centre_squares_split_by_its_own_folders(monkeypatch):
    monkeypatch.setattr(backgrounds, "ENOUGH", 3)
    files = {
        "x/train/a/1.png": flat(1),
        "x/train/b/2.png": flat(2),
        "x/val/a/3.png": saved(photo(3)),
    }
    images = load_backgrounds(folder_of("f", files)).images
    centre = np.asarray(photo(3))[:, 16:80].reshape(32, 2, 32, 2, 3).mean((1, 3))
    assert np.abs(images["test"] - centre).max() <= 0.5
    assert sorted(images["train"][:, 0, 0, 0]) == [1, 2]


def test_real_photos_give_varied_backgrounds(shared):
    loaded = load_backgrounds(shared("data/photos"))
    assert len({image.tobytes() for image in loaded.images["train"]}) > 700
    assert not loaded.info.published


def test_one_photo_is_too_few():
    with pytest.raises(SeqsymError, match="two different photos"):
        load_backgrounds(folder_of("f", {"a.png": flat(1), "b.png": flat(1)}))


def test_limits(monkeypatch):
    monkeypatch.setattr(photo_files, "MAX_PIXELS", 64 * 96 - 1)
    assert decode(saved(photo(0))) is None
    monkeypatch.setattr(photo_files, "MAX_FILES", 2)
    with pytest.raises(SeqsymError, match="over 2 files"):
        load_backgrounds(folder_of("f", {f"{n}.png": flat(n) for n in range(3)}))


def test_a_member_that_points_outside_its_archive_is_refused():
    with tarfile.open("photos.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../photo.png"))
    with pytest.raises(SeqsymError, match="points outside"):
        load_backgrounds("photos.tar")
