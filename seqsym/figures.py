"""These functions draw a model's figures. `figure.savefig("name.pdf")` writes any format.

`ablation` and `horizons` take runs. The others take a run's folder, its result, or a model with a
method's calls. A model is shown `dataset`, from the embedded sample unless `source` names another,
so nothing is downloaded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from seqsym.baselines.registry import NAMES
from seqsym.bench.config import Paths
from seqsym.bench.data import RunData
from seqsym.bench.find_data import find_data
from seqsym.bench.result import Result, find_results
from seqsym.bench.run import Named, open_run
from seqsym.bench.scoring import for_scoring
from seqsym.errors import SeqsymError
from seqsym.generators.data import Location, Locations
from seqsym.report import charts, films
from seqsym.report.ablation import ablation as draw_ablation
from seqsym.report.tables import Table, tables
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.score import Scores
from seqsym.scores.suite import score_model

__all__ = ["ablation", "blocks", "factors", "horizons", "predictions", "swapped"]


def predictions(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Draw the predictions from the context frames, under the true frames."""
    scored, data, title = _opened(model, dataset, source, "predict")
    with scoring(scored.model):
        return films.predictions({"predicted": films.forecast(scored, data)}, title)


def swapped(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Draw sequences that are each rolled out by another's transition."""
    scored, data, title = _opened(model, dataset, source, "rollout")
    with scoring(scored.model):
        return films.swapped(scored, data.required("test"), title)


def blocks(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Draw the transition matrices, before and after the change of basis that finds the blocks."""
    scored, data, title = _opened(model, dataset, source, "transition")
    return _drawn(charts.block_maps(_blocks(model, scored, data), title))


def factors(model: Any, dataset: str = "mnist", source: Location = None) -> Figure:
    """Draw each factor moving alone, with the blocks of all the others held still."""
    scored, data, title = _opened(model, dataset, source, "rollout")
    found = _blocks(model, scored, data)
    with scoring(scored.model):
        return _drawn(films.factors_alone(scored, data.required("test"), found, title))


def horizons(*runs: str | Path | Result) -> Figure:
    """Plot the errors of these runs at each horizon, beside those of the baselines."""
    found = _tables(runs)
    if len(found) != 1:
        raise SeqsymError(
            f"One figure shows one table, and these runs make {len(found)}. Give fewer."
        )
    return _drawn(charts.horizons(found[0]))


def ablation(
    *runs: str | Path | Result, setting: str | None = None, score: str | None = None
) -> Figure:
    """Plot a score of these runs against a setting, with the standard deviation over seeds.

    Args:
        runs: Results, or folders that hold runs.
        setting: A key of `--set`. It may be left out if only one setting varies.
        score: A column of `seqsym table --format csv`. By default it is the equivariance error,
            or else the first main score that the runs have.
    """
    return draw_ablation(_tables(runs), setting, score)


def _tables(runs: Sequence[str | Path | Result]) -> list[Table]:
    folders = [Path(run).expanduser() for run in runs if not isinstance(run, Result)]
    folders = [f / Result.FILE if (f / Result.FILE).exists() else f for f in folders]
    return tables([*(run for run in runs if isinstance(run, Result)), *find_results(folders)])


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
        data, name = _data(dataset, source), NAMES.get(type(given), type(given).__name__)
        scored, title = for_scoring(given, name, data.task), f"{name} on {data.recipe.name}"
    if not (scored.can(call) or (scored.can("act") and call != "transition")):
        raise SeqsymError(f"{scored.name} has no {call}(), which this figure needs.")
    return scored, data, title


@lru_cache(maxsize=1)
def _data(dataset: str, source: Location) -> RunData:
    return find_data(dataset, "quick", locations=Locations(source))


def _blocks(given: Any, scored: ScoredModel, data: RunData) -> Scores | Result:
    folder = _folder(given)
    if folder and (folder / Result.FILE).exists() and (result := Result.read(folder)).maps:
        return result
    return score_model(scored, data.split, built_in=["blocks"])


def _drawn(figure: Figure | None) -> Figure:
    if figure is None:
        raise SeqsymError("This model has none of the scores that the figure shows.")
    return figure
