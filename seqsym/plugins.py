"""One lookup for methods, networks, dataset families and scores.

Each is named in one way: by a built-in name, as FILE.py:Name, or by an entry point. A user's code
runs only if they name it, or have named that very code before.
"""

import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from seqsym.code_hash import (
    COPY_MARK,
    Code,
    code_of,
    files_imported,
    is_installed,
    package_of,
    source_file,
)
from seqsym.errors import SeqsymError, unknown
from seqsym.files import cache_dir, json_hash, write_file
from seqsym.global_state import Changes, contained

COPIES = "code"
"""A folder of this name, in a run and in the cache, has a copy of each plugin's files."""
_loading: list[Path] = []
_helpers: dict[Path, list[str]] = {}
"""This maps each file that has been loaded to the user's own modules that it imported."""
_loaded_by: dict[str, str] = {}
_changes: dict[Path | str, Changes] = {}
"""What each file or entry point set for the whole process while it was loaded."""
_MET: dict[str, "Plugin[Any]"] = {}
"""The users' plugins that this process has loaded are kept under the hash of their code."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class Plugin(Generic[Value]):
    name: str
    value: Value
    code: Code | None = None
    """A built-in plugin has no code to record."""
    texts: tuple[tuple[str, bytes], ...] = ()
    """These are the plugin's files, as they were when it was loaded."""
    changes: Changes = field(default_factory=dict, compare=False)
    """What loading it set for the whole process, which was then undone."""


def _copy_in(folder: Path, code: Code) -> Path:
    return folder / COPIES / json_hash(code.sha256)[:12]


@dataclass(frozen=True)
class Lookup(Generic[Value]):
    """All plugins of one kind."""

    noun: str
    entry_point: str
    built_in: Mapping[str, Value]
    accepts: Callable[[Any], bool]
    wanted: str
    """This says in words what `accepts` asks for."""
    option: str
    """This says how a user names a plugin of this kind."""

    def names(self) -> list[str]:
        """List the built-in plugins, and then those that installed packages add."""
        installed = sorted(entry_points(group=self.entry_point).names)
        return list(dict.fromkeys([*self.built_in, *installed]))

    def find(self, given: str | Value) -> Plugin[Value]:
        """Find a plugin from a name, FILE.py:Name or the thing itself. This runs its code."""
        for name, value in self.built_in.items():
            if given is value or (isinstance(given, str) and given == name):
                return Plugin(name, value)
        if not isinstance(given, str):
            name = getattr(given, "__name__", type(given).__name__)
            at_top = getattr(given, "__qualname__", None) == name
            return self._users(name, given, source_file(given) if at_top else None, {})
        if names_a_file(given):
            file, _, name = given.rpartition(":")
            path = Path(file).expanduser().resolve()
            return self._users(name, load_class(given), path, _changes[path])
        if given not in self.names():
            raise unknown(self.noun, given, [*self.names(), "FILE.py:Name"])
        with contained({"argv": [given]}) as changes, explained(f"Loading the {self.noun} {given}"):
            value = entry_points(group=self.entry_point)[given].load()
        # Python imports a module once, so only the first load makes its changes.
        return self._users(given, value, None, _changes.setdefault(given, changes), registered=True)

    def _users(
        self, name: str, value: Any, file: Path | None, changes: Changes, registered: bool = False
    ) -> Plugin[Value]:
        if not self.accepts(value):
            raise SeqsymError(f"{name} is not a {self.noun}, which must be {self.wanted}.")
        if name in self.built_in:
            raise SeqsymError(f"{name} is the name of a built-in {self.noun}. Rename yours.")
        reference = name if registered else f"{file}:{name}" if file else None
        code = code_of(value, reference, file, _helpers.get(file, ()) if file else ())
        plugin = _MET[code.sha256] = Plugin(name, value, code, _texts(code, None), changes)
        return plugin

    def recall(self, name: str, code: Code | None, run: Path | None = None) -> Plugin[Value]:
        """Find the plugin that a run records. Its hash is checked before its code is run."""
        if code is None:
            if name not in self.built_in:
                raise unknown(self.noun, name, self.built_in)
            return self.find(name)
        if code.sha256 not in _MET and code.reference in self.names():
            self.find(str(code.reference))
        if code.sha256 in _MET:
            return _MET[code.sha256]

        where, _, symbol = (code.reference or "").rpartition(":")
        file, copy = Path(where), _copy_in(cache_dir(), code)
        # We record only real, absolute paths. Any other could point into a stranger's folder.
        is_there = file.is_file() and file == file.resolve()
        is_there &= not (run and file.is_relative_to(run.resolve()))
        if is_there and code.describes(file):
            loaded, home = file, None
        elif code.main and code.describes(copy / code.main, copy):
            loaded, home = (copy / code.main).resolve(), copy
        else:
            how = "has been edited since the run" if is_there else "is not where it was when it ran"
            kept = _copy_in(run, code) / code.main if run and code.main else None
            hint = (
                f" The run has a copy, to be read first: {kept}:{symbol}"
                if kept and kept.is_file()
                else ""
            )
            raise SeqsymError(f"The code of {name} {how}. Name it with {self.option}.{hint}")
        value = vars(_load_file(loaded, posing_as=file))[symbol]
        plugin = _MET[code.sha256] = Plugin(name, value, code, _texts(code, home), _changes[loaded])
        return plugin


def _texts(code: Code, copy: Path | None) -> tuple[tuple[str, bytes], ...]:
    own = {key: Path(path) for key, path in code.files.items() if not is_installed(Path(path))}
    safe = all(not Path(key).anchor and ".." not in Path(key).parts for key in own)
    return tuple(
        (key, (copy / key if copy else path).read_bytes()) for key, path in own.items() if safe
    )


