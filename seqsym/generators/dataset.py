"""`seqsym.dataset`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Location, Locations
from seqsym.generators.sequences import Generator


def dataset(
    name: str | Path,
    split: str = "train",
    *,
    digits: str | int | Sequence[int] | None = None,
    seed: int = 0,
    source: Location = None,
    backgrounds: Location = None,
    length: int | None = None,
    count: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Generator:
    """One split of a dataset, rendered on demand.

    Args:
        name: A built-in dataset, or the path of a recipe.
        split: train, test, val, long, probe-train or probe-test.
        digits: The classes to keep, such as 4, "3,4", "0-9" or "all".
        seed: Picks the sequences. Scoring uses 0.
        source: A path, "sample", or None for the standard source, downloaded if need be.
        backgrounds: The same, for the photos.
        length: Frames in a sequence, if not the split's own number.
        count: The dataset's `len`, if not the split's own. Indices past it work too.
        settings: Changes to the recipe, as `--set` makes them: `{"hue": "off"}`.
    """
    changes = {**(settings or {}), **({} if digits is None else {"digits": digits})}
    data = load_data(load_recipe(name, changes), Locations(source, backgrounds))
    return data.split(split, seed, length, count)
