"""This package finds, downloads, checks and decodes the pictures that sequences are made from."""
