"""Getting one model's files to where Blender can read them."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from seqsym.sources.local import impostor
from seqsym.sources.mesh_layouts import MESHES, Model, is_hidden
from seqsym.sources.mesh_sample import write_sample
from seqsym.sources.source import SAMPLE

MAX_MODEL_BYTES = 2 << 30
USUAL_NAMES = ("model_normalized.obj", "model.obj", "visual_geometry.glb")


class BrokenModel(Exception):
    """One model cannot be rendered. The message is the reason, and has no path of this machine."""


def mesh_file(model: Model, scratch: Path) -> Path:
    """The model's mesh, unpacked into `scratch` with its textures if it is in an archive."""
    path = Path(model.path)
    try:
        if model.path == SAMPLE:
            path = write_sample(model.id, scratch)
        elif model.member:
            path = _from_zip(path, model.member, scratch)
        elif path.name.endswith(".tar.gz"):
            path = _from_kubric(path, scratch)
        file = _mesh_in(path) if path.is_dir() else path
        _check(file)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError):
        raise BrokenModel("its archive is cut off or corrupt") from None
    except (
        FileNotFoundError,
        PermissionError,
    ) as error:  # but a full disk is not the model's fault
        raise BrokenModel(f"it cannot be read: {error.strerror}") from None
    return file


def _mesh_in(folder: Path) -> Path:
    meshes = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in MESHES and not file.name.startswith((".", "collision_"))
    ]
    if not meshes:
        raise BrokenModel("its folder has no OBJ, GLB or glTF file")
    return min(meshes, key=lambda file: file.name not in USUAL_NAMES)


def _check(file: Path) -> None:
    with file.open("rb") as opened:
        head = opened.read(64)
    if what := impostor(head):
        raise BrokenModel(what)
    size = file.stat().st_size
    if head.startswith(b"glTF") and size < int.from_bytes(head[8:12], "little"):
        raise BrokenModel(f"{file.name} is cut off")
    _check_size([size])


def _check_size(sizes: Iterable[int]) -> None:
    if sum(sizes) > MAX_MODEL_BYTES:
        raise BrokenModel("it is over the limit of 2 GiB")


@lru_cache(maxsize=8)
def _opened(path: Path, _changed: int, _process: int) -> zipfile.ZipFile:
    """Kept open, since a large category's index is slow to read. A fork must not share it."""
    return zipfile.ZipFile(path)


def _from_zip(path: Path, member: str, scratch: Path) -> Path:
    archive = _opened(path, path.stat().st_mtime_ns, os.getpid())
    # A GLB holds its own textures; other meshes find theirs around them.
    prefix = member if member.lower().endswith(".glb") else member[: member.rfind("/") + 1]
    inside = [entry for entry in archive.infolist() if entry.filename.startswith(prefix)]
    wanted = [entry for entry in inside if not is_hidden(entry.filename)]
    if any(entry.flag_bits & 1 for entry in wanted):
        raise BrokenModel("its archive is encrypted")
    _check_size(entry.file_size for entry in wanted)
    archive.extractall(scratch, wanted)
    return scratch / member.lstrip("/")


def _from_kubric(path: Path, scratch: Path) -> Path:
    with tarfile.open(path) as archive:
        for entry in archive:
            name = PurePosixPath(entry.name).name
            if name == USUAL_NAMES[-1] and entry.isfile() and (mesh := archive.extractfile(entry)):
                _check_size([entry.size])
                with (scratch / name).open("wb") as file:
                    shutil.copyfileobj(mesh, file)
                return scratch / name
    raise BrokenModel(f"its archive has no {USUAL_NAMES[-1]}")
