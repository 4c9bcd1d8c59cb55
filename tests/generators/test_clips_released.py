"""Clips that the release 32935fa read rightly keep their frames, their labels and their identity.

clips-32935fa.tar.xz holds five tiny sources, and the shards that GENERATE wrote from each of them
in that release, without the previews.
"""

import tarfile
from pathlib import Path

import pytest
from helpers import read_json

import seqsym

ARCHIVE = Path(__file__).parents[1] / "released/clips-32935fa.tar.xz"
GENERATE = "generate clips --set size=8 --split train --split val --split test --count 6"


@pytest.mark.parametrize("source", ["labelled.npz", "deep.h5", "classes", "filed", "microscope"])
def test_shards_open_and_their_source_gives_the_same_bytes_and_identity(cli, source):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    stored = Path("shards", Path(source).stem)
    cli("verify", stored)
    assert seqsym.dataset(stored, "train")[:].frames.any()

    cli(GENERATE, f"--source sources/{source} --out today")
    then, now = (read_json(Path(folder, "manifest.json")) for folder in (stored, "today"))
    for key in ("recipe", "sources", "splits"):
        assert now[key] == then[key]
    for shard in stored.glob("*.tar"):
        assert Path("today", shard.name).read_bytes() == shard.read_bytes()
