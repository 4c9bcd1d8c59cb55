"""Write leaderboard/baselines.json: the baselines of each board whose sources are at hand.

Usage: python scripts/baselines.py
"""

import json

from seqsym.baselines.presets import TIERS
from seqsym.bench.data import RunData
from seqsym.bench.plan import locations_in
from seqsym.files import LEADERBOARD, write_file
from seqsym.generators.catalog import built_in
from seqsym.generators.data import Locations
from seqsym.leaderboard.entry import BASELINES, on_few_lines, published_baselines
from seqsym.sources.download import without_downloads


def main() -> None:
    boards = dict(published_baselines())
    for name, recipe in built_in().items():
        for tier in TIERS if recipe.HAS_STANDARD and not recipe.TRAINS_ON_SHARDS else ():
            data = RunData(recipe, locations_in(tier, recipe, Locations()))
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
        main()
