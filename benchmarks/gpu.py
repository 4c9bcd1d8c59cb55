"""Check and time the CUDA path, and write the figures to a file. It needs no download.

Usage: python benchmarks/gpu.py [FILE.json]
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from training import batches, build, compare, sample_run

import seqsym
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.machine import choose_device, commit, hardware, versions
from seqsym.bench.step import Stepper, kernels
from seqsym.files import write_file
from seqsym.generators.catalog import built_in

STEPS = 5


def frames_equal(name: str, device: torch.device) -> bool:
    data = seqsym.dataset(name, "long", source="sample")
    on_device, on_cpu = (data.batch(range(64), where).frames for where in (device, "cpu"))
    return on_device.cpu().equal(on_cpu)


def trains(method: str, device: torch.device, **settings: Any) -> bool:
    """Eagerly, since compiling each method would take most of the ten minutes."""
    dataset = "mnist-accel" if method == "msp-order2" else "mnist"
    run = sample_run(method, dataset, "paper", compile=False, **settings)
    stream, training = batches(run, device), run.config.training
    stepper = Stepper(build(run, device), training, channels_last=True)
    with kernels(training, device):
        return all(math.isfinite(stepper(next(stream), step)) for step in range(STEPS))


def measure(device: torch.device, out: Path, **settings: Any) -> bool:
    """Whether every check passed. The file is written after each part."""
    found: dict[str, Any] = {"hardware": hardware(device), **versions(), "commit": commit()}

    def note(key: str, value: Any) -> None:
        found[key] = value
        print(f"{key}: {json.dumps(value)}", flush=True)
        write_file(out, json.dumps(found, indent=2) + "\n")

    sampled = [name for name, recipe in built_in().items() if recipe.HAS_SAMPLE]
    note("frames equal the CPU's", {name: frames_equal(name, device) for name in sampled})
    note("trains", {method: trains(method, device, **settings) for method in BUILT_IN})
    for precision in ("tf32", "bfloat16"):
        times = compare(
            sample_run("msp", "mnist", "paper", precision=precision, **settings), device
        )
        times["ratio"] = times["baseline"] / times["tuned"]
        times["minutes for 50,000 steps"] = 50_000 * times["tuned"] / 60
        note(f"seconds a step, {precision}", times)
    return all([*found["frames equal the CPU's"].values(), *found["trains"].values()])


if __name__ == "__main__":
    try:
        passed = measure(choose_device("cuda"), Path(sys.argv[1] if sys.argv[1:] else "gpu.json"))
    except seqsym.SeqsymError as error:
        sys.exit(f"This needs a CUDA GPU. {error}")
    sys.exit(None if passed else "Some checks failed.")
