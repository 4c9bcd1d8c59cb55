import ast
from pathlib import Path

import seqsym

LAYERS = [
    "cli",
    "api",
    "launch leaderboard",
    "report",
    "bench",
    "scores",
    "baselines shards",
    "generators",
    "sources",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def test_imports_point_one_way():
    package, wrong = Path(seqsym.__file__).parent, []
    for path in package.rglob("*.py"):
        home = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("seqsym."):
                target = node.module.split(".")[1]
                upward = DEPTH.get(target, 99) <= DEPTH.get(home, 98) and target != home
                if upward and not home.startswith("__"):
                    wrong.append(f"{path.name} imports {node.module}")
    assert wrong == []
