"""The whole acceptance run for a GPU. It needs no installer and no network.

Usage: python -m benchmarks.gpu [OUT] --source MNIST [--stage NAME]...

Each stage runs in a process of its own, for under ten minutes, and saves OUT/NAME.json. One that
fails stops no other. The same command again skips those that have passed, and resumes `paper`.
"""

import argparse
import copy
import json
import math
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

# These paths find training.py and seqsym, however this is started, and with nothing installed.
sys.path.insert(0, str(Path(__file__).parent))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from torch import Tensor, nn
from training import batches, build, compare

import seqsym
from seqsym.baselines.method import can, is_gpu_ready, total
from seqsym.baselines.presets import Preset
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.execute import execute
from seqsym.bench.machine import choose_device, commit, hardware, versions
from seqsym.bench.plan import Request, plan
from seqsym.bench.run import Run
from seqsym.bench.step import Stepper, kernels
from seqsym.files import write_file
from seqsym.generators.catalog import published_fingerprint
from seqsym.generators.data import Locations
from seqsym.generators.fingerprint import Fingerprint, batch_digests
from seqsym.generators.sequences import as_floats
from seqsym.report.tables import published

STAGE_SECONDS = 560
STEPS = 10
"""A graph is captured in the second step or the third, and again after the warm-up's two steps."""
SLACK, REHEARSAL_SLACK = 1.25, 1000
"""An error may be this many times the published one. A rehearsal takes only three steps."""
# A rehearsal's latent keeps more columns (m) than its 16 rows. With a square latent, the least
# squares for M are ill-conditioned, and the predictions of msp-order2 overflow.
TINY: dict[str, Any] = {"paper.width": 0.25, "m": 32, "batch_size": 2, "steps": 3}
TINY |= {
    f"counts.{name}": 10 for name in ("test", "val", "long", "blocks", "probe-train", "probe-test")
}

Found = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    device: torch.device
    source: str | None
    out: Path
    tiny: bool

    @property
    def conditions(self) -> Found:
        """A stage that has passed under others, as in a rehearsal, has not passed under these."""
        return {"hardware": hardware(self.device), "tiny": self.tiny, "source": self.source}

    def run(
        self, method: str = "msp", preset: Preset = "paper", dataset: str = "", **settings: Any
    ) -> Run:
        """Plan seed 1 of a run in the paper tier, on a dataset that suits the method."""
        tiny = {k: v for k, v in TINY.items() if self.tiny and (k != "m" or method != "simclr")}
        changes = {key: [value] for key, value in (tiny | settings).items()}
        dataset = dataset or ("mnist-accel" if method == "msp-order2" else "mnist")
        where = Locations(self.source), None, self.out / "runs"
        (run,) = plan(Request([method], "paper", [dataset], [1], changes, *where, preset))
        if run.data.missing:
            raise seqsym.SeqsymError(f"{run.data.missing}\nGive this command --source.")
        return run


def frames(trial: Trial) -> Found:
    """The frames that reach the device have the published fingerprints, in scoring and training."""
    equal = {}
    for name in ("mnist", "mnist-accel", "mnist-leaves", "solids"):
        data, found = seqsym.dataset(name, "long", source=trial.source), Fingerprint()
        for batch in (data.batch(chunk, trial.device) for chunk in data.chunks()):
            found.add(batch_digests(batch.frames.cpu().numpy(), batch.labels_as_json()))
        wanted = published_fingerprint(name, "frames", data.sources, "long")
        equal[name] = found.frames_and_labels == wanted

    # No fingerprint is published for a digit that grows, so the CPU's frames stand in for one.
    data = seqsym.dataset("mnist", seed=1, source=trial.source, settings={"scale.velocity": 0.1})
    here = data.batch(range(64)).frames
    equal["scale"] = data.batch(range(64), trial.device).frames.cpu().equal(here)
    stream = batches(trial.run(batch_size=64, **{"scale.velocity": 0.1}), trial.device)  # type: ignore[arg-type]
    equal["training"] = torch.allclose(next(stream).cpu(), as_floats(here), rtol=0, atol=1e-6)
    return {"passed": all(equal.values()), "equal": equal}


