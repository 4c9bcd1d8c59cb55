"""Starting Blender as one of many on a machine."""

import contextlib
import os
import sys
from importlib import import_module
from pathlib import Path


def start_blender(threads: int) -> None:
    """Blender sizes its thread pools by the cores that it sees as it starts, and idle threads spin.

    So it is shown only its share, and afterwards let loose on all. On two cores, that
    halved its CPU time.
    """
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        first = os.getpid() % len(cores)
        os.sched_setaffinity(0, (cores * 2)[first : first + threads])
    bpy = import_module("bpy")
    if sys.platform == "linux":
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)
    # A worker is ended by a kill, which would leave this empty folder behind.
    if (session := Path(bpy.app.tempdir)).name.startswith("blender_"):
        with contextlib.suppress(OSError):
            session.rmdir()
