"""Print the [fingerprints] tables of a built-in recipe, for when it is new or its version rises.

Usage: python scripts/fingerprints.py DATASET [SOURCE_PATH]
"""

import sys

from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.generators.fingerprint import fingerprint, labels_fingerprint
from seqsym.generators.recipe import SPLITS
from seqsym.sources.source import SAMPLE


def main(dataset: str, source: str | None = None) -> None:
    recipe = load_recipe(dataset)
    splits = [name for name, split in SPLITS.items() if recipe.has(split)]
    for location in [SAMPLE] * recipe.HAS_SAMPLE + [source] * bool(source) or [None]:
        data = data = load_data(recipe, Locations(location, backgrounds=SAMPLE))
        names = [info.name for info in data.sources.values()] or ["drawn"]
        has_pixels = not recipe.TRAINS_ON_SHARDS  # Kubric's pixels may differ between machines.
        if has_pixels:
            print(f'\n[fingerprints.frames."{"+".join(names)}"]')
            for split in splits:
                print(f'{split} = "{fingerprint(data.split(split)).frames_and_labels}"')
        if not has_pixels or (len(names) > 1 and location != SAMPLE):
            print(f'\n[fingerprints.labels."{names[0]}"]')
            for split in splits:
                print(f'{split} = "{labels_fingerprint(data.split(split))}"')


if __name__ == "__main__":
    main(*sys.argv[1:])
