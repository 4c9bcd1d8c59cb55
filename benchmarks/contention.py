"""Training with torch's default threads, against one thread: alone, and beside four busy processes.

Usage: python benchmarks/contention.py
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from seqsym.bench.result import find_results

SETTINGS = ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


def seconds(preset: str, steps: int, **settings: str) -> float:
    env = {name: value for name, value in os.environ.items() if name not in SETTINGS} | settings
    words = f"bench --method msp --tier quick --preset {preset} --steps {steps} --dev"
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "seqsym", *words.split(), "--device", "cpu", "--out", out]
        subprocess.run(command, env=env, check=True, capture_output=True)
        return find_results([Path(out)])[0].training_seconds or 0


def main() -> None:
    for others in (0, 4):
        with ExitStack() as stack:
            for _ in range(others):
                busy = stack.enter_context(
                    subprocess.Popen([sys.executable, "-c", "while 1: pass"])
                )
                stack.callback(busy.kill)
            for preset, steps in (("compact", 100), ("small", 200)):
                default, one = seconds(preset, steps), seconds(preset, steps, OMP_NUM_THREADS="1")
                print(
                    f"{preset}, beside {others} busy processes: {default:.1f} s for {steps} steps, "
                    f"against {one:.1f} s on one thread: {default / one:.2f} times as long"
                )


if __name__ == "__main__":
    main()
