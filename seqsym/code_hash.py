"""A hash of a plugin's code, which changes when that is edited."""

import ast
import hashlib
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from seqsym.files import json_hash

COPY_MARK = ".copy"
_PACKAGE = Path(__file__).resolve().parent
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = ("builtins", "abc", "typing", "torch", "pydantic", "seqsym")

Files = dict[str, Path]
"""By their path from the folder that they are imported from."""


class Code(BaseModel, frozen=True):
    """A user's plugin, as a run records it."""

    reference: str | None
    """What names it again; None for one that is in no file."""
    sha256: str
    names: tuple[str, ...] = ()
    """What the hash covers besides the files' texts. The first release recorded neither."""
    files: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash(self.sha256)

    @property
    def main(self) -> str | None:
        """The file that `reference` names, among `files`."""
        named = (self.reference or "").rpartition(":")[0]
        inside = (key for key, path in self.files.items() if path == named)
        return next((key for key in inside if not Path(key).anchor and ".." not in key), None)

    def file_to_run(self, main: Path) -> Path | None:
        """The file that defines it, if the files still have this hash. None is run to find out."""
        if self.files:
            return main if self.describes(main) else None
        # The first release did not list the files. They were the class's own and a base's, each
        # with those beside it that it imports; `main` was not among them if it only imports it.
        symbol, near = (self.reference or "").rpartition(":")[2], _with_neighbours(main)
        roots = [*main.parents[:3], *map(Path, sys.path), *_folders_named_in(main)]
        reached = files_imported(main, [root.resolve() for root in roots if root.is_dir()])
        for key, path in reached.items():
            theirs = _with_neighbours(path, key.count("/"))
            for file, files in ((main, near | theirs), (path, theirs)):
                if _hash([symbol], files) == self.sha256:
                    return file
        return None

    def describes(self, main: Path, copy: Path | None = None) -> bool:
        """Whether the files, or those in a copy of them, still have this hash. None is run."""
        paths = [
            copy / key if copy and not is_installed(Path(path)) else Path(path)
            for key, path in self.files.items()
        ]
        there = main in paths and all(path.is_file() for path in paths)
        return there and _hash(self.names, paths) == self.sha256


def _with_neighbours(path: Path, depth: int = 0) -> set[Path]:
    return set(files_imported(path, [path.parents[depth]]).values())


def _folders_named_in(path: Path) -> list[Path]:
    """What its lines about `sys.path` may add to that."""
    lines = re.findall(rb"sys\.path.*", path.read_bytes())
    named = re.findall(rb"""["']([^"'\0]{1,250})["']""", b" ".join(lines))
    return [home / os.fsdecode(name) for name in named for home in path.parents[:2]]


def code_of(
    value: Any, reference: str | None, file: Path | None, helpers: Iterable[str] = ()
) -> Code:
    """Covers the files of a class and its bases, and the user's own files that they import.

    A plugin that is no class lists the classes and functions that make it up, as `definitions`.
    `helpers` are modules that its `file` imported in ways that its text does not show.
    """
    definitions = [value] if isinstance(value, type) else value.definitions
    names, starts = (
        [definition.__qualname__ for definition in definitions],
        list[tuple[Path, str]](),
    )
    for base in (base for one in definitions for base in getattr(one, "__mro__", [one])):
        if base.__module__.partition(".")[0] in _LIBRARIES:
            continue
        if path := source_file(base):
            starts.append((path, base.__module__))
        else:
            names += _compiled(base, base.__module__, set())
    starts += [(file, "")] if file else []
    starts += [(Path(str(sys.modules[name].__file__)).resolve(), name) for name in helpers]

    own = [Path(entry).resolve() for entry in sys.path if Path(entry).is_dir()]
    own = [folder for folder in own if not is_installed(folder)]
    files: Files = {}
    for path, module in starts:
        depth = module.count(".") + (path.name == "__init__.py")
        if path not in files.values():
            _add_with_imports(path, [path.parents[min(depth, len(path.parents) - 1)], *own], files)
    listed = {key: str(path) for key, path in files.items()}
    return Code(
        reference=reference, sha256=_hash(names, files.values()), names=tuple(names), files=listed
    )


