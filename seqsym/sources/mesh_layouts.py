"""Finding the models in a folder or zip, in any of ShapeNet's layouts, without opening one."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.sources.local import impostor

MESHES = (".obj", ".glb", ".gltf")
MAX_DEPTH = 8
MAX_ENTRIES = 2_000_000

_SYNSET = r"(?:^|/)(?P<category>0\d{7})"
_MODEL_FOLDER = re.compile(rf"{_SYNSET}[/_](?P<id>[^/]+)/")
"""v1, v2, and Kubric's archives once unpacked."""
_KUBRIC_ARCHIVE = re.compile(rf"{_SYNSET}_(?P<id>[^/]+)\.tar\.gz$")
_GLB_EDITION = re.compile(r"(?:^|/)(?P<category>[^/]+)/(?P<id>u?[0-9a-f-]{16,})\.glb$")


class Model(NamedTuple):
    id: str
    category: str
    path: str
    """A mesh file, a model's own folder, one of Kubric's archives, or a zip."""
    member: str = ""
    """In a zip, the mesh file, or the model's own folder with its last slash."""
    size: int = 0
    """Of a single file; a folder's would take too long to find."""


def find_models(path: Path) -> list[Model]:
    """In any order, and with every copy of an id."""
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
    """The id and category of a mesh that has no folder of ShapeNet's around it."""
    file = PurePosixPath(name.encode(errors="replace").decode())  # JSON takes only valid text
    if match := _GLB_EDITION.search(f"{folder}/{file.name}"):
        return match["id"], match["category"]
    return file.with_suffix("").as_posix(), file.parts[0] if len(file.parts) > 1 else ""


def _in_zip(path: Path) -> Iterator[Model]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not is_hidden(member.filename)]
    except zipfile.BadZipFile:
        with path.open("rb") as opened:
            reason = impostor(opened.read(64)) or "it is cut off, or is no zip file"
        raise SeqsymError(f"Cannot use {path}: {reason}. Download it again.") from None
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
    """The assets whose archives are in the manifest's `data_dir`, or else under its own folder."""
    try:
        manifest = json.loads(path.read_bytes())
        listed = {re.split("[/_]", key)[-1] for key in manifest["assets"]}
        folder = path.parent / manifest.get("data_dir", "")
    except (ValueError, KeyError, TypeError):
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
