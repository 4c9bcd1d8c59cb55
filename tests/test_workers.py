"""What a Python worker promises, tried with a user's script that has no `__main__` guard."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import wait_until

WORK = """
import decimal, os, signal, time
from pathlib import Path

decimal.getcontext().prec = 5

def report(item, advance):
    print("from Python")
    os.write(2, b"from C\\n")
    advance(item)
    advance(decimal.getcontext().prec)

def train(item, advance):
    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    Path("began").touch()
    for _ in range(3000):
        time.sleep(0.01)
        if stop:
            print("Saving.")
            Path("saved").touch()
            os._exit(0)
"""
SCRIPT = """
import sys
from seqsym.plugins import load_class
from seqsym.workers import Pool

print("the script ran")
pool, work = Pool(), load_class(f"work.py:{sys.argv[1]}")

def loop():
    worker = pool.start(work, 1, "[one] ")
    worker(7, print)
    input()

pool.serve([loop])
"""


def start(work):
    Path("work.py").write_text(WORK)
    Path("scripts").mkdir()
    Path("scripts/script.py").write_text(SCRIPT)
    command, pipe = [sys.executable, "scripts/script.py", work], subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    )


def test_a_worker_runs_the_users_file_and_sends_back_progress_and_labelled_lines():
    Path("random.py").write_text("raise SystemExit('A file in the working folder was run.')")
    with start("report") as script:
        lines = {script.stderr.readline() for _ in range(2)}
        printed = script.communicate("\n", timeout=60)[0]
    assert lines == {"[one] from Python\n", "[one] from C\n"}
    assert printed == "the script ran\n7\n5\n"


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_worker_is_told_to_stop_however_its_parent_ends(name):
    with start("train") as script:
        wait_until(Path("began").exists, seconds=30)
        os.killpg(script.pid, signal.Signals[name])
        wait_until(Path("saved").exists, seconds=20)
