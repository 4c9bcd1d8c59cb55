"""Clips are read in little memory, into a cache that stays right and does not grow."""

import errno
import os
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from clip_files import are, clip, load, made, splits, write_pages, write_video

from seqsym import SeqsymError
from seqsym.generators.clips import arrays, decoders, read, source
from seqsym.generators.clips import cache as clips_cache

FIVE = np.stack([clip(number) for number in range(5)])


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")


@pytest.mark.parametrize("form", ["mkv", "tif", "npz"])
def test_memory_does_not_grow_with_a_clips_length(monkeypatch, form):
    monkeypatch.setattr(arrays, "VALUES_AT_ONCE", 50_000)
    frames = np.zeros((160, 128, 128, 3), np.uint8) + 99
    write = {"mkv": write_video, "tif": write_pages, "npz": np.savez_compressed}[form]
    for number, length in enumerate([160, 4, 5]):
        write(made(f"own/{number}.{form}"), frames[:length])
    tracemalloc.start()
    clips = load(size=128)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert clips.lengths.tolist() == [160, 4, 5]
    assert peak < frames.nbytes / 4


def test_an_untouched_source_is_decoded_once(monkeypatch):
    np.save("a.npy", FIVE)
    load("a.npy")
    monkeypatch.setattr(source, "write_source", lambda *_: pytest.fail("It was read again."))
    assert are(load("a.npy"), FIVE)


def test_links_that_move_between_train_and_test_are_seen():
    for number, folder in enumerate(["test", "train", "train", "train"]):
        write_pages(f"store/{number}.gif", clip(number))
        made(f"own/{folder}/{number}.gif").symlink_to(Path(f"store/{number}.gif").absolute())
    assert splits(load())["test"] == {0}
    Path("own/train/1.gif").rename("own/test/1.gif")
    assert splits(load())["test"] == {0, 1}


def test_an_edit_behind_an_hdf5_link_is_seen():
    with h5py.File("a.h5", "w") as file:
        file["frames"] = h5py.ExternalLink("b.h5", "x")
    for frames in (FIVE, 255 - FIVE):
        with h5py.File("b.h5", "w") as file:
            file["x"] = frames
        assert are(load("a.h5"), frames)


def test_a_touched_or_edited_source_replaces_its_copy(cache):
    np.savez("a.npz", frames=FIVE)
    in_use, before = pickle.dumps(load("a.npz")), files_in(cache)
    os.utime("a.npz", (1, 1))
    load("a.npz")
    assert files_in(cache) == before
    assert are(pickle.loads(in_use), FIVE)

    np.savez("a.npz", frames=255 - FIVE)
    assert are(load("a.npz"), 255 - FIVE)
    assert len(files_in(cache)) == len(before)
    with pytest.raises(SeqsymError, match="while they were in use"):
        are(pickle.loads(in_use), FIVE)


DAMAGES = {
    "lost": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-30]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("file", ["index.npz", "frames.uint8", "actions.float32", "clips.json"])
def test_a_damaged_entry_is_written_again(cache, damage, file):
    for number, frames in enumerate(FIVE):
        np.savez(made(f"own/{number}.npz"), frames=frames, actions=np.ones((3, 4)))
    info = load().info
    DAMAGES[damage](*cache.glob(f"clips/*/*{file}"))
    clips = load()
    assert clips.info == info
    assert are(clips, FIVE)
    assert clips.actions(np.arange(5), np.zeros(5, int), 4).all()
    assert clips.origin(4, 0).file.name == "4.npz"


def test_what_a_kill_left_is_cleared(cache):
    np.save("a.npy", FIVE)
    folder = load("a.npy").entry.folder
    (folder / "index.npz").rename(made(folder / ".unfinished/frames.uint8"))
    assert are(load("a.npy"), FIVE)
    assert not (folder / ".unfinished").exists()


def test_an_unpacked_npz_never_has_a_name_that_a_kill_could_leave(cache, monkeypatch):
    np.savez("a.npz", frames=FIVE)
    seen = []
    monkeypatch.setattr(read, "check_disk", lambda *_: seen.append(files_in(cache)))
    assert are(load("a.npz"), FIVE)
    assert seen == [[]]


def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.write_text("A file stands where the cache should be.")
    np.savez("a.npz", frames=FIVE)
    with pytest.raises(SeqsymError, match="set SEQSYM_CACHE"):
        load("a.npz")


@pytest.mark.parametrize(
    ("form", "call"),
    [
        ("npz", "shutil.copyfileobj"),
        ("npy", "numpy.lib.format.open_memmap"),
        ("gif", "PIL.Image.open"),
        ("gif", f"{decoders.__name__}.upright_values"),
        ("mkv", "av.open"),
    ],
)
@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "full"), OSError(errno.EIO, "I/O"), MemoryError()]
)
def test_an_error_of_the_system_is_no_verdict_on_a_file(monkeypatch, form, call, error):
    def fail(*_, **__):
        raise error

    write = {"npz": np.savez, "npy": np.save, "gif": write_pages, "mkv": write_video}[form]
    for number, frames in enumerate(FIVE):
        write(made(f"own/{number}.{form}"), frames)
    with monkeypatch.context() as patch:
        patch.setattr(call, fail)
        with pytest.raises(SeqsymError, match=r"Errno.*Mend that"):
            load()
    assert are(load(), FIVE)


def test_a_full_disk_is_named_and_leaves_nothing(cache):
    def write(folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(SeqsymError, match=r"No space left on device.*SEQSYM_CACHE"):
        clips_cache.cached("key", "state", write)
    assert files_in(cache) == []
