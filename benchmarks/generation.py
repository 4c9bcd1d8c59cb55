"""The MNIST family against the way its authors make it: frame by frame, with OpenCV.

Usage: python benchmarks/generation.py
"""

import colorsys
import math
import os
import subprocess
import sys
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
from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.generators.mnist.backgrounds import load_backgrounds
from seqsym.generators.mnist.digits import load_digits
from seqsym.shards.job import plan
from seqsym.shards.write import write_dataset

ROUNDS = 3


def frame_by_frame(name: str, count: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Training sequences by docs/formats.md's definition, in floats, one frame at a time."""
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


def rate(
    work: Callable[[int], object], count: int, clock: Callable[[], float] = time.perf_counter
) -> float:
    began = clock()
    work(count)
    return count / (clock() - began)


def compare(title: str, ours: Callable[[int], object], loop: Callable[[int], object]) -> None:
    """In turns, so that both meet the same machine. The first round only warms them up."""
    _, *rounds = [(rate(ours, 20_000), rate(loop, 2000)) for _ in range(1 + ROUNDS)]
    fast, slow = map(median, zip(*rounds, strict=True))
    print(f"{title}: {fast:,.0f} sequences a second, against {slow:,.0f}: {fast / slow:.1f} times")


def in_memory(name: str) -> None:
    sequences = load_data(load_recipe(name), Locations("sample", "sample")).split("train")
    compare(
        f"{name} in memory, one core",
        lambda count: sum(len(sequences.batch(chunk).frames) for chunk in sequences.chunks(count)),
        lambda count: sum(1 for _ in frame_by_frame(name, count)),
    )


def drawn(name: str) -> None:
    """These have no baseline, since the authors have no such data."""
    sequences = load_data(load_recipe(name), Locations("sample")).split("train")
    _, *rates = (
        rate(
            lambda count: sum(len(sequences.batch(c).frames) for c in sequences.chunks(count)),
            10_000,
        )
        for _ in range(1 + ROUNDS)
    )
    print(f"{name} in memory, one core: {median(rates):,.0f} sequences a second")


def to_shards(name: str) -> None:
    data = load_data(load_recipe(name), Locations("sample", "sample"))

    def ours(count: int) -> None:
        with TemporaryDirectory() as folder:
            write_dataset(data, plan(data, ["train"], count=count), Path(folder))

    def loop(count: int) -> None:
        with TemporaryDirectory() as folder, TarWriter(f"{folder}/train.tar") as tar:
            for index, (frames, labels) in enumerate(frame_by_frame(name, count)):
                pixels = (255 * frames).round().astype(np.uint8)
                tar.write({"__key__": f"{index:09d}", "npy": pixels, "json": labels})

    compare(f"{name} to shards, two cores", ours, loop)
    print(f"  and {1e6 / rate(ours, 20_000, time.process_time):.0f} µs of CPU time for each")


def scaling() -> None:
    """The whole command, in one process so that its peak memory is all that there is."""
    for count in (20_000, 200_000):
        with TemporaryDirectory() as folder:
            words = f"-m seqsym generate mnist-bg --source sample --split train --count {count}"
            command = [sys.executable, *words.split(), "--workers", "1", "--out", folder]
            began = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                peak = os.wait4(process.pid, 0)[2].ru_maxrss
            print(
                f"{count:,} sequences: {time.perf_counter() - began:.1f} s, {peak / 1024:.0f} MiB"
            )


def main() -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    print(hardware(torch.device("cpu")))
    scaling()  # first, since a child's peak memory starts from its parent's
    for name in ("mnist", "mnist-bg"):
        in_memory(name)
    for name in ("mnist-leaves", "solids"):
        drawn(name)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.set_num_threads(2)
    for name in ("mnist", "mnist-bg"):
        to_shards(name)


if __name__ == "__main__":
    main()
