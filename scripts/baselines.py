"""Write leaderboard/baselines.json: the baselines of each board whose sources are at hand.

Usage: python scripts/baselines.py [MNIST]

MNIST is the folder of that source's files, if they are not in the cache.
"""

import json
import sys

from seqsym.baselines.presets import TIERS
from seqsym.bench.find_data import find_data
from seqsym.files import LEADERBOARD, write_file
from seqsym.generators.catalog import built_in
from seqsym.generators.data import Locations
from seqsym.leaderboard.entry import on_few_lines
from seqsym.report.published import BASELINES, published_baselines
from seqsym.sources.download import without_downloads


def main(mnist: str | None = None) -> None:
    boards = dict(published_baselines())
    for name, recipe in built_in().items():
        for tier in TIERS if recipe.HAS_STANDARD and not recipe.TRAINS_ON_SHARDS else ():
            source = mnist if (recipe.family, tier) == ("mnist", "paper") else None
            data = find_data(name, tier, locations=Locations(source))
            if not data.missing:
                rounded = json.loads(
                    json.dumps(data.baselines), parse_float=lambda x: round(float(x), 6)
                )
                boards[f"{name} {tier}"] = {
                    "identity": data.config.identity(),
                    "baselines": rounded,
                }
    write_file(LEADERBOARD / BASELINES, on_few_lines(boards))


if __name__ == "__main__":
    with without_downloads():
        main(*sys.argv[1:])
