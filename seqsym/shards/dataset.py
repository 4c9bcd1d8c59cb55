"""`seqsym.dataset`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, load_data, load_recipe
from seqsym.generators.data import Location, Locations
from seqsym.generators.sequences import Sequences
from seqsym.shards.read import StoredSplit
from seqsym.shards.verify import read_manifest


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
) -> Sequences:
    """One split of a dataset, rendered on demand or read from shards.

    Args:
        name: A built-in dataset, the path of a recipe, or a folder that `generate` wrote. A folder
            is read as it is, and takes no argument but `split`.
        split: train, test, val, long, probe-train or probe-test.
        digits: The classes to keep, such as 4, "3,4", "0-9" or "all".
        seed: Picks the sequences. Scoring uses 0.
        source: A path, "sample", or None for the standard source, downloaded if need be.
        backgrounds: The same, for the photos.
        length: Frames in a sequence, if not the split's own number.
        count: The dataset's `len`, if not the split's own. Indices past it work too.
        settings: Changes to the recipe, as `--set` makes them: `{"hue": "off"}`.
    """
    if is_folder(name):
        if seed or any(
            x is not None for x in (digits, source, backgrounds, length, count, settings)
        ):
            raise SeqsymError(f"The shards in {name} are read as they are; only `split` applies.")
        folder = Path(name).expanduser().resolve()
        return StoredSplit(folder, read_manifest(folder), split)
    changes = {**(settings or {}), **({} if digits is None else {"digits": digits})}
    data = load_data(load_recipe(name, changes), Locations(source, backgrounds))
    return data.split(split, seed, length, count)


def is_folder(name: str | Path) -> bool:
    """Whether `name` stands for shards. A built-in name wins over a folder that is called so."""
    return not (isinstance(name, str) and name in built_in()) and Path(name).expanduser().is_dir()
