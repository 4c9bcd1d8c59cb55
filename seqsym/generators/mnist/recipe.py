"""This module defines the MNIST family's recipe, and the short ways in which it may be written."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, PositiveInt, model_validator

from seqsym.generators.recipe import STILL, Range, Recipe, Split, class_list, is_off
from seqsym.settings import Settings, Values, validate

SWITCHES = ("angle", "hue", "translation", "acceleration", "scale")
_AUTHORS_MOTIONS = {
    "max_angle_velocity_ratio": ("angle.velocity", math.pi),
    "max_angle_accl_ratio": ("acceleration.angle", math.pi),
    "max_color_velocity_ratio": ("hue.velocity", 0.5),
    "max_color_accl_ratio": ("acceleration.hue", 0.5),
    "max_pos": ("translation.range", 1),
}


ALL_DIGITS = tuple(range(10))
"""With a user's pictures as the source, all ten digits mean all classes, however many they are."""
Classes = Annotated[tuple[int, ...], class_list("digits", 9)]


class Change(Settings):
    """These are the ranges from which one factor's start and velocity are drawn."""

    start: Range = STILL
    velocity: Range = STILL


class Translation(Settings):
    range: Range = STILL
    """A digit's first and last places lie in this range, in pixels from the centre."""
    span: int = Field(default=9, ge=2)
    """A training sequence would take this many frames to go from its first place to its last."""


class Acceleration(Settings):
    angle: Range = STILL
    hue: Range = STILL


class _AuthorsArguments(BaseModel):
    """These are the arguments of the class SequentialMNIST in the authors' code."""

    max_T: PositiveInt = 9
    only_use_digit4: bool = False
    backgrnd: bool = False
    max_angle_velocity_ratio: tuple[float, float] = (-0.5, 0.5)
    max_angle_accl_ratio: tuple[float, float] = (0, 0)
    max_color_velocity_ratio: tuple[float, float] = (-0.5, 0.5)
    max_color_accl_ratio: tuple[float, float] = (0, 0)
    max_pos: tuple[float, float] = (-10, 10)


class MnistRecipe(Recipe):
    ADDED = ("test_digits", "scale")
    FRAME = (32, 32, 3)
    HAS_SAMPLE = True
    PERIODS: ClassVar = {"angle": 2 * math.pi, "hue": 1.0}

    digits: Classes
    test_digits: Classes | None = None
    """The test part shows these digits. If this is None, it shows the same ones as training."""
    backgrounds: bool | Literal["leaves"] = False
    """True puts the digit on a photo, and "leaves" draws a background for each sequence."""
    angle: Change = Change()
    """The angle is in radians."""
    hue: Change = Change()
    """The hue is in turns of the colour wheel."""
    scale: Change = Change()
    """The scale is in doublings of the digit's size."""
    translation: Translation = Translation()
    acceleration: Acceleration = Acceleration()

    def standard_sources(self, sample: bool) -> dict[str, str]:
        digits, photos = ("sample-digits", "sample-photos") if sample else ("mnist", "imagenette")
        if self.backgrounds is True:
            return {"digits": digits, "backgrounds": photos}
        return {"digits": digits}

    @property
    def unlike_the_papers(self) -> str:
        return "backgrounds" if self.backgrounds is True else ""

    @classmethod
    def from_authors(cls, name: str, arguments: Values) -> tuple[str, Values] | None:
        if name != "SequentialMNIST":
            return None
        given = validate(_AuthorsArguments, arguments, "train_data.args of config.yml")
        values: Values = {
            "digits": 4 if given.only_use_digit4 else "all",
            "backgrounds": given.backgrnd,
        }
        for key, (ours, unit) in _AUTHORS_MOTIONS.items():
            values[ours] = [bound * unit for bound in getattr(given, key)]
        if any(given.max_pos):
            values["translation.span"] = given.max_T
        accelerates = any(given.max_angle_accl_ratio + given.max_color_accl_ratio)
        return "mnist-accel" if accelerates else "mnist", values

    @property
    def suits_centring(self) -> bool:
        return self.translation.range != STILL

    @property
    def has_background(self) -> bool:
        return bool(self.backgrounds)

    def quick_notice(self) -> str:
        if self.backgrounds is not True:
            return ""
        return (
            f"The sample has only five photos, so the quick tier of {self.name} cannot tell "
            "methods apart. Use --dataset mnist-leaves, which draws a background for each sequence."
        )

    def has(self, split: Split) -> bool:
        if split.unseen == "object":
            return self.digits != ALL_DIGITS
        return split.unseen != "speed" or any(self.angle.velocity + self.hue.velocity)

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
