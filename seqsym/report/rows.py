"""A row of a table averages the seeds of one model. This module decides which runs those are."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any, Literal, NamedTuple, TypeVar

from seqsym.baselines.untrained import BLURRED_LAST
from seqsym.bench.config import Config
from seqsym.bench.result import Result
from seqsym.bench.run import OTHER_DATA
from seqsym.files import json_hash
from seqsym.scores.errors import EQUIVARIANCE, PREDICTION, VAL_ERRORS
from seqsym.scores.probes import CLASS_PROBE, TRANSITION_PROBE
from seqsym.scores.score import Column, Metrics
from seqsym.settings import Values, dotted

HAND_MADE, GIVEN_THE_MOTION, NEAR_COPY = "hand-made", "given the motion", "near copy"
NOT_TRAINED, LIKE_A_BLUR = "not trained", "no better than a blur"
READ_OUT = "read out"
REMARKS = {
    READ_OUT: "The method has no decoder, so its frames are drawn by one that seqsym trained on "
    "its frozen features. Its errors include whatever that readout cannot draw.",
    HAND_MADE: "The method's account of the motion is written by hand, so the row is unranked.",
    GIVEN_THE_MOTION: "The method gets the true actions in training and in scoring, so the row "
    "is unranked.",
    NOT_TRAINED: "The method saw no training sequence and declares no pretraining, so the row is "
    "unranked.",
    NEAR_COPY: "The source is a resized, compressed or redrawn copy of the standard one, so the "
    "row is unranked. Rows on one copy are in order among themselves.",
    LIKE_A_BLUR: "The row's equivariance error, or its prediction error if it has none, is not "
    f"under the error of {BLURRED_LAST}, which sees no motion.",
}
UNRANKED = {"hand-made": HAND_MADE, "actions": GIVEN_THE_MOTION}
"""A method that declares one of these keys did not learn its motion from frames. Its row gets the
remark, and no rank."""
NETWORK_WORDS = {
    "resnet": "The paper's residual network.",
    "compact": "A network for a CPU, which is far smaller than the paper's.",
    "small": "A plain network of strided convolutions, for quick runs on a CPU.",
    "centred": "The network shifts each frame's centre of mass to the middle. That is a prior "
    "about translation, which the paper's network lacks.",
    "background path": "The network learns a mask of the moving object, and passes the other "
    "pixels round the latent. That is a prior about still backgrounds, which the paper's network "
    "lacks.",
}

Item = TypeVar("Item")


class Value(NamedTuple):
    mean: float
    std: float | None = None


@dataclass
class Row:
    name: str
    kind: Literal["run", "leaderboard", "baseline", "published"]
    values: dict[str, Value]
    """The values are keyed by their column's key. A score that the row lacks is absent."""
    results: Sequence[Result] = ()
    best: set[str] = field(default_factory=set)
    """The keys of the columns in which the row is the best."""
    remarks: list[str] = field(default_factory=list)
    method: str = ""
    """The method's own name, without what `name` adds to it for readers."""

    def __post_init__(self) -> None:
        self.method = self.method or (self.results[0].method if self.results else self.name)
        if self.why_not_learnt:
            self.remarks.append(self.why_not_learnt)
        if any(result.readout_sha256 for result in self.results):
            self.remarks.append(READ_OUT)

    @property
    def declares(self) -> list[str]:
        return self.results[0].declares if self.results else []

    @property
    def learnt_its_motion(self) -> bool:
        return not self.why_not_learnt

    @property
    def why_not_learnt(self) -> str:
        """The remark that says why the row did not learn its motion from frames, or ""."""
        is_untrained = self.sequences == 0 and "pretraining" not in self.declares
        declared = (remark for word, remark in UNRANKED.items() if word in self.declares)
        return next(declared, NOT_TRAINED if is_untrained else "")

    @property
    def seeds(self) -> list[int]:
        return [result.seed for result in self.results]

    @property
    def parameters(self) -> int | None:
        return self.results[0].parameters if self.results else None

    @property
    def sequences(self) -> int | None:
        return self.results[0].training_sequences if self.results else None

    @property
    def network(self) -> str:
        return self.results[0].network if self.results else ""

    @property
    def training_seconds(self) -> float | None:
        times = [r.training_seconds for r in self.results if r.training_seconds is not None]
        return fmean(times) if times else None


def explained(word: str, meaning: str) -> str:
    """Join a word and the sentences that explain it into one note."""
    return f"{word.capitalize()}: {meaning[0].lower()}{meaning[1:]}"


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Gather the items that have the same key, in the order in which they first appear."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def network_words(rows: Iterable[Row]) -> dict[str, str]:
    """Return the meaning of each word that describes these rows' networks."""
    used = {word for row in rows for run in row.results[:1] for word in run.network_words}
    return {word: meaning for word, meaning in NETWORK_WORDS.items() if word in used}