def graphs(method: str, preset: Preset, trial: Trial) -> Found:
    """The compiled step gives the eager one's losses and gradients, also once it is replayed.

    With the compact preset this also tries Muon, the warm-up and, on drawn backgrounds, the
    background path. The moving average of the weights is checked against one kept on the CPU.
    """
    dataset = "mnist-leaves" if preset == "compact" and method != "msp-order2" else ""
    settings: Found = {"precision": "float32", "compile": True, "clip": 0, "ema": 0.5, "steps": 20}
    run = trial.run(method, preset, dataset, **settings)
    training, stream = run.config.training, batches(run, trial.device)
    model = build(run, trial.device)
    eager = Stepper(copy.deepcopy(model), training.model_copy(update={"compile": False}))
    compiled, steps, average = Stepper(model, training), [], torch.zeros(())
    replay = torch.cuda.CUDAGraph.replay
    with (
        kernels(training, trial.device),
        patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays,
    ):
        for step in range(STEPS):
            batch, before = next(stream), replays.call_count
            eager.model.load_state_dict(model.state_dict())
            if can(model, "before_step"):
                eager.model.before_step(step / training.steps)
            expected = eager.gradients(batch, step < training.warmup * training.steps)[""].item()
            gaps = {"loss": abs(compiled(batch, step)[""].item() / expected - 1)}
            gaps["gradient"] = _worst_gradient(eager.model, model)
            steps.append(gaps | {"replays": replays.call_count - before})
            average = (average + _flat(model.parameters())) / 2

    found = {
        "agrees": all(step["loss"] < 1e-3 and step["gradient"] < 5e-2 for step in steps),
        "averages": torch.allclose(
            _flat(compiled.average.parameters()), average / (1 - 0.5**STEPS), atol=1e-5
        ),
        "compiled": bool(compiled.compiled),
    }
    if trial.device.type == "cuda" and is_gpu_ready(model):
        found["graphs used"] = all(step["replays"] for step in steps[-3:])
    return {"passed": all(found.values()), **found, "relative gaps": steps}


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors])


