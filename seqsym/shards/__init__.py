"""Datasets on disk: WebDataset shards and their manifest."""
