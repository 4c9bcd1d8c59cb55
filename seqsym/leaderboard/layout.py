"""These models say how a submitted run's scores must be laid out, and which numbers they allow."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from seqsym.bench.result import Result
from seqsym.errors import SeqsymError
from seqsym.settings import validate

ROUNDING = 1e-6
"""Rounding may take a score this far outside its true range."""
LARGEST = 1e150
"""The square of a larger number would overflow in a standard deviation."""


def _flattened(value: Any) -> list[Any]:
    """Return all that lies at the bottom of nested dicts and lists."""
    if not isinstance(value, dict | list):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [item for part in parts for item in _flattened(part)]


Number = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=-LARGEST, lt=LARGEST)]
Numbers = Annotated[list[Number], BeforeValidator(_flattened)]
"""A number, or any nest of dicts and lists with only numbers in it."""
Errors = list[Annotated[Number, Field(ge=0)]]


class _Scores(BaseModel):
    """A score that is not named here may have any layout, but must consist of finite numbers."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Numbers]


class _Block(_Scores):
    rows: list[int]
    movement: dict[str, Number]
    factors: list[str]


class _TransitionProbe(_Scores):
    mean: Number
    factors: dict[str, Number]


class _Split(_Scores):
    prediction_error: Errors = []
    equivariance_error: Errors = []
    unrelated_error: Errors = []
    retrieval: dict[str, Number] = {}
    retrieval_chance: dict[str, Number] = {}
    transition_probe: _TransitionProbe | None = None
    mlp_probe: _TransitionProbe | None = None
    later_error: Number = 0
    later_unrelated_error: Number = 0
    found: list[_Block] = []

    @model_validator(mode="after")
    def _has_a_chance_for_each_factor(self) -> Self:
        # Tables and `verify` find a run's retrieval scores by the factors of its chances.
        if self.retrieval.keys() != self.retrieval_chance.keys():
            raise ValueError("should have the same factors in retrieval and retrieval_chance")
        return self


class _Metrics(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Split]

    own: dict[str, Number | dict[str, Number]] = {}


class _Run(BaseModel):
    metrics: _Metrics
    baselines: dict[str, dict[str, dict[Literal["prediction_error"], Errors]]]


def layout_problem(run: Result) -> str | None:
    """Say what is wrong with the layout or the numbers of a run's scores, if anything is."""
    try:
        validate(_Run, {"metrics": run.metrics, "baselines": run.baselines}, "its scores")
    except SeqsymError as error:
        return f"in{str(error).removeprefix('In').removesuffix('.')}"
    return None
