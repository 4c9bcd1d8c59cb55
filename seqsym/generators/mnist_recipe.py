"""The recipe of the MNIST family, and the short ways to write one."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seqsym.generators.recipe import Recipe, class_list
from seqsym.settings import Settings

MAX_RANGE = 1000.0
SWITCHES = ("angle", "hue", "translation", "acceleration")


def _is_off(value: Any) -> bool:
    return value is False or value == "off" or value == 0


def _number(value: Any) -> float:
    if isinstance(value, str) and (match := re.fullmatch(r"([-+]?)(\d*\.?\d+)?\*?pi", value)):
        return float(f"{match[1]}{match[2] or 1}") * math.pi
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('should be a number r for ±r, [low, high] or "off" (0.5pi is a number)')
    return float(value)


def _range(value: Any) -> tuple[float, float]:
    if _is_off(value):
        return 0.0, 0.0
    if isinstance(value, list | tuple) and len(value) == 2:
        return _number(value[0]), _number(value[1])
    return -abs(_number(value)), abs(_number(value))


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not -MAX_RANGE <= bounds[0] <= bounds[1] <= MAX_RANGE:
        raise ValueError(f"should run from low to high, within ±{MAX_RANGE:.0f}")
    return bounds


Range = Annotated[tuple[float, float], BeforeValidator(_range), AfterValidator(_ordered)]
STILL = (0.0, 0.0)


class Rotation(Settings):
    start: Range = STILL
    velocity: Range = STILL


class Translation(Settings):
    range: Range = STILL
    """Where the start and the end lie, in pixels from the centre."""
    span: int = Field(default=9, ge=2)
    """The frames that a training sequence would take from start to end."""


class Acceleration(Settings):
    angle: Range = STILL
    hue: Range = STILL


class MnistRecipe(Recipe):
    FRAME = (32, 32, 3)
    HAS_SAMPLE = True

    family: Literal["mnist"]
    digits: Annotated[tuple[int, ...], class_list("digits", 9)]
    backgrounds: bool = False
    angle: Rotation = Rotation()
    """In radians."""
    hue: Rotation = Rotation()
    """In turns."""
    translation: Translation = Translation()
    acceleration: Acceleration = Acceleration()

    @model_validator(mode="before")
    @classmethod
    def _switch_off(cls, values: dict[str, Any]) -> dict[str, Any]:
        off = [name for name in SWITCHES if _is_off(values.get(name))]
        values = values | {name: {} for name in off}
        for name in SWITCHES:
            if not isinstance(values.get(name, {}), dict):
                parts = cls.model_fields[name].default.model_dump()
                keys = " or ".join(f"{name}.{part}" for part in parts)
                raise ValueError(f"'{name}' as a whole can only be \"off\"; else set {keys}")
        # A rotation that is off does not accelerate either.
        accelerated = values.get("acceleration", {}).items()
        return values | {"acceleration": {k: v for k, v in accelerated if k not in off}}
