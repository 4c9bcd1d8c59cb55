"""The Method interface, the networks, and the built-in methods."""