def source_hash(cls: Any) -> str:
    return code_of(cls, None, None).sha256


def _hash(names: Sequence[str], files: Iterable[Path]) -> str:
    # Line endings are left out, since git changes them from one system to the next.
    texts = (b"\n".join(file.read_bytes().splitlines()) for file in set(files))
    return json_hash([list(names), sorted(hashlib.sha256(text).hexdigest() for text in texts)])


@cache
def built_in_hash(*modules: str) -> str:
    """Of these modules of ours and those beside them that they import, comments and prose aside."""
    files: Files = {}
    for module in modules:
        path = Path(str(sys.modules[module].__file__)).resolve()
        _add_with_imports(path, [_PACKAGE.parent], files, within=_PACKAGE / module.split(".")[1])
    trees = [ast.parse(files[key].read_bytes()) for key in sorted(files)]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return json_hash(list(map(ast.unparse, trees)))


def is_installed(path: Path) -> bool:
    """Whether it is Python's, an installed package's or ours, and so not the user's own."""
    return f"{path}{os.sep}".startswith(_libraries()) or not _PACKAGE_FOLDERS.isdisjoint(path.parts)


@cache
def _libraries() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(_PACKAGE)]
    return tuple(f"{place}{os.sep}" for f in folders for place in (f, Path(f).resolve()))


def files_imported(path: Path, roots: Sequence[Path]) -> Files:
    files: Files = {}
    _add_with_imports(path, roots, files)
    return files


def _add_with_imports(
    path: Path, roots: Sequence[Path], files: Files, within: Path | None = None
) -> None:
    """`path` lies under the first of `roots`, and its imports are looked for in each in turn."""
    if path in files.values() or not path.is_file():
        return
    root = roots[0]
    key = path.relative_to(root).as_posix()
    files[key if key not in files else f"{len(files)}/{key}"] = path
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            level = node.level
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for words in (name.split(".") for name in names):
            if words[0] in _LIBRARIES and not within:
                continue
            for home in roots:
                start = path.parents[level - 1] if level else home
                # Beside an installed package lie all the others, which are not its code.
                near = within or (home / key.partition("/")[0] if is_installed(home) else home)
                stems = (start.joinpath(*words[:n]) for n in range(1, len(words) + 1))
                found = [
                    f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py")
                ]
                found = [f for f in found if f.is_relative_to(near) and f.is_file()]
                for file in found:
                    if file != near / "__init__.py" or not within:
                        _add_with_imports(file, [home, *roots], files, within)
                if found or level:
                    break


def source_file(cls: Any) -> Path | None:
    """None if there is no file, or if the class in it is no longer the one that was imported."""
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None)
    if not (file and Path(file).is_file()):
        return None
    # An import hook, such as pytest's, may rewrite the code, which then cannot be compared.
    plain = type(getattr(module, "__loader__", None)) is SourceFileLoader
    return None if plain and _outdated(cls, file) else Path(file).resolve()


def _outdated(cls: Any, file: str) -> bool:
    def within(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            yield from within(constant) if isinstance(constant, CodeType) else ()

    try:
        written = set(within(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return True
    members = [*vars(cls).values(), *vars(sys.modules[cls.__module__]).values()]
    loaded = [member.__code__ for member in members if isinstance(member, FunctionType)]
    return any(code not in written for code in loaded if code.co_filename == file)


def _compiled(value: object, home: str, seen: set[int]) -> Iterator[str]:
    """A description of code that has no file, as in a notebook, and of the globals it uses."""
    value = getattr(value, "fget", getattr(value, "__func__", value))  # properties, static methods
    members: list[object] = []
    if isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        members = list(value.co_consts)
    elif isinstance(value, type | FunctionType) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, FunctionType) and (function := inspect.unwrap(value)):
            used = inspect.getclosurevars(function)
            if function.__module__ == home:
                members = [function.__code__, function.__defaults__, function.__kwdefaults__]
                members += [*used.nonlocals.values(), *used.globals.values()]
        elif value.__module__ == home:
            members = [v for name, v in vars(value).items() if name != "__firstlineno__"]
    elif isinstance(value, list | tuple | dict):
        members = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, int | float | str):
        yield repr(value)
    for member in members:
        yield from _compiled(member, home, seen)
