"""The command that repeats a row. It gives every setting, so that no later default changes it."""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from seqsym.baselines.presets import Training
from seqsym.bench.config import NO_SETTINGS, Config
from seqsym.bench.result import Result
from seqsym.generators.catalog import built_in
from seqsym.settings import Values, parse_value


def command(runs: Sequence[Result], config: Config | None = None) -> str:
    return "\n".join(" ".join(line) for line in command_parts(runs, config))


def command_parts(runs: Sequence[Result], config: Config | None = None) -> list[list[str]]:
    """Return the command's lines, each as parts that must not be broken.

    With the run's `config`, the command also names data and code that are not the standard ones.
    """
    first = runs[0]
    if first.origin == "external":
        given = [f"{first.dataset!r},", f"tier={first.tier!r},", f"name={first.method!r},"]
        budget = f"training_sequences={first.training_sequences})"
        return [["seqsym.evaluate(model,", *given, f"seed={r.seed},", budget] for r in runs]
    if first.origin == "imported":
        return [["seqsym import LOGDIR", "--out RUN"], ["seqsym eval RUN"]]
    if first.changes:
        return [["seqsym eval RUN", *(_set(key, value) for key, value in first.changes.items())]]

    standard = built_in().get(first.dataset)
    recipe_keys = config.data.recipe if config else dict(standard or {})
    settings = {
        f"{'training' if key in Training.model_fields else 'method'}.{key}"
        if key in recipe_keys or key == "sequences"
        else key: value
        for key, value in first.settings.items()
        if key not in NO_SETTINGS
    }
    method = f"FILE.py:{first.method}" if first.source_sha256 else first.method
    flags: Values = {
        "method": method,
        "dataset": first.dataset,
        "tier": first.tier,
        "preset": first.preset,
        "seeds": ",".join(str(run.seed) for run in runs),
    }
    if standard and standard.TRAINS_ON_SHARDS:
        flags["data"] = "DIR"
    if config:
        named = {"method": config.code, "dataset": config.family}
        flags |= {flag: code.reference for flag, code in named.items() if code and code.reference}
        flags |= {flag: path for flag, path in config.paths if path and path != _usual_path(config)}
        settings |= {"network": config.network.reference} if config.network else {}
        usual = standard.model_dump(mode="json", by_alias=True) if standard else {}
        settings |= {
            f"recipe.{key}" if key in first.settings and "." not in key else key: value
            for key, value in _differences(usual, config.data.recipe)
        }
    parts = [shlex.join([f"--{flag}", value]) for flag, value in flags.items()]
    parts += ["--dev"] if first.dev else []
    return [["seqsym bench", *parts, *(_set(k, v) for k, v in settings.items() if v is not None)]]


def _usual_path(config: Config) -> str | None:
    return "sample" if config.tier == "quick" else None


def _differences(usual: Values, recipe: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in recipe.items():
        if isinstance(value, dict):
            yield from _differences(usual.get(key, {}), value, f"{prefix}{key}.")
        elif value != usual.get(key) and key not in (
            "name",
            "family",
            "family_sha256",
            "description",
        ):
            yield f"{prefix}{key}", value


def _set(key: str, value: Any) -> str:
    is_word = isinstance(value, str) and value and "," not in value and parse_value(value) == value
    return shlex.join(
        ["--set", f"{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"]
    )
