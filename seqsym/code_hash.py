"""A hash of a plugin's code, which changes when that is edited."""

import ast
import hashlib
import inspect
import json
import os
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

from seqsym.files import INSTALLED, json_hash

COPY_MARK = ".copy"
_PACKAGE = Path(__file__).resolve().parent
RELEASED = _PACKAGE / "baselines" / "released.json"
"""The hash of each file of the built-in methods as released, from scripts/pin_code.py."""
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = ("builtins", "abc", "typing", "torch", "pydantic", "seqsym")

Files = dict[str, Path]
"""Each file is kept under its path from the folder that it is imported from."""


class Code(BaseModel, frozen=True):
    """A user's plugin, as a run records it."""

    reference: str | None
    """This names the plugin again. It is None for a plugin that is in no file."""
    sha256: str
    names: tuple[str, ...] = ()
    """The hash covers these names, and the texts of `files`."""
    files: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash(self.sha256)

    @property
    def main(self) -> str | None:
        """This is the key in `files` of the file that `reference` names."""
        named = (self.reference or "").rpartition(":")[0]
        inside = (key for key, path in self.files.items() if path == named)
        return next((key for key in inside if not Path(key).anchor and ".." not in key), None)

    def describes(self, main: Path, copy: Path | None = None) -> bool:
        """Whether the files, or those in a copy of them, still have this hash. No file is run."""
        paths = [
            copy / key if copy and not is_installed(Path(path)) else Path(path)
            for key, path in self.files.items()
        ]
        there = main in paths and all(path.is_file() for path in paths)
        return there and hash_of_files(self.names, paths) == self.sha256


def code_of(
    value: Any, reference: str | None, file: Path | None, helpers: Iterable[str] = ()
) -> Code:
    """Hash the files of a class and its bases, and the user's own files that they import.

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
    starts += [(file, ".".join([*package_of(file), file.stem]))] if file else []
    starts += [(Path(str(sys.modules[name].__file__)).resolve(), name) for name in helpers]

    own = [Path(entry).resolve() for entry in sys.path if Path(entry).is_dir()]
    own = [folder for folder in own if not is_installed(folder)]
    files: Files = {}
    for path, module in starts:
        depth = module.count(".") + (path.name == "__init__.py" and not module.endswith("__init__"))
        if path not in files.values():
            _add_with_imports(path, [path.parents[min(depth, len(path.parents) - 1)], *own], files)
    listed = {key: str(path) for key, path in files.items()}
    return Code(
        reference=reference,
        sha256=hash_of_files(names, files.values()),
        names=tuple(names),
        files=listed,
    )


def hash_of_files(names: Sequence[str], files: Iterable[Path]) -> str:
    # Line endings are left out, since git changes them from one system to the next.
    texts = (b"\n".join(file.read_bytes().splitlines()) for file in set(files))
    return json_hash([list(names), sorted(hashlib.sha256(text).hexdigest() for text in texts)])


@cache
def built_in_hashes(*modules: str) -> dict[str, str]:
    """Hash each of these modules of ours and of the neighbours that they import, by its path."""
    files: Files = {}
    for module in modules:
        path = Path(str(sys.modules[module].__file__)).resolve()
        _add_with_imports(path, [_PACKAGE.parent], files, within=_PACKAGE / module.split(".")[1])
    return {key: json_hash(_syntax(ast.parse(files[key].read_bytes()))) for key in sorted(files)}


def edited_hash(*modules: str) -> str | None:
    """Return a hash of the edits to these modules in a checkout, or None if there are none."""
    if INSTALLED:
        return None
    released = json.loads(RELEASED.read_bytes())
    edits = [
        found for key, found in built_in_hashes(*modules).items() if found != released.get(key)
    ]
    return json_hash(edits) if edits else None


def _syntax(node: Any) -> Any:
    """Return a syntax tree without its docstrings, in a form that all versions of Python share."""
    if isinstance(node, list):
        is_prose = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant) for n in node]
        return [_syntax(item) for item, prose in zip(node, is_prose, strict=True) if not prose]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 puts empty pieces into some f-strings.
        return _syntax([piece for piece in node.values if getattr(piece, "value", None) != ""])
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _syntax(value) for name, value in ast.iter_fields(node) if value is not None}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def package_of(path: Path) -> tuple[str, ...]:
    """Return the names of the packages round a file, if it imports as a module of those."""
    depth = next(n for n, up in enumerate(path.parents) if not (up / "__init__.py").is_file())
    top = path.parents[depth - 1].name if depth else None
    imports = list(_imports(path))
    climbs = max((level for level, _ in imports), default=0)
    if not climbs and (top in _LIBRARIES or all(words[0] != top for _, words in imports)):
        return ()
    return path.parent.parts[-max(depth, climbs) :]


def is_installed(path: Path) -> bool:
    """Whether a file is Python's, an installed package's or ours, and so not the user's own."""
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
    """Add a file to `files`, with all that it imports.

    The file lies under the first of `roots`, and its imports are looked for under each in turn.
    """
    if path in files.values() or not path.is_file():
        return
    root = roots[0]
    key = path.relative_to(root).as_posix()
    files[key if key not in files else f"{len(files)}/{key}"] = path
    for level, words in _imports(path):
        if words[0] in _LIBRARIES and not (within or level):
            continue
        for home in roots:
            start = path.parents[level - 1] if level else home
            # Beside an installed package lie all the others, which are not its code.
            near = within or (home / key.partition("/")[0] if is_installed(home) else home)
            stems = (start.joinpath(*words[:n]) for n in range(1, len(words) + 1))
            found = [f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py")]
            found = [f for f in found if f.is_relative_to(near) and f.is_file()]
            for file in found:
                if file != near / "__init__.py" or not within:
                    _add_with_imports(file, [home, *roots], files, within)
            if found or level:
                break


def _imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the words of each name that a file imports, after the number of its leading dots."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level < len(path.parents):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def source_file(cls: Any) -> Path | None:
    """Return a class's file, unless it has none, or the file has changed since it was imported."""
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
    """Describe code that has no file, as in a notebook, and the globals that it uses."""
    # A property or a static method stands for the function inside it.
    value = getattr(value, "fget", getattr(value, "__func__", value))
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
