"""One lookup for methods, networks, dataset families and scores.

Each is named in one way: by a built-in name, as FILE.py:Name, or by an entry point. A user's has a
hash of its code, which changes when that is edited.
"""

import ast
import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from seqsym.errors import SeqsymError, unknown
from seqsym.files import json_hash

_LIBRARIES = ("builtins", "abc", "typing", "torch", "seqsym")
_PREFIX = "seqsym_plugin_"
_loading: list[Path] = []
_MET: dict[str, "Plugin[Any]"] = {}
"""The users' plugins that this process has loaded, by the hash of their code."""

Value = TypeVar("Value")


class Code(BaseModel, frozen=True):
    """A user's plugin, as a run records it."""

    reference: str | None
    """What names it again; None for one that is in no file."""
    sha256: str


@dataclass(frozen=True)
class Plugin(Generic[Value]):
    name: str
    value: Value
    code: Code | None = None
    """None for a built-in one."""


@dataclass(frozen=True)
class Lookup(Generic[Value]):
    """All plugins of one kind."""

    noun: str
    entry_point: str
    built_in: Mapping[str, Value]
    accepts: Callable[[Any], bool]
    wanted: str
    """What `accepts` asks for, in words."""
    option: str
    """How a user names one."""

    def names(self) -> list[str]:
        """The built-in ones, then those that installed packages add."""
        installed = sorted(entry_points(group=self.entry_point).names)
        return list(dict.fromkeys([*self.built_in, *installed]))

    def find(self, given: str | Value) -> Plugin[Value]:
        """From a name, FILE.py:Name, or the thing itself. This runs the code that is named."""
        for name, value in self.built_in.items():
            if given is value or given == name:
                return Plugin(name, value)
        if not isinstance(given, str):
            name, path = getattr(given, "__name__", type(given).__name__), None
            if getattr(given, "__qualname__", None) == name:
                path = source_file(given)
            return self._users(name, given, f"{path}:{name}" if path else None)
        if names_a_file(given):
            file, _, name = given.rpartition(":")
            return self._users(
                name, load_class(given), f"{Path(file).expanduser().resolve()}:{name}"
            )
        if given not in self.names():
            raise unknown(self.noun, given, [*self.names(), "FILE.py:Name"])
        with explained(f"Loading the {self.noun} {given}"):
            value = entry_points(group=self.entry_point)[given].load()
        return self._users(given, value, given)

    def _users(self, name: str, value: Any, reference: str | None) -> Plugin[Value]:
        if not self.accepts(value):
            raise SeqsymError(f"{name} is not a {self.noun}, which must be {self.wanted}.")
        if name in self.built_in:
            raise SeqsymError(f"{name} is the name of a built-in {self.noun}. Rename yours.")
        code = Code(reference=reference, sha256=source_hash(value))
        plugin = _MET[code.sha256] = Plugin(name, value, code)
        return plugin

    def recall(self, name: str, code: Code | None) -> Plugin[Value]:
        """The one that a run records, provided that its code is still the same."""
        cure = f"Name it with {self.option}."
        if code is None:
            if name not in self.built_in:
                raise unknown(self.noun, name, self.built_in)
            return self.find(name)
        if code.sha256 not in _MET:
            file = Path((code.reference or "").rpartition(":")[0])
            # We record only real, absolute paths. Any other could point into a stranger's folder.
            if code.reference not in self.names() and not (
                file.is_file() and file == file.resolve()
            ):
                raise SeqsymError(f"The code of {name} is not where it was when it ran. {cure}")
            self.find(str(code.reference))
        if code.sha256 not in _MET:
            raise SeqsymError(f"{code.reference} has been edited since the run. {cure}")
        return _MET[code.sha256]


def names_a_file(given: object) -> bool:
    return isinstance(given, str) and bool(re.search(r"\.py(:[^:/\\]*)?$", given))


def loaded_files() -> list[str]:
    return [str(m.__file__) for name, m in list(sys.modules.items()) if name.startswith(_PREFIX)]


