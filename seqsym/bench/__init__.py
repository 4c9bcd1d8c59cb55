"""Plans runs, trains and scores them, and keeps each in a folder."""
