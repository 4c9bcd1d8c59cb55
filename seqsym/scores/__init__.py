"""Scores. Each asks a model for the calls that it needs, and none names a method."""
