"""(recipe, seed, split, index) -> factors -> frames."""
