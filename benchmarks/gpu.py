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
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

# For training.py and for seqsym, however this is started and whether or not that is installed.
sys.path.insert(0, str(Path(__file__).parent))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from training import batches, build, compare

import seqsym
from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.machine import choose_device, commit, hardware, versions
from seqsym.bench.plan import Request, plan
from seqsym.bench.run import Run
from seqsym.bench.step import Stepper, kernels
from seqsym.files import write_file
from seqsym.generators.data import Locations
from seqsym.report.tables import published

STAGE_SECONDS = 560
TINY: dict[str, Any] = {"paper.width": 0.25, "m": 16, "batch_size": 2, "steps": 3}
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

    def run(self, method: str = "msp", **settings: Any) -> Run:
        """In the paper tier, with the paper's preset."""
        tiny = {k: v for k, v in TINY.items() if self.tiny and (k != "m" or method != "simclr")}
        changes = {key: [value] for key, value in (tiny | settings).items()}
        dataset = "mnist-accel" if method == "msp-order2" else "mnist"
        where = Locations(self.source), None, self.out / "runs"
        (run,) = plan(Request([method], "paper", [dataset], [1], changes, *where))
        if run.data.missing:
            raise seqsym.SeqsymError(f"{run.data.missing}\nGive this command --source.")
        return run


def frames(trial: Trial) -> Found:
    """The device's frames are the CPU's."""
    equal = {}
    for name, settings in {
        "mnist": {},
        "mnist-accel": {},
        "mnist-leaves": {"scale.velocity": 0.1},
        "solids": {},
    }.items():
        data = seqsym.dataset(name, "long", source=trial.source, settings=settings)
        there, here = (data.batch(range(64), where).frames for where in (trial.device, "cpu"))
        equal[name] = there.cpu().equal(here)
    return {"passed": all(equal.values()), "equal": equal}


def graphs(trial: Trial) -> Found:
    """The compiled step gives the eager one's losses and gradients, also once it is replayed."""
    run = trial.run(precision="float32", compile=True)
    training, stream = run.config.training, batches(run, trial.device)
    model = build(run, trial.device)
    eager = Stepper(copy.deepcopy(model), training.model_copy(update={"compile": False}))
    compiled, steps = Stepper(model, training), []
    replay = torch.cuda.CUDAGraph.replay
    with (
        kernels(training, trial.device),
        patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays,
    ):
        for step in range(8):  # a graph is captured in the second step, or the third
            batch, before = next(stream), replays.call_count
            eager.model.load_state_dict(model.state_dict())
            losses = eager.gradients(batch)[""].item(), compiled(batch, step)[""].item()
            theirs, ours = (
                torch.cat([p.grad.flatten() for p in one.model.parameters()])
                for one in (eager, compiled)
            )
            gaps = {
                "loss": abs(losses[1] / losses[0] - 1),
                "gradient": float((ours - theirs).norm() / theirs.norm()),
            }
            steps.append(gaps | {"replays": replays.call_count - before})
    agree = all(step["loss"] < 1e-3 and step["gradient"] < 2e-2 for step in steps)
    used = all(step["replays"] for step in steps[-3:])
    passed = agree and bool(compiled.compiled) and (used or trial.device.type != "cuda")
    return {
        "passed": passed,
        "compiled": bool(compiled.compiled),
        "graphs used": used,
        "relative gaps": steps,
    }


def speed(precision: str, trial: Trial) -> Found:
    """Seconds a step, beside the paper's networks written literally, eager and in float32."""
    times = compare(trial.run(precision=precision), trial.device)
    times["ratio"] = times["baseline"] / times["tuned"]
    return {"passed": True, **times, "minutes for 50,000 steps": 50_000 * times["tuned"] / 60}


def paper(trial: Trial) -> Found:
    """MSP with the paper's preset on mnist, seed 1."""
    run = trial.run()
    result = run.execute(trial.device)
    found = {"passed": result.status == "finished", "standard": result.standard}
    for score in ("prediction_error", "equivariance_error") if result.metrics else ():
        theirs = published("mnist")["msp"]["test", score][0].mean
        found |= {score: result.metrics["test"][score][0], f"published {score}": theirs}  # type: ignore[dict-item]
    return found | result.cost().model_dump() | {"run": run.folder.name}


def methods(trial: Trial) -> Found:
    """Every method takes some steps: eagerly, since compiling each would take too long."""
    trains = {}
    for method in BUILT_IN:
        run = trial.run(method, compile=False)
        stream, training = batches(run, trial.device), run.config.training
        stepper = Stepper(build(run, trial.device), training)
        with kernels(training, trial.device):
            trains[method] = all(math.isfinite(stepper(next(stream), n)[""]) for n in range(3))
    return {"passed": all(trains.values()), "trains": trains}


STAGES: dict[str, Callable[[Trial], Found]] = {
    "frames": frames,
    "graphs": graphs,
    **{f"speed-{name}": partial(speed, name) for name in ("tf32", "bfloat16", "float32")},
    "paper": paper,
    "methods": methods,
}


def do_stage(name: str, trial: Trial) -> None:
    if trial.tiny:  # which traces the step as the real compiler does, but builds no kernels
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
            write_file(given.out, json.dumps(summary, indent=1))
    if failed := [name for name, found in summary.items() if not found["passed"]]:
        sys.exit(f"These stages failed: {', '.join(failed)}.")
    return None


if __name__ == "__main__":
    try:
        main()
    except seqsym.SeqsymError as error:
        sys.exit(str(error))
