"""This fake worker speaks Kubric's protocol at once, to test all that lies around the renderer.

A frame's top row holds its quaternion, and the rest has a colour that depends on the mesh's bytes.
A mesh that has one of the words below in it makes the worker misbehave. See
`stand_ins.fake_kubric`.
"""

import base64
import hashlib
import json
import os
import signal
import struct
import sys
import time
from pathlib import Path


def answer(**values):
    print(json.dumps(values), flush=True)


answer(kubric="fake", blender="fake", gpus=["a GPU"] * (sys.argv[-2] == "optix"))
for line in sys.stdin:
    request = json.loads(line)
    file, size = Path(request["file"]), request["size"]
    mesh = file.read_bytes()
    if b"HANG" in mesh:
        time.sleep(60)
    if b"CRASH" in mesh or (b"ONCE" in mesh and not file.with_suffix(".met").exists()):
        file.with_suffix(".met").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if b"ERROR" in mesh:
        answer(error=f"cannot parse {file}")
        continue
    colour = bytes(level | 64 for level in hashlib.sha256(mesh).digest()[:3])
    for pose in request["poses"]:
        frame = struct.pack("<4f", *pose).ljust(3 * size, b"\0") + colour * size * (size - 1)
        answer(frame=base64.b64encode(bytes(len(frame)) if b"BLANK" in mesh else frame).decode())
    answer(flaws=["the texture wood.jpg is missing or unreadable"] * (b"BARE" in mesh))
