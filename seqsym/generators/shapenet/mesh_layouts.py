"""This module finds the models in ShapeNet's folders and zips, and unpacks one for Blender."""

import json
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.sources.local import impostor, unusable

MESHES = (".obj", ".glb", ".gltf")
MAX_DEPTH = 8
MAX_ENTRIES = 2_000_000
MAX_MODEL_BYTES = 2 << 30
USUAL_NAMES = ("model_normalized.obj", "model.obj", "visual_geometry.glb")

_SYNSET = r"(?:^|/)(?P<category>0\d{7})"
_MODEL_FOLDER = re.compile(rf"{_SYNSET}[/_](?!0\d{{7}}/)(?P<id>[^/]+)/")
"""This matches a model's folder in ShapeNetCore v1 and v2, and in Kubric's unpacked archives.

A category's zip may unpack to a folder inside another of the same name, which is not a model.
"""
_KUBRIC_ARCHIVE = re.compile(rf"{_SYNSET}_(?P<id>[^/]+)\.tar\.gz$")
_GLB_EDITION = re.compile(r"(?:^|/)(?P<category>[^/]+)/(?P<id>u?[0-9a-f-]{16,})\.glb$")


class Model(NamedTuple):
    id: str
    category: str
    path: str
    """This is the path of a mesh file, a model's own folder, one of Kubric's archives, or a zip."""
    member: str = ""
    """If `path` is a zip, this names the mesh file in it, or the model's folder
    with a last slash.
    """
    size: int = 0
    """This is the size of a model that is one file. It is 0 for a folder, which is
    slow to measure.
    """


def find_models(path: Path) -> list[Model]:
    """Return the models under a path, in any order. An id that is there twice is listed twice."""
    path = path.absolute()
    if path.is_dir():
        return list(_in_folder(path))
    if path.suffix.lower() == ".json":
        return _in_manifest(path)
    return list(_in_file(path, path.name))


def is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def _in_folder(root: Path) -> Iterator[Model]:
    waiting, entries = [(root, 0)], 0
    while waiting:
        folder, depth = waiting.pop()
        if match := _MODEL_FOLDER.search(f"{folder.parent.name}/{folder.name}/"):
            yield Model(match["id"], match["category"], str(folder))
            continue
        for entry in os.scandir(folder):
            if (entries := entries + 1) > MAX_ENTRIES:
                raise SeqsymError(
                    f"{root} holds over {MAX_ENTRIES:,} files, the limit. Give the models' folder."
                )
            if is_hidden(entry.name):
                continue
            if entry.is_file():
                yield from _in_file(Path(entry), Path(entry).relative_to(root).as_posix())
            elif entry.is_dir() and depth < MAX_DEPTH:
                waiting.append((Path(entry), depth + 1))


def _in_file(path: Path, name: str) -> Iterator[Model]:
    if path.suffix.lower() == ".zip":
        yield from _in_zip(path)
    elif match := _KUBRIC_ARCHIVE.search(path.name):
        yield Model(match["id"], match["category"], str(path), size=path.stat().st_size)
    elif path.suffix.lower() in MESHES:
        yield Model(*_identity(name, path.parent.name), str(path), size=path.stat().st_size)


def _identity(name: str, folder: str) -> tuple[str, str]:
    """Return the id and category of a mesh that is not inside one of ShapeNet's model folders."""
    # A file's name may not be valid text, and JSON takes nothing else.
    file = PurePosixPath(name.encode(errors="replace").decode())
    if match := _GLB_EDITION.search(f"{folder}/{file.name}"):
        return match["id"], match["category"]
    return file.with_suffix("").as_posix(), file.parts[0] if len(file.parts) > 1 else ""


def _in_zip(path: Path) -> Iterator[Model]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not is_hidden(member.filename)]
    except zipfile.BadZipFile:
        with path.open("rb") as opened:
            raise unusable(
                path, opened.read(512), "it is cut off, or is no zip file", True, b"PK"
            ) from None
    # A category's zip may hold its models' folders with no folder around them.
    around = f"{path.stem}/" if re.fullmatch(r"0\d{7}", path.stem) else ""
    folders = set()
    for member in members:
        name, file = member.filename, PurePosixPath(member.filename)
        prefix = "" if around in name else around
        if match := _MODEL_FOLDER.search(prefix + name):
            folder = name[: match.end() - len(prefix)]
            folders.add(Model(match["id"], match["category"], str(path), folder))
        elif file.suffix.lower() in MESHES:
            identity = _identity(name, file.parent.name or path.stem)
            yield Model(*identity, str(path), name, member.file_size)
    yield from folders


def _in_manifest(path: Path) -> list[Model]:
    """Return those models in a manifest of Kubric's whose archives are at hand.

    They are looked for in the manifest's `data_dir`, or else under the manifest's own folder.
    """
    try:
        manifest = json.loads(path.read_bytes())
        listed = {re.split("[/_]", key)[-1] for key in manifest["assets"]}
        folder = path.parent / manifest.get("data_dir", "")
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SeqsymError(
            f"{path} is not a manifest of Kubric's, which is JSON with `assets`. "
            "Give that, or the folder with the models."
        ) from None
    nearby = _in_folder(folder if folder.is_dir() else path.parent)
    models = [model for model in nearby if model.id in listed]
    if models and (absent := listed - {model.id for model in models}):
        notice(
            f"{len(absent):,} of the models in {path.name} have no archive here, and are unused."
        )
    return models


class BrokenModel(Exception):
    """One model cannot be rendered.

    The message gives the reason. It is stored in the manifest, so it names no local path.
    """


def mesh_file(model: Model, scratch: Path) -> Path:
    """Return the model's mesh file. If it is in an archive, unpack it into `scratch` first."""
    path = Path(model.path)
    try:
        if model.member:
            path = _from_zip(path, model.member, scratch)
        elif path.name.endswith(".tar.gz"):
            path = _from_kubric(path, scratch)
        file = _mesh_in(path) if path.is_dir() else path
        _check(file)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError):
        raise BrokenModel("its archive is cut off or corrupt") from None
    except (FileNotFoundError, PermissionError) as error:
        # Other system errors, such as a full disk, are not the model's fault, and stop the job.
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
    """Open a zip and keep it open, since a large category's index is slow to read.

    The unused arguments are keys of the cache, so that a changed file or a forked process opens the
    zip afresh.
    """
    return zipfile.ZipFile(path)


def _from_zip(path: Path, member: str, scratch: Path) -> Path:
    archive = _opened(path, path.stat().st_mtime_ns, os.getpid())
    # A GLB holds its own textures. For any other mesh, its whole folder is unpacked with it.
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
