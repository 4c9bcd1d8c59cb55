import hashlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import read_json, wait_until
from PIL import Image
from urllib3.util import connection

from seqsym.generators.mnist import backgrounds
from seqsym.sources import download
from seqsym.sources.download import Remote, fetch
from seqsym.sources.source import Unavailable

CONTENT = bytes(range(256)) * 1000


@pytest.fixture
def remote(mirror, monkeypatch):
    monkeypatch.delenv("SEQSYM_MIRROR")
    monkeypatch.setattr(download, "STALL_SECONDS", 0.5)
    mirror.files["file.bin"] = CONTENT
    mirrors = (f"{mirror.url}/first/", f"{mirror.url}/second")
    return Remote("thing", "file.bin", mirrors, 10**6, lambda path: path.read_bytes() == CONTENT)


def cached_files(cache):
    return [path.name for path in cache.rglob("*") if path.is_file() and path.name != ".lock"]


@pytest.mark.parametrize(
    ("faults", "served_by"),
    [([], "first"), ([403], "second"), ([503, 503], "second"), (["html", "html"], "second")]
    + [([fault], "first") for fault in (503, 429, 408, "drop", "stall")],
)
def test_a_retry_or_the_next_mirror_is_tried(remote, mirror, cache, faults, served_by):
    mirror.faults = list(faults)
    assert (fetch([remote]) / "file.bin").read_bytes() == CONTENT
    assert mirror.requests[-1] == f"/{served_by}/file.bin"
    assert cached_files(cache) == ["file.bin"]


@pytest.mark.parametrize(
    ("fault", "cause"), [("html", "other than"), ("drop", "midway"), (403, "403")]
)
def test_nothing_bad_is_cached_and_the_message_says_what_to_do(remote, mirror, cache, fault, cause):
    mirror.faults = [fault] * 4
    with pytest.raises(Unavailable, match=cause) as error:
        fetch([remote])
    assert f"put in {cache / 'thing'}:\n  {mirror.url}/first/file.bin" in str(error.value)
    assert cached_files(cache) == []


def test_an_endless_answer_is_cut_short(remote):
    with pytest.raises(Unavailable, match="more than the file should hold"):
        fetch([replace(remote, max_bytes=1000)])


def test_a_cut_off_file_in_the_cache_is_replaced(remote):
    remote.path.parent.mkdir(parents=True)
    remote.path.write_bytes(CONTENT[:100])
    fetch([remote])
    assert remote.path.read_bytes() == CONTENT


def test_two_fetches_at_once_download_once(remote, mirror):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fetch, [[remote]] * 2))
    assert len(mirror.requests) == 1


def test_a_cache_that_cannot_be_written_is_named(remote, cache):
    cache.write_text("a file is in the way")
    with pytest.raises(Unavailable, match="Cannot download thing"):
        fetch([remote])


def test_offline_asks_no_server(remote, mirror, monkeypatch):
    monkeypatch.setenv("SEQSYM_OFFLINE", "1")
    with pytest.raises(Unavailable, match="SEQSYM_OFFLINE"):
        fetch([remote])
    assert mirror.requests == []


def test_fetched_mnist_is_then_used_offline(cli, mirror, shared, monkeypatch):
    mirror.files = {path.name: path.read_bytes() for path in shared("data/mnist").iterdir()}
    assert "not at hand: seqsym fetch mnist" in cli("list").stdout
    cli("fetch mnist")
    monkeypatch.setenv("SEQSYM_OFFLINE", "1")
    assert "seqsym fetch mnist" not in cli("list").stdout
    cli("generate mnist --count 2")
    assert read_json("data/mnist/manifest.json")["sources"]["digits"]["name"] == "mnist"


def test_the_standard_photos_are_decoded_once(mirror, monkeypatch):
    for number, part in enumerate(["train", "val"]):
        Path(f"set/{part}/n01").mkdir(parents=True)
        Image.new("RGB", (160, 200), (number * 90,) * 3).save(f"set/{part}/n01/photo.JPEG")
    archive = Path(shutil.make_archive("set", "gztar", ".", "set")).read_bytes()
    mirror.files["imagenette2-160.tgz"] = archive
    monkeypatch.setattr(backgrounds, "IMAGENETTE_MD5", hashlib.md5(archive).hexdigest())
    monkeypatch.setattr(backgrounds, "ENOUGH", 2)
    first = backgrounds.load_backgrounds(None)
    assert (first.info.name, first.info.published) == ("imagenette", True)
    assert first.images["test"].mean() == pytest.approx(90, abs=1)
    assert backgrounds.load_backgrounds("set.tar.gz").info == first.info
    monkeypatch.delattr(backgrounds, "decode")
    assert backgrounds.load_backgrounds(None).info == first.info


def test_generate_goes_on_with_the_sample_and_says_so(cli, mirror):
    result = cli("generate mnist-bg --digits 4 --count 2")
    assert "answered 404" in result.stderr
    assert "Going on with the embedded sample" in result.stderr
    manifest = read_json("data/mnist-bg-4-sample/manifest.json")
    assert manifest["sample"]
    assert [s["name"] for s in manifest["sources"].values()] == ["sample-digits", "sample-photos"]


def test_a_connection_that_times_out_is_tried_again(remote, mirror, monkeypatch):
    def timing_out_once(*given, **named):
        monkeypatch.setattr(connection, "create_connection", connect)
        raise TimeoutError

    connect = connection.create_connection
    monkeypatch.setattr(connection, "create_connection", timing_out_once)
    fetch([remote])
    assert connection.create_connection is connect
    assert mirror.requests == ["/first/file.bin"]


def test_a_server_that_never_answers_is_asked_twice_and_named(remote, mirror, monkeypatch):
    def silent(handler):
        mirror.requests.append(handler.path)
        mirror.closing.wait(10)

    monkeypatch.setattr(download, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(mirror.RequestHandlerClass, "do_GET", silent)
    with pytest.raises(Unavailable, match=r"first/file\.bin cannot be reached, or did not answer"):
        fetch([remote])
    wait_until(lambda: len(mirror.requests) >= 4)
    assert sorted(mirror.requests) == ["/first/file.bin"] * 2 + ["/second/file.bin"] * 2


@pytest.mark.parametrize(("asked", "waited"), [(3, 3), (86_400, 20)])
def test_a_busy_server_gets_the_pause_that_it_asks_for_up_to_a_limit(
    remote, mirror, monkeypatch, asked, waited
):
    def asking_for_a_pause(handler):
        handler.send_header("Retry-After", str(asked))
        end_headers(handler)

    end_headers, pauses = mirror.RequestHandlerClass.end_headers, []
    monkeypatch.setattr(mirror.RequestHandlerClass, "end_headers", asking_for_a_pause)
    monkeypatch.setattr(download, "STALL_SECONDS", 20.0)
    monkeypatch.setattr(time, "sleep", pauses.append)
    mirror.faults = [429]
    fetch([remote])
    assert (pauses, mirror.requests) == ([waited], ["/first/file.bin"] * 2)


def test_the_offline_notice_names_every_source_that_is_missing(cli):
    said = cli("generate mnist-bg --count 1").stderr
    assert ("Cannot download mnist" in said, "Cannot download imagenette" in said) == (True, True)
