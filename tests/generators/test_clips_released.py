"""Stored shards of clips open. Sources that were read rightly keep their bytes and identity.

Each archive holds tiny sources, and the shards that GENERATE wrote from them in its release,
without the previews.
"""

import tarfile
from pathlib import Path

import pytest
from clip_files import recipe
from helpers import read_json

import seqsym
from seqsym.generators.clips.source import load_clips

GENERATE = "generate clips --set size=8 --split train --split val --split test --count 6"
RIGHT = {
    "32935fa": ["labelled.npz", "deep.h5", "classes", "filed", "microscope"],
    "00dfc20": ["previews", "grey", "equal.npy", "groups.npz"],
}


def opened_shards(cli, release, source):
    with tarfile.open(Path(__file__).parents[1] / f"released/clips-{release}.tar.xz") as archive:
        archive.extractall(filter="data")
    cli("verify", stored := Path("shards", Path(source).stem))
    assert seqsym.dataset(stored, "train")[:].frames.any()
    return stored


@pytest.mark.parametrize(("release", "source"), [(r, s) for r in RIGHT for s in RIGHT[r]])
def test_a_source_that_was_read_rightly_gives_the_same_bytes_and_identity(cli, release, source):
    stored = opened_shards(cli, release, source)
    cli(GENERATE, f"--source sources/{source} --out today")
    then, now = (read_json(Path(folder, "manifest.json")) for folder in (stored, "today"))
    now["sources"]["clips"].pop("skipped", None)
    for key in ("recipe", "sources", "splits"):
        assert now[key] == then[key]
    for shard in stored.glob("*.tar"):
        assert Path("today", shard.name).read_bytes() == shard.read_bytes()


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("gaps", "misread, with gaps"),
        ("worded", "train and test folders ignored"),
        ("copies", "clips of one recording, in both training and testing"),
        ("parts", "may be parts of one recording.*read without that setting"),
    ],
)
def test_a_source_that_was_misread_is_not_taken_for_the_stored_data(cli, source, why):
    manifest = read_json(opened_shards(cli, "00dfc20", source) / "manifest.json")
    with pytest.raises(seqsym.SeqsymError, match=why):
        load_clips(f"sources/{source}", recipe(), [manifest["sources"]["clips"]["sha256"]])
