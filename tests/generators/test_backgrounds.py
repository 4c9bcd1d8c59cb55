import gzip
import io
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from seqsym import SeqsymError
from seqsym.generators.mnist import backgrounds
from seqsym.generators.mnist.backgrounds import load_backgrounds
from seqsym.sources import pictures
from seqsym.sources.pictures import decode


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
    monkeypatch.setattr(pictures, "MAX_PIXELS", 64 * 96 - 1)
    assert decode(saved(photo(0))) is None
    monkeypatch.setattr(pictures, "MAX_FILES", 2)
    with pytest.raises(SeqsymError, match="over 2 files"):
        load_backgrounds(folder_of("f", {f"{n}.png": flat(n) for n in range(3)}))


def test_a_member_that_points_outside_its_archive_is_refused():
    with tarfile.open("photos.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../photo.png"))
    with pytest.raises(SeqsymError, match="points outside"):
        load_backgrounds("photos.tar")


def test_linked_folders_count_and_a_circle_of_links_ends(few_crops):
    clean = folder_of("clean", {f"{n}.png": saved(photo(n)) for n in range(3)})
    Path("linked").mkdir()
    for name, target in (("class", clean), ("again", "linked"), ("gone.jpg", "nowhere")):
        Path("linked", name).symlink_to(Path(target).absolute())
    assert load_backgrounds("linked").info == load_backgrounds(clean).info


def test_the_authors_tensors_keep_their_pixels_and_their_parts(cli):
    levels = torch.randint(256, (7, 3, 32, 32))
    torch.save(levels[:5] / 255, "train_dat.pt")
    torch.save(list(levels[5:] / 255), "test_dat.pt", _use_new_zipfile_serialization=False)
    found = load_backgrounds(".")
    for part, expected in (("train", levels[:5]), ("test", levels[5:])):
        assert sorted(found.images[part].tolist()) == sorted(expected.movedim(1, -1).tolist())
    assert load_backgrounds("test_dat.pt").info == found.info
    printed = cli("generate mnist-bg --source sample --backgrounds train_dat.pt --count 2")
    assert "not standard" in printed.stderr


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no test_dat.pt"),
        ([Trap()], "is not a tensor"),
        (torch.zeros(0, 3, 32, 32), "no photo"),
        (torch.zeros(2, 32, 32, 3), "3 × 32 × 32"),
        (torch.full((2, 3, 32, 32), -0.5), "from 0 to 1"),
        (torch.full((2, 3, 32, 32), torch.nan), "from 0 to 1"),
    ],
)
def test_other_tensors_are_explained_and_no_code_in_them_runs(content, cause):
    torch.save(torch.zeros(2, 3, 32, 32), "train_dat.pt")
    if content is not None:
        torch.save(content, "test_dat.pt")
    with pytest.raises(SeqsymError, match=cause):
        load_backgrounds(".")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("i4", 255), ("u2", 4095), ("i4", 2**31 - 1)]
)
def test_grey_of_any_depth_is_not_black(dtype, white):
    levels = np.linspace(0, 1, 64 * 96).reshape(64, 96)
    decoded = decode(saved(Image.fromarray((levels * white).astype(dtype)), "TIFF"))
    assert np.abs(decoded[..., 0] - 255 * levels).max() <= 1.5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_whatever_its_other_tags(orientation):
    def with_tags(*entries):
        rows = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + rows + bytes(4)
        return saved(photo(0), "JPEG", exif=exif)

    turn, resolution_as_text = (274, 3, 1, bytes([orientation, 0, 0, 0])), (282, 2, 3, b"72")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(with_tags(turn))))
    assert np.array_equal(decode(with_tags(turn, resolution_as_text)), np.asarray(upright))


@pytest.mark.usefixtures("few_crops")
def test_every_name_for_a_held_out_folder_is_held_out_and_the_split_is_told(capsys):
    names = ["Train"] * 4 + ["valid", "validation", "test"]
    found = load_backgrounds(
        folder_of("a", {f"{name}/{n}.png": flat(n) for n, name in enumerate(names)})
    )
    assert set(np.unique(found.images["test"])) == {4, 5, 6}
    assert "4 to train on, and 3 to test on (by their train and val" in capsys.readouterr().err


@pytest.mark.usefixtures("few_crops")
def test_imagenets_tar_of_tars_is_read_up_to_each_classs_share(monkeypatch, capsys):
    for kind in range(2):
        folder = folder_of(
            f"flat/n{kind}", {f"{n}.JPEG": saved(photo(3 * kind + n)) for n in range(3)}
        )
        shutil.make_archive(f"classes/n{kind}", "tar", folder)
    outer, expected = shutil.make_archive("train", "tar", "classes"), load_backgrounds("flat").info
    assert load_backgrounds(outer).info == load_backgrounds("classes").info == expected
    monkeypatch.setattr(pictures, "MAX_FILES", 5)
    load_backgrounds(outer)
    assert "the first 2 files are used" in capsys.readouterr().err


@pytest.mark.parametrize("folders", [("train", "valid"), ("train_set", "test_set")])
def test_a_stored_run_gets_the_split_that_it_had(few_crops, folders):
    Path("flat").mkdir()
    for number in range(6):
        Path("filed", folder := folders[number // 4]).mkdir(parents=True, exist_ok=True)
        for place in ("flat", f"filed/{folder}"):
            photo(number).save(f"{place}/{number}.png")
    first, today = (load_backgrounds(place).info for place in ("flat", "filed"))
    assert first != today
    assert load_backgrounds("filed", [first.sha256]).info == first
    assert load_backgrounds("filed", ["0" * 64]).info == today


def test_a_stray_photo_does_not_undo_the_folders_and_a_lone_train_folder_is_no_split(few_crops):
    files = {f"{name}/{n}.png": flat(n) for n, name in enumerate(["train"] * 3 + ["test"] * 2)}
    clean = load_backgrounds(folder_of("a", files)).info
    assert load_backgrounds(folder_of("a", {"logo.png": flat(9)})).info == clean
    trips = {"train_trip/1.png": flat(1), "beach/2.png": flat(2)}
    flattened = {Path(name).name: content for name, content in trips.items()}
    assert (
        load_backgrounds(folder_of("b", trips)).info
        == load_backgrounds(folder_of("c", flattened)).info
    )


def test_a_stray_file_beside_imagenets_tars_changes_nothing(few_crops):
    Path("one").mkdir()
    for number in range(3):
        photo(number).save("one/a.png")
        shutil.make_archive(f"tars/n{number}", "tar", "one")
    clean = load_backgrounds("tars").info
    Path("tars/Thumbs.db").write_bytes(b"\0")
    assert load_backgrounds("tars").info == clean


def test_a_sound_archive_that_is_not_read_is_not_to_be_downloaded_again():
    Path("one").mkdir()
    photo(0).save("one/a.png")
    content = bytearray(Path(shutil.make_archive("a", "zip", "one")).read_bytes())
    Path("a.zip.gz").write_bytes(gzip.compress(content))
    # This marks the member as compressed with Deflate64, which Python lacks.
    content[content.rindex(b"PK\1\2") + 10] = 9
    Path("a.zip").write_bytes(content)
    for name in ("a.zip", "a.zip.gz"):
        with pytest.raises(SeqsymError, match=r"(?i)unpack") as raised:
            load_backgrounds(name)
        assert "again" not in str(raised.value)
