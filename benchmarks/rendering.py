"""Time our renderer against stock Kubric, with the same meshes, scene and poses, on one core.

Usage: python benchmarks/rendering.py MESHES [FRAMES]

"Stock" is Kubric's renderer with its default settings (128 samples, the denoiser, every layer), and
only the changes that it needs to run on this Blender. Those spare it from reading back its other
layers. Times are CPU seconds, and include making the scene and loading the mesh.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

WORKER = Path(__file__).resolve().parents[1] / "seqsym" / "generators" / "shapenet"


def main(meshes: str, frames: str = "10") -> None:
    import seqsym
    from seqsym.generators.catalog import load_recipe
    from seqsym.generators.shapenet.environment import kubric_python
    from seqsym.generators.shapenet.mesh_layouts import mesh_file
    from seqsym.generators.shapenet.meshes import load_meshes

    models = sorted(model for part in load_meshes(meshes).parts.values() for model in part)
    drawn: Any = seqsym.dataset("shapenet", source="sample", length=int(frames))
    poses = drawn.poses(drawn.draw(np.arange(len(models)))).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        files = [mesh_file(model, Path(tempfile.mkdtemp(dir=scratch))) for model in models]
        films = list(zip((model.id for model in models), map(str, files), poses, strict=True))
        job = json.dumps({"films": films, **load_recipe("shapenet").model_dump()["render"]})
        command = [str(kubric_python()), "-E", __file__, "--in-kubric"]
        subprocess.run(command, input=job, text=True, check=True)


def in_kubric(films: list[Any], size: int, samples: int, device: str) -> None:
    """Render each model in both ways and print the table. This runs in Kubric's own Python."""
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # This discards what Blender prints.
    sys.path.insert(0, str(WORKER))
    from worker.start import start_blender

    start_blender(threads=1)
    from worker.studio import Renderer, Studio
    from worker.supersampling import SupersamplingRenderer

    def film(renderer: Any, file: str, poses: list[Any]) -> tuple[Any, float]:
        with tempfile.TemporaryDirectory(dir=temporary) as scratch:
            began = time.process_time()
            studio = Studio(renderer, Path(scratch), size, 1, device)
            studio.load(file)
            frames = np.array([studio.shoot(pose) for pose in poses], float)
            return frames, (time.process_time() - began) / len(poses)

    def report(name: str, stock: float, ours: float, error: float) -> None:
        decibels = 10 * np.log10(255**2 / error)
        line = f"{name:<28}{stock:>7.2f} s{ours:>7.2f} s{stock / ours:>7.1f}×{decibels:>7.1f} dB"
        print(line, file=results)

    temporary, rows = tempfile.gettempdir(), []
    print(f"{'a frame of':<28}{'stock':>9}{'ours':>9}{'speed':>8}{'PSNR':>10}", file=results)
    for name, file, poses in films:
        frames, ours = film(partial(SupersamplingRenderer, samples=samples), file, poses)
        truth, stock = film(Renderer, file, poses)
        rows.append((stock, ours, np.mean((frames - truth) ** 2)))
        report(name, *rows[-1])
    report("all", *np.mean(rows, axis=0))


if __name__ == "__main__":
    if sys.argv[1:] == ["--in-kubric"]:
        in_kubric(**json.load(sys.stdin))
    else:
        main(*sys.argv[1:])