def spelt(value: Any) -> str:
    """Return a setting's value as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value)


def value_order(value: Any) -> tuple[Any, ...]:
    """Order the values of a setting: numbers by size, then lists by their items, then words."""
    if isinstance(value, int | float):
        return 0, value
    return (1, *map(value_order, value)) if isinstance(value, list) else (2, spelt(value))


def run_rows(results: list[Result], columns: Sequence[Column]) -> Iterator[Row]:
    """Yield a row for each model. Where a method has several, their names say how they differ.

    The rows of one method are in the order of the values that their names show.
    """
    for of_method in grouped(results, lambda result: result.method):
        every = [_traits(result) for result in of_method]
        # The traits are compared rather than hashed, since a setting of 0 may be stored as 0.0.
        traits = [some for place, some in enumerate(every) if some not in every[:place]]
        keys = sorted({key for some in traits for key in some})
        varied = [key for key in keys if any(t.get(key) != traits[0].get(key) for t in traits)]
        settings = [key for key in varied if any(key in result.settings for result in of_method)]
        if len({json_hash([some.get(key) for key in settings]) for some in traits}) == len(traits):
            varied = settings  # The settings alone tell the rows apart, so the names need no more.
        for own in sorted(traits, key=lambda t: [value_order(t.get(k)) for k in varied]):
            variant = [r for r, its in zip(of_method, every, strict=True) if its == own]
            for place, seeds in _one_of_each_seed(variant):
                details = [
                    *(f"{key}={own[key]}" for key in varied if own.get(key) is not None),
                    *place,
                ]
                name = f"{seeds[0].method} ({', '.join(details)})" if details else seeds[0].method
                yield Row(name, "run", averages([seed.metrics for seed in seeds], columns), seeds)


def _traits(result: Result) -> Values:
    """Return what the seeds of one model must have in common."""
    return {
        "parameters": result.parameters,
        "sequences": result.training_sequences,
        "declares": "+".join(result.declares),
        "version": result.method_version,
        "code": result.built_in_sha256[:8] if result.built_in_sha256 else "as released",
        "trained on": result.trained_on[:8] if result.trained_on else "the scored data",
        **result.settings,
    }


def recipe_settings(result: Result) -> Values:
    """Return the recipe that scored a result, under the keys that `--set` takes."""
    is_inside = result.folder.parent.name == OTHER_DATA
    run = result.folder.parent.parent if is_inside else result.folder
    recipe = Config.read(run).data.recipe if (run / Config.FILE).exists() else {}
    changes = {k: value for k, value in result.changes.items() if not k.startswith("method.")}
    return dict(dotted(recipe)) | changes


def _one_of_each_seed(results: list[Result]) -> Iterator[tuple[list[str], list[Result]]]:
    """Split one model's results into rows in which no seed is repeated.

    A copy of a run counts once. Different results of one seed go in different rows, and each such
    row comes with words that name its folder.
    """
    different = [
        copies[0]
        for copies in grouped(
            results, lambda r: json_hash([r.seed, r.weights_sha256, _headline(r)])
        )
    ]
    if len({result.seed for result in different}) == len(different):
        yield [], different
        return
    for beside in grouped(different, lambda result: result.folder.parent):
        if len({result.seed for result in beside}) == len(beside):
            yield [f"in {beside[0].folder.parent}"], beside
        else:
            yield from (([f"in {result.folder}"], [result]) for result in beside)


def _headline(result: Result) -> list[float | None]:
    columns = (PREDICTION, EQUIVARIANCE, TRANSITION_PROBE, CLASS_PROBE, *VAL_ERRORS.columns)
    return [column.read(result.metrics) for column in columns]


def averages(seeds: list[Metrics], columns: Sequence[Column]) -> dict[str, Value]:
    """Average each column over the seeds that finished.

    A score has no mean if one of those seeds lacks it.
    """
    values, finished = {}, [metrics for metrics in seeds if metrics]
    for column in columns:
        numbers = [number for metrics in finished if (number := column.read(metrics)) is not None]
        if numbers and len(numbers) == len(finished):
            values[column.key] = Value(
                fmean(numbers), pstdev(numbers) if len(numbers) > 1 else None
            )
    return values


def baseline_rows(baselines: Mapping[str, Metrics], columns: Sequence[Column]) -> list[Row]:
    scores = baselines.items()
    return [Row(name, "baseline", averages([metrics], columns)) for name, metrics in scores]


def rank_key(row: Row) -> tuple[float, ...]:
    """Order rows by equivariance error, and those that have none by the next score they have."""
    keys = (EQUIVARIANCE.key, PREDICTION.key, TRANSITION_PROBE.key)
    return tuple(row.values.get(key, (math.inf,))[0] for key in keys)


def mark_best(rows: Sequence[Row], columns: Sequence[Column]) -> None:
    """Mark the best of these rows in each column where they differ."""
    for column in columns:
        rivals = [row for row in rows if column.key in row.values]
        if column.better and len({row.values[column.key].mean for row in rivals}) > 1:
            best = (min if column.better == "lower" else max)(
                row.values[column.key].mean for row in rivals
            )
            for row in rivals:
                if row.values[column.key].mean == best:
                    row.best.add(column.key)


def blur_error(baselines: Mapping[str, Metrics]) -> float | None:
    """Return the error of blurred-last one step ahead, if it is among these baselines."""
    blur = baselines.get(BLURRED_LAST, {})
    return (VAL_ERRORS.columns[0] if "val" in blur else PREDICTION).read(blur)


def mark_like_a_blur(rows: Iterable[Row], baselines: Mapping[str, Metrics]) -> None:
    """Add a remark to each row that does not beat blurred-last, where its error is known."""
    blur = blur_error(baselines)
    for row in rows:
        error = row.values.get(EQUIVARIANCE.key) or row.values.get(PREDICTION.key)
        if blur is not None and error and error.mean >= blur:
            row.remarks.append(LIKE_A_BLUR)
