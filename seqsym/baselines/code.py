"""A user's code: loading a method from its file, and a hash that changes when it is edited."""

import ast
import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from seqsym.errors import SeqsymError, unknown
from seqsym.files import json_hash

_LIBRARIES = ("builtins", "abc", "typing", "torch", "seqsym")
_loading: list[Path] = []


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn an exception in a user's code into a message with the line that it came from."""
    try:
        yield
    except (SeqsymError, MemoryError):
        raise
    except Exception as error:
        ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<frozen")
        calls = traceback.extract_tb(error.__traceback__)
        theirs = [call for call in calls if not call.filename.startswith(ours)]
        place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
        raise SeqsymError(f"{doing} failed{place}. {type(error).__name__}: {error}") from error


def load_class(reference: str) -> type:
    """From FILE.py:Class."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise SeqsymError(f"Name the class too, as in {reference}:MyMethod.")
    module = _load_file(Path(file or name).expanduser())
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise unknown(f"class in {file}:", name, classes or ["(it has none)"])
    return classes[name]


def _load_file(path: Path) -> ModuleType:
    """Run a Python file as a module. Like a script, it can import the files beside it."""
    if not (path.is_file() and path.suffix == ".py"):
        raise SeqsymError(f"There is no file {path}. Give a method as FILE.py:Class.")
    path = path.resolve()
    name = f"seqsym_method_{json_hash(str(path))[:12]}"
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


def source_file(cls: type) -> Path | None:
    """None if there is no file, or if the class in it is no longer the one that was imported."""
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None)
    if not (file and Path(file).is_file()):
        return None
    # An import hook, such as pytest's, may rewrite the code, which then cannot be compared.
    plain = type(getattr(module, "__loader__", None)) is SourceFileLoader
    return None if plain and _outdated(cls, file) else Path(file).resolve()


def _outdated(cls: type, file: str) -> bool:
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


def source_hash(cls: type) -> str:
    """Covers the files of the class and its bases, and the files near them that they import."""
    parts, files = [cls.__qualname__], set[Path]()
    for base in cls.__mro__:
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
