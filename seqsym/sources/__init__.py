"""Find, download, check and decode the images that sequences are made from."""