def load_again(files: Iterable[str]) -> None:
    """In a worker, so that it can unpickle what its parent made from these files."""
    for file in files:
        _load_file(Path(file))


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn an exception in a user's code into a message with the line that it came from."""
    try:
        yield
    except (SeqsymError, MemoryError):
        raise
    except Exception as error:
        ours = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<frozen")
        calls = traceback.extract_tb(error.__traceback__)
        theirs = [call for call in calls if not call.filename.startswith(ours)]
        place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
        raise SeqsymError(f"{doing} failed{place}. {type(error).__name__}: {error}") from error


def load_class(reference: str) -> Any:
    """From FILE.py:Name."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise SeqsymError(f"Name the class or function too, as in {reference}:Name.")
    defined = vars(_load_file(Path(file or name).expanduser()))
    if name not in defined:
        names = [k for k, v in defined.items() if k[0] != "_" and not isinstance(v, ModuleType)]
        raise unknown(f"name in {file}:", name, names or ["(it has none)"])
    return defined[name]


def _load_file(path: Path) -> ModuleType:
    """Run a Python file as a module. Like a script, it can import the files beside it."""
    if not (path.is_file() and path.suffix == ".py"):
        raise SeqsymError(f"There is no file {path}. Name your code as FILE.py:Name.")
    path = path.resolve()
    name = f"{_PREFIX}{json_hash(str(path))[:12]}"
    spec = spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    _prefer_neighbours(path)
    _loading.append(path)
    try:
        with explained(f"Loading {path}"):
            # Not through the import system, whose cache misses an edit made within the second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        _loading.pop()
    return module


def _prefer_neighbours(path: Path) -> None:
    """Make its imports find the files that are hashed, and no older or other module so named."""
    folder, files = path.parent, set[Path]()
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    _add_with_imports(path, folder, files)
    near = (file.relative_to(folder).parts[0] for file in files - {path})
    names = {name.removesuffix(".py") for name in near} - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]


def refuse_while_loading(call: str) -> None:
    """A script is run again to find its class, and must not then do its work again."""
    if _loading:
        raise SeqsymError(
            f"{_loading[-1]} calls {call} while it is loaded for its class. Put that call under "
            '`if __name__ == "__main__":`, and name the class with --method or `method=`.'
        )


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


def source_hash(cls: Any) -> str:
    """Covers the files of a class and its bases, and the files near them that they import.

    A plugin that is no class lists the classes and functions that make it up, as `definitions`.
    """
    definitions = [cls] if isinstance(cls, type) else cls.definitions
    parts, files = [definition.__qualname__ for definition in definitions], set[Path]()
    for base in (base for one in definitions for base in getattr(one, "__mro__", [one])):
        if base.__module__.partition(".")[0] in _LIBRARIES:
            continue
        if path := source_file(base):
            depth = base.__module__.count(".") + (path.name == "__init__.py")
            _add_with_imports(path, path.parents[min(depth, len(path.parents) - 1)], files)
        else:
            parts += _compiled(base, base.__module__, set())
    # Line endings are left out, since git changes them from one system to the next.
    texts = (b"\n".join(file.read_bytes().splitlines()) for file in files)
    return json_hash([parts, sorted(hashlib.sha256(text).hexdigest() for text in texts)])


def _add_with_imports(path: Path, root: Path, files: set[Path]) -> None:
    if path in files or not path.is_file():
        return
    files.add(path)
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return
    # Beside an installed package lie all the others, which are not its code.
    installed = root.name in ("site-packages", "dist-packages")
    near = root / path.relative_to(root).parts[0] if installed else root
    for node in nodes:
        if isinstance(node, ast.Import):
            start, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            start = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for words in (name.split(".") for name in names):
            if words[0] in _LIBRARIES:
                continue
            for stem in (start.joinpath(*words[:n]) for n in range(1, len(words) + 1)):
                for file in (stem.with_suffix(".py"), stem / "__init__.py"):
                    if file.is_relative_to(near):
                        _add_with_imports(file, root, files)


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
