"""The command that repeats a row."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from seqsym.baselines.presets import Training, load_preset
from seqsym.baselines.registry import BUILT_IN, find_method
from seqsym.bench.result import Result
from seqsym.generators.catalog import built_in


def command(runs: Sequence[Result]) -> str:
    first = runs[0]
    recipe, seeds = built_in()[first.dataset], ",".join(str(run.seed) for run in runs)
    if first.origin == "external":
        given = f"{first.dataset!r}, tier={first.tier!r}, name={first.method!r}"
        budget = f"training_sequences={first.training_sequences}"
        return "\n".join(f"seqsym.evaluate(model, {given}, seed={r.seed}, {budget})" for r in runs)
    if first.origin == "imported":
        return "seqsym import LOGDIR --out RUN\nseqsym eval RUN"

    usual = {name: field.default for name, field in Training.model_fields.items()}
    usual |= {"source": first.settings.get("source")}
    usual |= {"paper.width": recipe.paper.width, "paper.blocks": recipe.paper.blocks}
    preset: Any = first.preset or {"quick": "small", "paper": "paper"}[first.tier]
    method = f"FILE.py:{first.method}"
    if first.method in BUILT_IN:
        method, spec = first.method, find_method(first.method)
        usual |= spec.resolve({}) | load_preset(spec, first.tier, preset)
    words = ["seqsym", "bench", "--method", method, "--dataset", first.dataset]
    words += ["--tier", first.tier, "--seeds", seeds, *["--data", "DIR"] * recipe.TRAINS_ON_SHARDS]
    words += ["--preset", preset]
    for key, value in first.settings.items():
        if value is not None and value != usual.get(key):
            words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)
