"""A model's figures, as matplotlib figures. `figure.savefig("name.pdf")` writes any format.

Each function takes a run's folder, its result, or a model with a method's calls. A model is shown
`dataset`, from the embedded sample unless `source` names another, so nothing is downloaded.
"""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import nn

from seqsym.baselines.method import OnArrays
from seqsym.bench.config import Paths
from seqsym.bench.data import RunData
from seqsym.bench.plan import locations_in
from seqsym.bench.result import Result, find_results
from seqsym.bench.run import Named, open_run
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import load_recipe
from seqsym.generators.data import Location, Locations
from seqsym.report import charts, films
from seqsym.report.tables import tables
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Scores
from seqsym.scores.suite import score_model

__all__ = ["blocks", "factors", "horizons", "predictions", "swapped"]


def predictions(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Predictions from the context frames, under the truth."""
    scored, data, title = _opened(model, dataset, source, "predict")
    with scoring(scored.model):
        return films.predictions({"predicted": films.forecast(scored, data)}, title)


def swapped(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Sequences that each go on by another's transition."""
    scored, data, title = _opened(model, dataset, source, "rollout")
    with scoring(scored.model):
        return films.swapped(scored, data.required("test"), title)


def blocks(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """The transition matrices, before and after the change of basis that splits them in blocks."""
    scored, data, title = _opened(model, dataset, source, "transition")
    return _drawn(charts.block_maps(_blocks(model, scored, data), title))


def factors(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Each factor moving alone, with the blocks of all the others held still."""
    scored, data, title = _opened(model, dataset, source, "rollout")
    found = _blocks(model, scored, data)
    with scoring(scored.model):
        return _drawn(films.factors_alone(scored, data.required("test"), found, title))


def horizons(*runs: str | Path | Result) -> Figure:
    """Error by horizon, of the runs in these folders, beside the baselines."""
    folders = [Path(run).expanduser() for run in runs if not isinstance(run, Result)]
    folders = [f / Result.FILE if (f / Result.FILE).exists() else f for f in folders]
    found = tables([*(run for run in runs if isinstance(run, Result)), *find_results(folders)])
    if len(found) != 1:
        raise SeqsymError(
            f"One figure shows one table, and these runs make {len(found)}. Give fewer."
        )
    return _drawn(charts.horizons(found[0]))


def _folder(given: Any) -> Path | None:
    if isinstance(given, Result):
        return given.folder
    return Path(given).expanduser() if isinstance(given, str | Path) else None


def _opened(
    given: Any, dataset: str, source: Location, call: str
) -> tuple[ScoredModel, RunData, str]:
    cpu = torch.device("cpu")
    if folder := _folder(given):
        run = open_run(folder, Paths.of(Locations(source), None), Named(scores=()))
        scored, data, title = replace(run.trained(cpu), horizon=None), run.data, run.title
    else:
        data, name = _data(dataset, source), type(given).__name__
        if isinstance(given, nn.Module):
            device = next((parameter.device for parameter in given.parameters()), cpu)
            scored = ScoredModel(given, name, data.task.context, device)
        else:
            scored = ScoredModel(OnArrays(given), name, data.task.context, cpu)
        title = f"{name} on {data.recipe.name}"
    if not scored.can(call):
        raise SeqsymError(f"{scored.name} has no {call}(), which this figure needs.")
    return scored, data, title


@lru_cache(maxsize=1)
def _data(dataset: str, source: Location) -> RunData:
    recipe = load_recipe(dataset)
    return RunData(recipe, locations_in("quick", recipe, Locations(source)))


def _blocks(given: Any, scored: ScoredModel, data: RunData) -> Scores | Result:
    folder = _folder(given)
    if folder and (folder / Result.FILE).exists() and (result := Result.read(folder)).maps:
        return result
    return score_model(scored, data.split, built_in=["blocks"])


def _drawn(figure: Figure | None) -> Figure:
    if figure is None:
        raise SeqsymError("This model has none of the scores that the figure shows.")
    return figure
