"""This module starts Blender in a way that suits running many of them on one machine."""

import contextlib
import os
import sys
from importlib import import_module
from pathlib import Path


def start_blender(threads: int) -> None:
    """Start Blender with thread pools of no more than `threads` threads.

    Blender sizes its pools by the cores that it sees as it starts, and idle threads spin. So we
    show it only its share of the cores, and allow it all of them once it has started. On two cores,
    that halves its CPU time.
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
