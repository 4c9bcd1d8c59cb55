"""Which scores the tables show, and how they are grouped and worded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from seqsym.scores.suite import Metrics

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    path: Path
    """Where its number is in a result's metrics."""
    best: Callable[[Iterable[float]], float] | None = min
    decimals: int = 2
    shown: bool = True
    """If not, only CSV and JSON have it."""

    def read(self, metrics: Metrics) -> float | None:
        return dig(metrics, self.path)


@dataclass(frozen=True)
class Panel:
    """Columns that stand side by side."""

    topic: str
    title: str
    note: str
    columns: Sequence[Column]


def dig(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError):
        return None
    return value


PREDICTION = Column("prediction_error", "prediction", ("test", "prediction_error", 0))
EQUIVARIANCE = Column("equivariance_error", "equivariance", ("test", "equivariance_error", 0))
UNRELATED = Column("unrelated_error", "unrelated", ("test", "unrelated_error", 0), best=None)
ERRORS = Panel(
    "errors",
    "",
    "Errors are squared and summed over a frame, one step ahead on the test split. "
    "Equivariance uses the partner's transition, and the unrelated control a stranger's.",
    (PREDICTION, EQUIVARIANCE, UNRELATED),
)

VAL_ERRORS = Panel(
    "errors",
    "",
    ERRORS.note.replace("test", "val"),
    [replace(column, path=("val", *column.path[1:])) for column in ERRORS.columns],
)

_MOTION, _CLASS = ("probe-test", "transition_probe"), ("probe-test", "class_probe")
TRANSITION_PROBE = Column("transition_probe", "mean", (*_MOTION, "mean"), decimals=3)
CLASS_PROBE = Column("class_probe", "class accuracy", (*_CLASS, "accuracy"), None, 3)

STRUCTURE = Panel(
    "structure",
    "the transitions",
    "Distance between partners' M is relative to that of strangers. "
    "Block loss is before and after the change of basis.",
    (
        Column("transition_distance", "distance", ("test", "transition_distance"), decimals=3),
        Column("orthogonality", "orthogonality", ("test", "orthogonality")),
        Column("block_loss_before", "block loss", ("blocks", "block_loss", "before")),
        Column("block_loss_after", "after", ("blocks", "block_loss", "after")),
    ),
)
LAWS = Panel(
    "laws",
    "group laws",
    "Each law's error is relative to chance: 0 is perfect, and 1 is no better than a stranger's M.",
    [
        Column(f"{law}_law", law, ("laws", law), decimals=3)
        for law in ("composition", "inverse", "orbit", "spectrum")
    ],
)


def factor_columns(runs: Sequence[Metrics]) -> list[Column]:
    names = dict.fromkeys(name for run in runs for name in dig(run, (*_MOTION, "factors")) or ())
    return [Column(f"probe_{n}", n, (*_MOTION, "factors", n), decimals=3) for n in names]


def panels(runs: Sequence[Metrics]) -> list[Panel]:
    """All panels, with the horizons and the factors that these runs have."""
    probes = Panel(
        "probes",
        "probes",
        "1 − R² of a linear regression to each velocity, and the accuracy of a linear classifier.",
        (
            *factor_columns(runs),
            TRANSITION_PROBE,
            Column("transition_probe_features", "features", (*_MOTION, "features"), None, 0),
            CLASS_PROBE,
            Column("class_probe_features", "features", (*_CLASS, "features"), None, 0),
        ),
    )
    horizons = (
        _by_horizon(runs, "long", "prediction", shown=True),
        _by_horizon(runs, "test", "equivariance", shown=True),
        _by_horizon(runs, "test", "prediction", shown=False),
        _by_horizon(runs, "test", "unrelated", shown=False),
    )
    return [ERRORS, *horizons, probes, STRUCTURE, LAWS]


def _by_horizon(runs: Sequence[Metrics], split: str, kind: str, shown: bool) -> Panel:
    path = (split, f"{kind}_error")
    last = max((len(dig(run, path) or ()) for run in runs), default=0)
    columns = [
        Column(
            f"{split}_{kind}_error_{steps}",
            f"{steps} step{'s' * (steps > 1)}",
            (*path, steps - 1),
            best=None if kind == "unrelated" else min,
            shown=shown and steps in (1, 2, 4, 8, last),
        )
        for steps in range(1, last + 1)
    ]
    return Panel("horizons", f"{kind} error by horizon, on the {split} split", "", columns)
