"""Times MSP's training step: the compact preset beside Muon on whole matrices, and the paper's
networks beside the same networks written literally, eager and in float32.

Usage: python benchmarks/training.py [cpu|cuda] [compact]
"""

import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.networks.literal import literal
from seqsym.baselines.presets import Tier
from seqsym.bench import stream
from seqsym.bench.cost import step_flops
from seqsym.bench.machine import choose_device, fast_at_bfloat16, hardware
from seqsym.bench.plan import Request, plan
from seqsym.bench.run import Run
from seqsym.bench.step import Stepper, kernels
from seqsym.generators.data import Locations
from seqsym.scores.model import seeded


def sample_run(method: str, dataset: str, tier: Tier, **settings: Any) -> Run:
    changes = {key: [value] for key, value in settings.items()}
    return plan(Request([method], tier, [dataset], [1], changes, Locations("sample")))[0]


def build(run: Run, device: torch.device) -> Any:
    with seeded(1):
        return run.method.build(run.config.task, run.config.options).to(device)


def batches(run: Run, device: torch.device) -> Iterator[Tensor]:
    return stream.batches(run.data, 1, run.config.training.batch_size, range(10**7), device)


def seconds(work: Callable[[], object], repeats: int, device: torch.device) -> float:
    """Time one call, with the GPU's queue drained before and after."""
    drain = torch.get_device_module(device).synchronize
    drain()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    drain()
    return (time.perf_counter() - began) / repeats


def compare(run: Run, device: torch.device) -> dict[str, float]:
    """Time a step of each form. They take turns, so that both meet the same machine."""
    training, frames, on_gpu = run.config.training, batches(run, device), device.type == "cuda"
    plain, stepper = literal(build(run, device)), Stepper(build(run, device), training)
    adam = torch.optim.Adam(plain.parameters(), training.lr)

    def baseline(repeats: int) -> float:
        def step() -> None:
            adam.zero_grad()
            plain.loss(next(frames)).backward()  # type: ignore[operator]
            adam.step()

        # The authors' code keeps torch's defaults: TF32 for cuDNN's convolutions, but not matmuls.
        return seconds(step, repeats, device)

    def tuned(repeats: int) -> float:
        with kernels(training, device):
            return seconds(lambda: stepper(next(frames), training.steps - 1), repeats, device)

    repeats = 100 if on_gpu else 1
    _warming_up, *rounds = [(baseline(repeats), tuned(repeats)) for _ in range(4)]
    slow, fast = map(median, zip(*rounds, strict=True))
    data = seconds(lambda: next(frames), 500, device)
    return {"baseline": slow, "tuned": fast, "data": data, "compiled": bool(stepper.compiled)}


def compact(precision: str, device: torch.device) -> None:
    """Print the time of a quick step on mnist, beside one with Muon on whole matrices."""

    def stepping(**settings: Any) -> Callable[[], object]:
        run = sample_run("msp", "mnist", "quick", precision=precision, **settings)
        stepper, frames = Stepper(build(run, device), run.config.training), batches(run, device)
        return lambda: stepper(next(frames), 1000)

    forms = stepping(muon_rows=0), stepping()
    _warming_up, *rounds = [[seconds(form, 7, device) for form in forms] for _ in range(10)]
    before, now = (1000 * median(times) for times in zip(*rounds, strict=True))
    ratio = median(old / new for old, new in rounds)
    print(f"compact, {precision}: {now:.1f} ms a step, against {before:.1f}: {ratio:.2f}×")


def main(device_name: str | None = None, only: str | None = None) -> None:
    device = choose_device(device_name)
    print(hardware(device))
    for precision in ("float32", "auto") if fast_at_bfloat16(device) else ("float32",):
        compact(precision, device)
    if only == "compact":
        return
    run = sample_run("msp", "mnist", "paper")
    model = build(run, torch.device("meta"))
    flops = [step_flops(form, run.config.task, 32) / 1e9 for form in (literal(model), model)]
    print(f"paper tier: {flops[1]:.0f} GFLOP a step, against {flops[0]:.0f}")
    times = compare(run, device)
    print(
        f"  {times['tuned']:.4g} s a step, against {times['baseline']:.4g}: "
        f"{times['baseline'] / times['tuned']:.2f} times as fast; "
        f"data is {times['data'] / times['tuned']:.2%} of it"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
