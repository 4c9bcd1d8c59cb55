import hashlib
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import read_json

from seqsym.generators.catalog import built_in, load_data, published_fingerprint
from seqsym.generators.data import Locations
from seqsym.generators.fingerprint import fingerprint
from seqsym.generators.mnist import backgrounds
from seqsym.generators.recipe import SPLITS

QUICK = ["val", "probe-test"]  # Between them, these two splits take every branch of the draw.
OTHERS = pytest.param([name for name in SPLITS if name not in QUICK], marks=pytest.mark.slow)


@pytest.mark.parametrize("splits", [QUICK, OTHERS], ids="+".join)
@pytest.mark.parametrize("source", ["sample", "mnist"])
@pytest.mark.parametrize(
    "name", [name for name in built_in() if name.startswith("mnist")] + ["solids"]
)
def test_every_split_has_its_published_fingerprint(name, source, splits, shared):
    location = "sample" if source == "sample" else shared("data/mnist")
    data = load_data(built_in()[name], Locations(location, "sample"))
    sources = data.sources
    assert all(info.published for info in sources.values()), (
        "a source decodes differently: not our change"
    )
    for split in (split for split in splits if data.recipe.has(SPLITS[split])):
        found = fingerprint(data.split(split))
        assert found.frames_and_labels == published_fingerprint(name, "frames", sources, split), (
            split
        )
        if source == "mnist" and len(sources) > 1:
            assert found.labels == published_fingerprint(name, "labels", sources, split)


def test_the_fingerprint_is_computed_as_the_formats_page_says(cli):
    cli("generate mnist --source sample --split long --count 3 --out d")
    whole = hashlib.sha256()
    with tarfile.open("d/long-000000.tar") as tar:
        for index in range(3):
            labels = json.load(tar.extractfile(f"long-{index:09d}.json"))
            frames = np.load(io.BytesIO(tar.extractfile(f"long-{index:09d}.npy").read()))
            text = json.dumps(labels, sort_keys=True, separators=(",", ":"))
            whole.update(hashlib.sha256(text.encode()).digest())
            whole.update(hashlib.sha256(b"20x32x32x3:" + frames.tobytes()).digest())
    assert read_json("d/manifest.json")["splits"]["long"]["fingerprint"] == whole.hexdigest()


def test_verify_names_a_changed_decoder_as_the_cause(cli, monkeypatch):
    cli("generate mnist-bg --source sample --split val --out same")
    assert "the fingerprint is the published one" in cli("verify same").stdout

    decode = backgrounds.decode
    monkeypatch.setattr(backgrounds, "decode", lambda content: decode(content) | 1)
    monkeypatch.setattr(backgrounds, "_sample", backgrounds._sample.__wrapped__)
    cli("generate mnist-bg --source sample --split val --out drifted")
    result = cli.invoke("verify", Path("drifted"))
    assert result.exit_code == 1
    assert "sample-photos decoded to other pixels" in result.stdout
