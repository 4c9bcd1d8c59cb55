"""A range as recipes write it: [low, high], r for ±r, or "off"."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

MAX_RANGE = 1000.0


def is_off(value: Any) -> bool:
    return value is False or value == "off" or value == 0


def _number(value: Any) -> float:
    if isinstance(value, str) and (match := re.fullmatch(r"([-+]?)(\d*\.?\d+)?\*?pi", value)):
        return float(f"{match[1]}{match[2] or 1}") * math.pi
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('should be a number r for ±r, [low, high] or "off" (0.5pi is a number)')
    return float(value)


def _range(value: Any) -> tuple[float, float]:
    if is_off(value):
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
