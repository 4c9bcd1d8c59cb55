import gzip
import hashlib
import random
import shutil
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

CONTENT = random.Random(0).randbytes(2**19)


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
    ("faults", "asked", "waited"),
    [
        ([], "first", []),
        ([503], "first second", []),
        ([403, 503], "first second second", [1]),
        ([503] * 6, "first second " * 3 + "first", [1, 2, 4]),
        *(([f, 404], "first second first", [1]) for f in (429, 408, "drop", "stall", "html")),
    ],
)
def test_every_mirror_is_tried_and_then_tried_again_after_ever_longer_pauses(
    remote, mirror, cache, faults, asked, waited
):
    mirror.faults = list(faults)
    assert (fetch([remote]) / "file.bin").read_bytes() == CONTENT
    assert mirror.requests == [f"/{name}/file.bin" for name in asked.split()]
    assert mirror.pauses == waited
    assert cached_files(cache) == ["file.bin"]


def test_a_file_that_no_mirror_has_is_not_waited_for(remote, mirror):
    mirror.files.clear()
    with pytest.raises(Unavailable, match="answered 404"):
        fetch([remote])
    assert (len(mirror.requests), mirror.pauses) == (2, [])


def serve_ranges(mirror, monkeypatch, body, ends, **headers):
    """Make the mirror honour `Range`, and break its first answers off at these bytes of the body.

    An end of None is an answer of 503. Return the list of the bytes that requests start from.
    """

    def answer(handler):
        starts.append(start := int(handler.headers.get("Range", "bytes=0-")[6:-1]))
        end, lacking = (ends.pop(0), 1) if ends else (len(body), 0)
        if end is None or start >= len(body):
            handler.send_error(503 if end is None else 416)
            return
        handler.send_response(206 if start else 200)
        for name, value in {"Content-Length": len(body) - start + lacking, **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body[start:end])

    starts = []
    monkeypatch.setattr(mirror.RequestHandlerClass, "do_GET", answer)
    return starts


@pytest.mark.parametrize(
    ("mirrors", "ends", "starts"),
    [
        pytest.param(1, [2**17, None, 2**18], [0, 2**17, 2**17, 2**18], id="cut twice"),
        pytest.param(1, [2**19], [0, 2**19, 0], id="cut after the last byte"),
        pytest.param(2, [2**17, 2**18], [0, 0, 2**17], id="each mirror has its own bytes"),
    ],
)
def test_a_download_goes_on_from_where_it_stopped(
    remote, mirror, monkeypatch, mirrors, ends, starts
):
    asked = serve_ranges(mirror, monkeypatch, CONTENT, list(ends))
    fetch([replace(remote, mirrors=remote.mirrors[:mirrors])])
    assert (remote.path.read_bytes(), asked) == (CONTENT, starts)


def test_an_answer_that_was_compressed_on_its_way_starts_again(remote, mirror, monkeypatch):
    packed, encoding = gzip.compress(CONTENT), {"Content-Encoding": "gzip"}
    asked = serve_ranges(mirror, monkeypatch, packed, [2**18], **encoding)
    fetch([replace(remote, mirrors=remote.mirrors[:1])])
    assert (remote.path.read_bytes(), asked) == (CONTENT, [0, 0])


def test_wrong_bytes_that_a_killed_download_left_are_dropped(remote, mirror, monkeypatch, cache):
    remote.path.parent.mkdir(parents=True)
    remote.path.with_name(".file.bin.0.partial").write_bytes(bytes(100))
    asked = serve_ranges(mirror, monkeypatch, CONTENT, [])
    fetch([replace(remote, mirrors=remote.mirrors[:1])])
    assert (remote.path.read_bytes(), asked) == (CONTENT, [100, 0])
    assert cached_files(cache) == ["file.bin"]


@pytest.mark.parametrize(
    ("fault", "cause"), [("html", "other than"), ("drop", "midway"), (403, "403")]
)
def test_nothing_bad_is_cached_and_the_message_says_what_to_do(remote, mirror, cache, fault, cause):
    mirror.faults = [fault] * 8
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
    fetch([replace(remote, mirrors=remote.mirrors[:1])])
    assert connection.create_connection is connect
    assert mirror.requests == ["/first/file.bin"]


def test_a_server_that_never_answers_is_asked_four_times_and_named(remote, mirror, monkeypatch):
    def silent(handler):
        mirror.requests.append(handler.path)
        mirror.closing.wait(10)

    monkeypatch.setattr(download, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(mirror.RequestHandlerClass, "do_GET", silent)
    with pytest.raises(Unavailable, match=r"first/file\.bin cannot be reached, or did not answer"):
        fetch([remote])
    wait_until(lambda: len(mirror.requests) >= 8)
    assert sorted(mirror.requests) == ["/first/file.bin"] * 4 + ["/second/file.bin"] * 4


@pytest.mark.parametrize(("asked", "waited"), [(3, 3), (86_400, 20), (0, 1), ("soon", 1)])
def test_a_busy_server_gets_the_pause_that_it_asks_for_up_to_a_limit(
    remote, mirror, monkeypatch, asked, waited
):
    def asking_for_a_pause(handler):
        handler.send_header("Retry-After", str(asked))
        end_headers(handler)

    end_headers = mirror.RequestHandlerClass.end_headers
    monkeypatch.setattr(mirror.RequestHandlerClass, "end_headers", asking_for_a_pause)
    mirror.faults = [429]
    fetch([replace(remote, mirrors=remote.mirrors[:1])])
    assert (mirror.pauses, mirror.requests) == ([waited], ["/first/file.bin"] * 2)


def test_the_offline_notice_names_every_source_that_is_missing(cli):
    said = cli("generate mnist-bg --count 1").stderr
    assert ("Cannot download mnist" in said, "Cannot download imagenette" in said) == (True, True)
