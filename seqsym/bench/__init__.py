"""Training, run folders and sweeps."""