def keep_copies(codes: Iterable[Code], run: Path | None) -> None:
    """Copy plugins' files into a run's folder, and into the cache.

    The run loads from the cache once the user has edited their own files.
    """
    for code in codes:
        texts = _MET[code.sha256].texts if code.sha256 in _MET else ()
        for name, text in (*texts, (COPY_MARK, b"")) if texts else ():
            if run:
                write_file(_copy_in(run, code) / name, text)
            with suppress(OSError):  # The user must then name the run's own copy.
                write_file(_copy_in(cache_dir(), code) / name, text)


def names_a_file(given: object) -> bool:
    return isinstance(given, str) and bool(re.search(r"\.py(:[^:/\\]*)?$", given))


def loaded_files() -> dict[str, str]:
    """Map each of the users' modules to the file whose loading made it."""
    return dict(_loaded_by)


def unpickle(data: bytes, files: Mapping[str, str]) -> Any:
    """Unpickle what our own process sent, running just those of its `loaded_files` it needs."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in files and module not in sys.modules:
                _load_file(Path(files[module]))
            return super().find_class(module, name)

    return Unpickler(BytesIO(data)).load()


def _module_name(file: Path) -> str:
    return ".".join([*package_of(file), f"seqsym_plugin_{json_hash(str(file))[:12]}"])


@contextmanager
def explained(doing: str, unless: type[Exception] = SeqsymError) -> Iterator[None]:
    """Turn an exception in a user's code into a message with the line that it came from."""
    try:
        yield
    except (SeqsymError, MemoryError, unless):
        raise
    except Exception as error:
        ours = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<frozen")
        calls = traceback.extract_tb(error.__traceback__)
        theirs = [call for call in calls if not call.filename.startswith(ours)]
        place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
        raise SeqsymError(f"{doing} failed{place}. {type(error).__name__}: {error}") from error


@contextmanager
def without_exit() -> Iterator[None]:
    """Make an exit an ordinary error, for code that may have been written as a script."""
    try:
        yield
    except SystemExit as exit_:
        error = RuntimeError(f"it exits with {exit_.code!r}. It gets no command-line arguments.")
        raise error.with_traceback(exit_.__traceback__) from None


def load_class(reference: str) -> Any:
    """Load the class or function that FILE.py:Name stands for."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise SeqsymError(f"Name the class or function too, as in {reference}:Name.")
    defined = vars(_load_file(Path(file or name).expanduser()))
    if name not in defined:
        names = [k for k, v in defined.items() if k[0] != "_" and not isinstance(v, ModuleType)]
        if not names:
            raise SeqsymError(f"{file} defines nothing, so '{name}' is not in it. Is it saved?")
        raise unknown(f"name in {file}:", name, names)
    return defined[name]


def _load_file(path: Path, posing_as: Path | None = None) -> ModuleType:
    """Run a Python file as a module. Like a script, it can import the files beside it.

    It may also be a module of a package. It sees no arguments in `sys.argv`.
    A copy poses as the file that it was made of, so that it finds the data beside that.
    """
    if not (path.is_file() and path.suffix == ".py"):
        raise SeqsymError(f"There is no file {path}. Name your code as FILE.py:Name.")
    path = path.resolve()
    spec = spec_from_file_location(_module_name(path), path)
    assert spec is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    module.__file__ = str(posing_as or path)
    # This bypasses the import system, whose cache misses an edit made within the second.
    with (
        contained({"argv": [module.__file__]}) as _changes[path],
        _importing_afresh(path),
        explained(f"Loading {path}"),
        without_exit(),
    ):
        if spec.parent:
            import_module(spec.parent)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    _loaded_by.update(dict.fromkeys([*_helpers[path], spec.name], str(path)))
    return module


@contextmanager
def _importing_afresh(path: Path) -> Iterator[None]:
    """Make a file's imports find the files that are hashed, and no older module so named."""
    package = package_of(path)
    root = path.parents[len(package)]
    folders = list(dict.fromkeys([str(root), str(path.parent)]))
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
    imported = files_imported(path, [root, path.parent])
    names = {name.partition("/")[0].removesuffix(".py") for name in imported}
    names |= {name for some in _helpers.values() for name in some}
    names -= {"seqsym", *sys.stdlib_module_names, *([] if package else [path.stem])}
    for name in list(sys.modules):
        if name.partition(".")[0] in names and "seqsym_plugin_" not in name:
            del sys.modules[name]

    class Beside:
        """In a copy, the files beside it win even where it has changed `sys.path`."""

        @staticmethod
        def find_spec(name: str, within: object, _target: object = None) -> ModuleSpec | None:
            is_copy = not within and (root / COPY_MARK).exists()
            return PathFinder.find_spec(name, folders) if is_copy else None

    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.meta_path.insert(0, Beside)
    sys.dont_write_bytecode = True
    _loading.append(path)
    try:
        yield
    finally:
        _loading.pop()
        sys.dont_write_bytecode = wrote_bytecode
        sys.meta_path.remove(Beside)
    new = {
        name: vars(sys.modules[name]).get("__file__")
        for name in sys.modules.keys() - before
        if isinstance(sys.modules[name], ModuleType)
    }
    _helpers[path] = [
        name
        for name, file in new.items()
        if file and file.endswith(".py") and Path(file).is_file() and not is_installed(Path(file))
    ]


def refuse_while_loading(call: str) -> None:
    """A script is run again to find its class, and must not then do its work again."""
    if _loading:
        raise SeqsymError(
            f"{_loading[-1]} calls {call} while it is loaded for its class. Put that call under "
            '`if __name__ == "__main__":`, and name the class with --method or `method=`.'
        )
