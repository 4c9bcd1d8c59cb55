import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import seqsym
from seqsym.generators.catalog import FAMILIES

PACKAGE = Path(seqsym.__file__).parent
FLOORS = [
    "cli",
    "api figures predicting",
    "launch leaderboard",
    "report",
    "bench",
    "scores",
    "baselines shards",
    "generators",
    "sources",
    "workers ranks",
    "plugins settings",
    "migrate",
    "code_hash global_state",
    "files console markup",
    "errors",
]
DEPTH = {name: depth for depth, floor in enumerate(FLOORS) for name in floor.split()}
MODULES = sorted(
    path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem[0] != "_"
)


def imported(code, package):
    """The full name of all that the code imports, in any form."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search(
            "import_module|__import__", ast.unparse(node.func)
        ):
            yield (
                getattr(node.args[0], "value", "") if isinstance(node.args[0], ast.Constant) else ""
            )


def imports_of(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    names = imported(path.read_text(encoding="utf-8"), package)
    return [name.split(".")[1:] for name in names if name.partition(".")[0] == "seqsym"]


@pytest.mark.parametrize(
    "code",
    [
        "import seqsym.cli",
        "import seqsym.cli as c",
        "from seqsym import cli",
        "from .. import cli",
        "def f():\n  importlib.import_module('seqsym.cli')",
    ],
)
def test_every_form_of_import_is_seen(code):
    assert list(imported(code, "seqsym.bench")) == ["seqsym.cli"]


def test_imports_point_down_the_floors():
    wrong = []
    for path in MODULES:
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for target, *_ in (names or ["seqsym"] for names in imports_of(path)):
            if target not in (home, "__version__") and DEPTH.get(target, -1) <= DEPTH[home]:
                wrong.append(f"{path.name} imports {target}")
    assert wrong == []


def test_only_the_catalog_reaches_into_a_family():
    homes = {family.recipe.__module__.split(".")[2] for family in FAMILIES.values()}
    wrong = [
        f"{path.name} imports {names[1]}"
        for path in MODULES
        for names in imports_of(path)
        if names[0] == "generators" and names[1] in homes
        if names[1] not in path.parts and path != PACKAGE / "generators/catalog.py"
    ]
    assert wrong == []
