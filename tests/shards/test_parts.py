"""These tests cover `generate --part`, which shares one job among several processes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import contents

from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.shards.job import FolderLock, Share, plan
from seqsym.shards.write import write_dataset

GENERATE = "generate mnist --source sample --count 10 --shard-size 4"


@pytest.fixture
def whole(cli):
    cli(GENERATE, "--out whole")
    return contents("whole")


@pytest.mark.parametrize("parts", [["2/2", "1/2"], ["0/3", "1/3", "2/3"], ["1/2", "2/4", "4/4"]])
def test_the_manifest_comes_with_the_last_part(cli, whole, parts):
    for part in parts[:-1]:
        assert "The last part" in cli(GENERATE, "--out d --part", part).stdout
        assert {} != contents("d") != whole
        assert "unfinished" in cli.refuses("verify d")
    cli(GENERATE, "--out d --part", parts[-1])
    assert contents("d") == whole
    cli(GENERATE, "--out d --part", parts[0])  # as a requeued job would
    assert contents("d") == whole
    cli("verify d")


def test_parts_at_once_and_more_of_them_than_shards(whole):
    data = load_data(load_recipe("mnist"), Locations("sample"))
    job = plan(data, count=10, shard_size=4)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda n: write_dataset(data, job, Path("d"), 1, Share(n, 12)), range(1, 13)))
    assert contents("d") == whole
    assert not Path("d/.unfinished").exists()


def test_a_part_at_work_is_left_alone(cli, whole):
    cli(GENERATE, "--out d --part 1/2")
    with FolderLock(Path("d"), Share(1, 2)) as lock:
        with lock.joining():
            (half_written := Path("d/.train-000000.tar.1.partial")).touch()
        for clash in ("--part 1/2", "--part 2/3", ""):
            assert "Another seqsym process" in cli.refuses(GENERATE, "--out d", clash)
        assert "The last part" in cli(GENERATE, "--out d --part 2/2").stdout
        assert half_written.exists()
    cli(GENERATE, "--out d --part 2/2")
    assert contents("d") == whole
    assert not half_written.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--part 3/2", "I from 1 to N"),
        ("--part 1/0", "I from 1 to N"),
        ("--part 1/2 --slurm test", "Omit --part"),
        ("--part 1/2", "Cannot download mnist"),  # and no falling back on the sample
    ],
)
def test_mistakes(cli, options, cause):
    assert cause in cli.refuses("generate mnist", options)
    assert not Path("data").exists()


def test_a_part_of_another_job_is_refused(cli):
    cli(GENERATE, "--out d --part 1/2")
    assert "seed is 0 there" in cli.refuses(GENERATE, "--out d --part 2/2 --seed 1")
