"""Takes requests on standard input and answers on standard output, a line of JSON each.

It first says what it renders with. Each request then gets its frames one by one and last the
model's `flaws`, or at any point an `error`.
"""

import base64
import ctypes
import json
import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .start import start_blender

_PR_SET_PDEATHSIG = 1


def main(device: str, threads: int) -> None:
    if sys.platform == "linux":  # end with the parent, even while Blender hangs
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Blender prints to standard output

    def answer(**values: Any) -> None:
        print(json.dumps(values), file=answers, flush=True)

    start_blender(threads)
    from .studio import Studio, describe
    from .supersampling import SupersamplingRenderer

    answer(**describe(device))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            renderer = partial(SupersamplingRenderer, samples=request["samples"])
            scratch = Path(request["scratch"])
            studio = Studio(renderer, scratch, request["size"], threads, device)
            flaws = studio.load(request["file"])
            for pose in request["poses"]:
                answer(frame=base64.b64encode(studio.shoot(pose).tobytes()).decode())
        except Exception as error:  # an importer can raise anything at a bad file
            lines = str(error).strip().splitlines() or [type(error).__name__]
            answer(error=lines[0].removeprefix("Error: "))
        else:
            answer(flaws=flaws)


main(sys.argv[1], int(sys.argv[2]))
