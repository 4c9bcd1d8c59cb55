"""The worker reads requests on standard input and answers on standard output, in lines of JSON.

Its first line says what it renders with. It then answers each request with the frames, one by one,
and last with the model's `flaws`. An `error` may end the answer at any point.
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
    if sys.platform == "linux":
        # The kernel will kill this process when its parent ends, even while Blender hangs.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Blender prints to standard output, which must carry only our answers.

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
        except Exception as error:  # Blender's importers can raise anything at a bad file.
            lines = str(error).strip().splitlines() or [type(error).__name__]
            answer(error=lines[0].removeprefix("Error: "))
        else:
            answer(flaws=flaws)


main(sys.argv[1], int(sys.argv[2]))
