"""Kubric runs in a Python environment of its own, which this module builds in the cache.

It cannot share ours, because Blender needs Python 3.11 and numpy 1.
"""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.files import LOCK, cache_dir, json_hash, write_file
from seqsym.sources.download import offline

OWN_PYTHON = "SEQSYM_KUBRIC_PYTHON"
PYTHON = "3.11"
PINS = Path(__file__).with_name("kubric-pins.txt")
_OR_YOUR_OWN = f"Or set {OWN_PYTHON} to a Python that has Kubric and Blender."


def _folder() -> Path:
    return cache_dir().absolute() / "kubric" / json_hash(PINS.read_text(encoding="utf-8"))[:12]


def _interpreter() -> Path:
    if own := os.environ.get(OWN_PYTHON):
        return Path(own).expanduser().absolute()
    return _folder() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def at_hand() -> bool:
    """Return whether Kubric can be started with nothing left to install."""
    finished = os.environ.get(OWN_PYTHON) or (_folder() / "finished").exists()
    return bool(finished) and _interpreter().is_file()


def kubric_python() -> Path:
    """Return the Python that runs Kubric: the user's own, or ours, which is built on first use."""
    if at_hand():
        return _interpreter()
    if os.environ.get(OWN_PYTHON):
        raise SeqsymError(f"{OWN_PYTHON} is {_interpreter()}, which is no file. Mend or unset it.")
    if offline():
        raise SeqsymError(
            "Kubric is not installed, and SEQSYM_OFFLINE forbids downloads. "
            f"Run `seqsym fetch kubric` where they are allowed. {_OR_YOUR_OWN}"
        )
    _folder().parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_folder().parent / LOCK):
        if not at_hand():  # Another process may have built it while we waited for the lock.
            _build(_folder())
    return _interpreter()


def _build(folder: Path) -> None:
    notice(
        f"Installing Kubric, Blender 4.5 and what they need ({PINS.name}) for Python {PYTHON}, "
        f"once: 0.45 GB to download, and 1.2 GB in {folder}"
    )
    (folder / "finished").unlink(missing_ok=True)
    ours = sys.version.startswith(f"{PYTHON}.")
    python = sys.executable if ours else PYTHON
    venv = ["venv", "--clear", "--no-project", "--python", python, str(folder)]
    _uv(venv, f"find or download Python {PYTHON} for Kubric", f"Put python{PYTHON} on the PATH.")
    install = ["pip", "install", "--python", str(_interpreter()), "--no-deps"]
    _uv(
        [*install, "--requirement", str(PINS)], "install Kubric", "Try `seqsym fetch kubric` again."
    )
    write_file(folder / "finished", "")


def _uv(arguments: list[str], aim: str, cure: str) -> None:
    from uv import find_uv_bin

    # uv searches the PATH, where pyenv shows only the versions that are switched on.
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    places = [os.environ.get("PATH", ""), *map(str, pyenv.glob(f"versions/{PYTHON}.*/bin"))]
    settings = {"PATH": os.pathsep.join(places), "UV_NO_CACHE": "1", "NO_COLOR": "1"}
    if mirror := os.environ.get("SEQSYM_MIRROR", "").rstrip("/"):
        settings |= {"UV_DEFAULT_INDEX": f"{mirror}/simple", "UV_PYTHON_INSTALL_MIRROR": mirror}
    done = subprocess.run(
        [find_uv_bin(), "--quiet", *arguments],
        env=os.environ | settings,
        cwd=_folder().parent,  # This keeps uv from reading the settings of the user's project.
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise SeqsymError(f"Cannot {aim}:\n{done.stderr.strip()}\n{cure} {_OR_YOUR_OWN}")
