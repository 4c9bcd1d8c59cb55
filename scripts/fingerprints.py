"""Print the [fingerprints] tables of a built-in recipe, for when it is new or its version rises.

Usage: python scripts/fingerprints.py DATASET [SOURCE_PATH]
"""

import sys

from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.generators.fingerprint import fingerprint
from seqsym.generators.recipe import SPLITS
from seqsym.sources.source import SAMPLE


def main(dataset: str, source: str | None = None) -> None:
    recipe = load_recipe(dataset)
    for location in [SAMPLE, source] if recipe.HAS_SAMPLE else [source]:
        data = load_data(recipe, Locations(location, backgrounds=SAMPLE))
        names = [info.name for info in data.sources.values()]
        hashes = {split: fingerprint(data.split(split)) for split in SPLITS}
        print(f'\n[fingerprints.frames."{"+".join(names)}"]')
        print(*(f'{split} = "{found.whole}"' for split, found in hashes.items()), sep="\n")
        if location != SAMPLE and (len(names) > 1 or not recipe.HAS_SAMPLE):  # for any pixels
            print(f'\n[fingerprints.labels."{names[0]}"]')
            print(*(f'{split} = "{found.labels}"' for split, found in hashes.items()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
