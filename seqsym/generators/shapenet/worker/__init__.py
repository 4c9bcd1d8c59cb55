"""This package runs in Kubric's Python. It imports nothing else of seqsym, which is not there."""
