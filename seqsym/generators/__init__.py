"""The generators turn a recipe, a seed, a split and an index into factors, and then into frames."""
