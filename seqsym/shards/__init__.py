"""This package writes and reads datasets on disk, which are WebDataset shards with a manifest."""
