"""The recipes of 3DShapes and SmallNORB."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import field_validator

from seqsym.generators.recipe import Recipe, class_list
from seqsym.settings import Settings

ShapeList = Annotated[tuple[int, ...], class_list("shapes", 3)]


class GridRecipe(Recipe):
    MOVABLE: ClassVar[tuple[str, ...]]

    moves: tuple[str, ...]
    """The factors that move. The others are drawn once for a sequence."""

    @field_validator("moves", mode="before")
    @classmethod
    def _in_order(cls, value: Any) -> tuple[str, ...]:
        names = value if isinstance(value, list | tuple) else str(value).replace(" ", "").split(",")
        if not names or any(name not in cls.MOVABLE for name in names):
            raise ValueError(f"should be one or more of {', '.join(cls.MOVABLE)}")
        return tuple(name for name in cls.MOVABLE if name in names)


class Shapes(Settings):
    train: ShapeList
    test: ShapeList


class ShapesRecipe(GridRecipe):
    FRAME = (64, 64, 3)
    MOVABLE = ("floor_hue", "wall_hue", "object_hue", "scale", "orientation")

    family: Literal["3dshapes"]
    shapes: Shapes


class NorbRecipe(GridRecipe):
    FRAME = (96, 96, 1)
    MOVABLE = ("elevation", "azimuth")

    family: Literal["smallnorb"]
