"""The recipe of the MNIST family, and the short ways to write one."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from seqsym.generators.ranges import STILL, Range, is_off
from seqsym.generators.recipe import Recipe, class_list
from seqsym.settings import Settings

SWITCHES = ("angle", "hue", "translation", "acceleration")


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

    @property
    def suits_centring(self) -> bool:
        return self.translation.range != STILL and not self.backgrounds

    @model_validator(mode="before")
    @classmethod
    def _switch_off(cls, values: dict[str, Any]) -> dict[str, Any]:
        off = [name for name in SWITCHES if is_off(values.get(name))]
        values = values | {name: {} for name in off}
        for name in SWITCHES:
            if not isinstance(values.get(name, {}), dict):
                parts = cls.model_fields[name].default.model_dump()
                keys = " or ".join(f"{name}.{part}" for part in parts)
                raise ValueError(f"'{name}' as a whole can only be \"off\"; else set {keys}")
        # A rotation that is off does not accelerate either.
        accelerated = values.get("acceleration", {}).items()
        return values | {"acceleration": {k: v for k, v in accelerated if k not in off}}
