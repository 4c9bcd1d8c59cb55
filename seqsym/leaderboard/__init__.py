"""Entries, the checks on them, and the boards that they make."""
