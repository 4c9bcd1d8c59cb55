"""Each score asks a model for the calls that it needs. No score knows any method by its name."""