def _worst_gradient(expected: nn.Module, found: nn.Module) -> float:
    """Compare the gradients tensor by tensor, so that a large one cannot hide a wrong small one.

    A tensor whose gradient is under a ten-thousandth of the whole is rounding noise, so it is
    measured against that floor.
    """
    theirs, ours = (
        [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
        for model in (expected, found)
    )
    floor = 1e-4 * _flat(theirs).norm().item()
    gaps = [(a - b).norm() / a.norm().clamp(min=floor) for a, b in zip(theirs, ours, strict=True)]
    return torch.stack(gaps).max().item()


def speed(precision: str, trial: Trial) -> Found:
    """Time the compiled step beside the literal form of the networks, with torch's defaults."""
    times = compare(trial.run(precision=precision, compile=True), trial.device)
    times["ratio"] = times["baseline"] / times["tuned"]
    minutes = 50_000 * times["tuned"] / 60
    return {"passed": bool(times["compiled"]), **times, "minutes for 50,000 steps": minutes}


def paper(trial: Trial) -> Found:
    """Seed 1 of MSP with the paper's preset comes near the published errors on mnist."""
    run = trial.run()
    # A stopped run is resumed, but a finished one would say nothing about today's code or device.
    result = execute(run, trial.device, force=run.finished)
    slack = REHEARSAL_SLACK if trial.tiny else SLACK
    found: Found = {"passed": bool(result.metrics), "standard": result.standard}
    for score in ("prediction_error", "equivariance_error") if result.metrics else ():
        ours, theirs = result.metrics["test"][score][0], published("mnist")["msp"]["test", score][0]
        found |= {score: ours, f"published {score}": theirs.mean}
        found["passed"] &= ours <= slack * theirs.mean
    return found | result.cost().model_dump() | {"run": run.folder.name}


def methods(trial: Trial) -> Found:
    """Every method takes eager steps with the paper's networks, from the CPU's first loss."""
    trains = {}
    for method in BUILT_IN:
        run = trial.run(method, compile=False, precision="float32")
        training, batch = run.config.training, next(batches(run, trial.device))
        with torch.no_grad():
            expected = total(build(run, torch.device("cpu")).loss(batch.cpu())).item()
        stepper = Stepper(build(run, trial.device), training)
        with kernels(training, trial.device):
            losses = [stepper(batch, step)[""].item() for step in range(3)]
        is_learning = all(map(math.isfinite, losses)) and losses[-1] != losses[0]
        trains[method] = is_learning and math.isclose(losses[0], expected, rel_tol=1e-2)
    return {"passed": all(trains.values()), "trains": trains}


STAGES: dict[str, Callable[[Trial], Found]] = {
    "frames": frames,
    "graphs": partial(graphs, "msp", "paper"),
    **{f"speed-{name}": partial(speed, name) for name in ("tf32", "bfloat16", "float32")},
    "paper": paper,
    "methods": methods,
    **{f"graphs-{method}": partial(graphs, method, "compact") for method in BUILT_IN},
}


def do_stage(name: str, trial: Trial) -> None:
    if trial.tiny:  # This backend traces the step as the real one does, but builds no kernels.
        torch.compiler.set_stance(force_backend="aot_eager")
    began = time.monotonic()
    try:
        found = STAGES[name](trial)
    except Exception as error:
        traceback.print_exception(error)
        found = {"passed": False, "error": f"{type(error).__name__}: {error}"}
    about = {"seconds": round(time.monotonic() - began)} | trial.conditions
    write_file(
        trial.out / f"{name}.json",
        json.dumps(found | about | versions() | {"commit": commit()}, indent=1),
    )


def supervise(name: str, arguments: list[str], out: Path) -> Found:
    """At the limit the stage gets SIGTERM, on which training saves itself."""
    (path := out / f"{name}.json").unlink(missing_ok=True)
    with subprocess.Popen([sys.executable, __file__, *arguments, "--inside", name]) as process:
        try:
            why = f"Its process ended with status {process.wait(STAGE_SECONDS)}."
        except subprocess.TimeoutExpired:
            why = "It ran out of time. The same command again goes on from where it was."
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
    if not path.exists():
        write_file(path, json.dumps({"passed": False, "error": why}, indent=1))
    return json.loads(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "out",
        nargs="?",
        type=Path,
        default=Path("gpu.json"),
        help="a folder, or NAME.json for a summary beside the folder NAME",
    )
    parser.add_argument("--source", help="MNIST's folder, if it is not in the cache")
    parser.add_argument(
        "--stage", action="append", choices=STAGES, help="run only this, even if it has passed"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="a rehearsal, small enough for a CPU")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given = parser.parse_args()
    out = given.out.with_suffix("") if given.out.suffix == ".json" else given.out
    trial = Trial(choose_device(given.device), given.source, out, given.tiny)
    if given.inside:
        return do_stage(given.inside, trial)

    summary = {}
    for name in given.stage or STAGES:
        path = out / f"{name}.json"
        found = json.loads(path.read_bytes()) if path.exists() and not given.stage else {}
        done = found.get("passed") and trial.conditions.items() <= found.items()
        summary[name] = found if done else supervise(name, sys.argv[1:], out)
        print(f"{name}: {json.dumps(summary[name])}", flush=True)
        if out != given.out:
            saved = {stage: out / f"{stage}.json" for stage in STAGES}
            every = {stage: json.loads(f.read_bytes()) for stage, f in saved.items() if f.exists()}
            write_file(given.out, json.dumps(every, indent=1))
    if failed := [name for name, found in summary.items() if not found["passed"]]:
        sys.exit(f"These stages failed: {', '.join(failed)}.")
    return None


if __name__ == "__main__":
    try:
        main()
    except seqsym.SeqsymError as error:
        sys.exit(str(error))
