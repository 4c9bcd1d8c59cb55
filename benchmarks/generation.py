"""Time our generators against the way the paper's authors make data: frame by frame, with OpenCV.

All times are CPU time, so that other work on the machine disturbs them as little as it can.

Usage: python benchmarks/generation.py
"""

import colorsys
import hashlib
import io
import math
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch
from skimage.transform import resize
from webdataset import TarWriter

from seqsym.bench.machine import hardware
from seqsym.files import atomic_write
from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.generators.mnist.backgrounds import load_backgrounds
from seqsym.generators.mnist.digits import load_digits
from seqsym.generators.sequences import Sequences
from seqsym.shards.job import plan
from seqsym.shards.manifest import sample_key
from seqsym.shards.tars import tar_members
from seqsym.shards.write import write_dataset

ROUNDS = 5
AUTHORS_DATASETS = ("mnist", "mnist-bg")
UNAVOIDABLE = ("rendering", "hashing", "storing")

Work = Callable[[int], object]
"""A piece of work is a function that handles a given number of sequences."""


def frame_by_frame(name: str, count: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield training sequences as docs/formats.md defines them, in floats and frame by frame."""
    digits = load_digits("sample").images["train"]
    photos = load_backgrounds("sample").images["train"] if name == "mnist-bg" else None
    random = np.random.default_rng(0)
    for index in range(count):
        digit = resize(digits[index % len(digits)] / np.float32(255), (24, 24), anti_aliasing=False)
        digit = cv2.copyMakeBorder(digit, 4, 4, 4, 4, cv2.BORDER_CONSTANT)
        start = random.uniform([0, 0, -10, -10], [2 * math.pi, 1, 10, 10])
        velocity = random.uniform(-1, 1, 4) * [math.pi / 2, 0.25, 0, 0]
        velocity[2:] = (random.uniform(-10, 10, 2) - start[2:]) / 8
        frames = []
        for t in range(3):
            angle, hue, x, y = start + t * velocity
            cos, sin = math.cos(angle), math.sin(angle)
            zoom = 1 + 2 * sin / math.sqrt(2048)
            turn = np.array([[cos, sin, 16], [-sin, cos, 16], [0, 0, 1]])
            place = np.array([[zoom, 0, -16 * zoom - x], [0, zoom, -16 * zoom - y], [0, 0, 1]])
            grey = cv2.warpPerspective(digit, np.linalg.inv(turn @ place), (32, 32))
            frame = grey[..., None] * np.array(colorsys.hsv_to_rgb(hue % 1, 1, 1), np.float32)
            if photos is not None:
                dark = frame.sum(axis=2, keepdims=True) < 0.3
                frame = np.minimum(
                    frame + dark * (photos[index % len(photos)] / np.float32(255)), 1
                )
            frames.append(frame)
        yield np.stack(frames), {"start": start.tolist(), "velocity": velocity.tolist()}


def microseconds(work: Work, count: int) -> float:
    """Return the CPU time that `work` takes for one sequence, in all threads and in the kernel."""
    began = time.process_time()
    work(count)
    return (time.process_time() - began) / count * 1e6


def in_turns(works: dict[str, tuple[Work, int]]) -> dict[str, float]:
    """Return the median `microseconds` of each piece of work, done for its count of sequences.

    They take turns, so that all meet the same machine. A first small round compiles and fills the
    caches, and does not count.
    """
    for work, _ in works.values():
        work(100)
    rounds = [[microseconds(*each) for each in works.values()] for _ in range(ROUNDS)]
    return dict(zip(works, map(median, zip(*rounds, strict=True)), strict=True))


def rendering(sequences: Sequences) -> Work:
    return lambda count: sum(len(sequences.batch(c).frames) for c in sequences.chunks(count))


def in_memory(name: str) -> None:
    """Time rendering alone, beside the authors' way if they have such a dataset."""
    sequences = load_data(load_recipe(name), Locations("sample", "sample")).split("train")
    works = {"seqsym": (rendering(sequences), 10_000)}
    if name in AUTHORS_DATASETS:
        works["theirs"] = (lambda count: sum(1 for _ in frame_by_frame(name, count)), 1500)
    times = in_turns(works)
    print(f"{name} in memory: {times['seqsym']:.0f} µs a sequence{against_theirs(times)}")


def against_theirs(times: dict[str, float]) -> str:
    if "theirs" not in times:
        return ""
    return f", against {times['theirs']:.0f} µs: {times['theirs'] / times['seqsym']:.1f} times"


def to_shards(name: str) -> None:
    """Time the writing of a dataset's folder by one worker, and the steps that it cannot avoid."""
    data = load_data(load_recipe(name), Locations("sample", "sample"))

    def ours(count: int) -> None:
        with TemporaryDirectory() as folder:
            write_dataset(data, plan(data, ["train"], count=count), Path(folder), workers=1)

    def theirs(count: int) -> None:
        with TemporaryDirectory() as folder, TarWriter(f"{folder}/train.tar") as tar:
            for index, (frames, labels) in enumerate(frame_by_frame(name, count)):
                pixels = (255 * frames).round().astype(np.uint8)
                tar.write({"__key__": f"{index:09d}", "npy": pixels, "json": labels})

    steps = bare_steps(data.split("train"))
    times = in_turns(
        {"seqsym": (ours, 20_000), "theirs": (theirs, 3000)}
        | {step: (work, 4096) for step, work in steps.items()}
    )
    print(f"{name} to shards: {times['seqsym']:.0f} µs a sequence{against_theirs(times)}")
    for step in steps:
        print(f"  {step}: {times[step]:.1f} µs")
    limit = times["theirs"] / sum(times[step] for step in UNAVOIDABLE)
    print(f"  With no work but {', '.join(UNAVOIDABLE)}, the ratio would be {limit:.1f}.")


def bare_steps(sequences: Sequences) -> dict[str, Work]:
    """Return the steps of writing a shard, each made to run alone on one chunk again and again."""
    batch = sequences.batch(next(sequences.chunks()))
    frames, labels = batch.frames.numpy(), batch.labels_as_json()
    keys = [sample_key("train", index) for index in range(len(labels))]
    content = tar_members(keys, labels, frames, "npy")

    def repeated(step: Callable[[], object]) -> Work:
        def work(count: int) -> None:
            for _ in range(round(count / len(keys))):
                step()

        return work

    def hashing() -> None:
        """Hash the frames and labels for the fingerprint, and the file for the manifest."""
        for piece in (frames.data, b"".join(labels), content):
            hashlib.sha256(piece)

    def storing(count: int) -> None:
        with TemporaryDirectory() as folder, atomic_write(Path(folder, "train.tar")) as file:
            repeated(lambda: file.write(content))(count)

    def with_tarfile() -> None:
        with tarfile.open(os.devnull, "w", format=tarfile.USTAR_FORMAT) as tar:
            for key, text, pixels in zip(keys, labels, frames, strict=True):
                for ending, body in (("json", text), ("npy", pixels.tobytes())):
                    member = tarfile.TarInfo(f"{key}.{ending}")
                    member.size = len(body)
                    tar.addfile(member, io.BytesIO(body))

    return {
        "rendering": rendering(sequences),
        "hashing": repeated(hashing),
        "storing": storing,
        "labels as JSON": repeated(batch.labels_as_json),
        "tar members": repeated(lambda: tar_members(keys, labels, frames, "npy")),
        "tar members, if tarfile made them": repeated(with_tarfile),
    }


def scaling() -> None:
    """Time the whole command. It has one worker, so one process's peak memory is the total."""
    for count in (20_000, 200_000):
        with TemporaryDirectory() as folder:
            words = f"-m seqsym generate mnist-bg --source sample --split train --count {count}"
            command = [sys.executable, *words.split(), "--workers", "1", "--out", folder]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                used = os.wait4(process.pid, 0)[2]
            seconds, mebibytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
            print(f"generate, {count:,} sequences: {seconds:.1f} s, {mebibytes:.0f} MiB")


def main() -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    print(hardware(torch.device("cpu")))
    scaling()  # This comes first, because a child's peak memory starts from its parent's.
    for name in (*AUTHORS_DATASETS, "mnist-leaves", "solids"):
        in_memory(name)
    for name in AUTHORS_DATASETS:
        to_shards(name)


if __name__ == "__main__":
    main()
