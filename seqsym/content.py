"""Where the recipes, presets and published figures are, in a checkout or an installed wheel."""

from pathlib import Path

_IN_WHEEL = Path(__file__).parent / "_content"

INSTALLED = _IN_WHEEL.is_dir()
ROOT = _IN_WHEEL if INSTALLED else Path(__file__).parent.parent
RECIPES = ROOT / "generators"
PRESETS = ROOT / "baselines"
LEADERBOARD = ROOT / "leaderboard"
