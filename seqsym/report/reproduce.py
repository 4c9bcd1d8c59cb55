"""The command that repeats a row. It gives every setting, so that no later default changes it."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqsym.baselines.presets import Training
from seqsym.bench.config import NO_SETTINGS, Config
from seqsym.bench.result import Result
from seqsym.generators.catalog import built_in
from seqsym.settings import Values, parse_value
from seqsym.sources.source import SAMPLE

FILE, COPY, SHARDS = "FILE.py", "PATH_OF_THE_COPY", "DIR"
PLACEHOLDERS = {
    FILE: "the file of the submitter's code",
    COPY: "the near copy of the source, which seqsym cannot fetch",
    SHARDS: "the folder of the dataset's shards",
}
"""What a reader must fill in. A command that still has one of these is refused."""


def command(runs: Sequence[Result], config: Config | None = None) -> str:
    return "\n".join(" ".join(line) for line in command_parts(runs, config))


def command_parts(
    runs: Sequence[Result], config: Config | None = None, files: Mapping[str, str] | None = None
) -> list[list[str]]:
    """Return the command's lines, each as parts that must not be broken.

    The run's `config` tells where its data and its code are. Without it, `files` may give the code
    as FILE.py:Class, and the command has `placeholders` for the rest.
    """
    first, files = runs[0], files or {}
    sources = {} if config else _sources(first)
    if first.origin == "external":
        given = [f"{first.dataset!r},", f"tier={first.tier!r},", f"name={first.method!r},"]
        given += [f"{flag}={place!r}," for flag, place in sources.items()]
        budget = f"training_sequences={first.training_sequences})"
        return [["seqsym.evaluate(model,", *given, f"seed={r.seed},", budget] for r in runs]
    if first.origin == "imported":
        return [["seqsym import LOGDIR", "--out RUN"], ["seqsym eval RUN", *_flags(sources)]]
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
    code = _code(first, files)
    flags: Values = {
        "method": code.pop("method", first.method),
        "dataset": first.dataset,
        "tier": first.tier,
        "preset": first.preset,
        "seeds": ",".join(str(run.seed) for run in runs),
        **sources,
    }
    settings |= code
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
    parts = _flags(flags) + (["--dev"] if first.dev else [])
    return [["seqsym bench", *parts, *(_set(k, v) for k, v in settings.items() if v is not None)]]


def placeholders(run: Result, files: Mapping[str, str]) -> dict[str, str]:
    """Return those of the `PLACEHOLDERS` that a run's command has."""
    used = {*_sources(run).values(), *(c.rpartition(":")[0] for c in _code(run, files).values())}
    return {word: meaning for word, meaning in PLACEHOLDERS.items() if word in used}


def _code(run: Result, files: Mapping[str, str]) -> dict[str, str]:
    """Return the user's own "method" and "network" as FILE.py:Class, where the run has them."""
    names = {"method": run.method} if run.source_sha256 else {}
    if "network_source" in run.settings:
        names["network"] = str(run.settings.get("network"))
    return {
        role: files.get(name, f"{FILE}:{name.rpartition(':')[2]}") for role, name in names.items()
    }


def _sources(run: Result) -> dict[str, str]:
    """Return the flags without which the run's tier would train on other data than the run did."""
    if (recipe := built_in().get(run.dataset)) is None or not recipe.HAS_STANDARD:
        return {}
    if recipe.TRAINS_ON_SHARDS:
        return {"data": SHARDS}
    usual = recipe.standard_sources(sample=run.tier == "quick" and recipe.HAS_SAMPLE)
    return {
        "backgrounds" if role == "backgrounds" else "source": SAMPLE if source.is_sample else COPY
        for role, source in run.data.sources.items()
        if source.name != usual.get(role) or not source.published
    }


def _flags(flags: Values) -> list[str]:
    return [shlex.join([f"--{flag}", value]) for flag, value in flags.items() if value]


def _usual_path(config: Config) -> str | None:
    return SAMPLE if config.tier == "quick" else None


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
