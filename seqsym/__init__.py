"""The benchmark for learning symmetries from sequences."""

import os

import lazy_loader

# torch's threads wait for each other by spinning, for milliseconds on end. Beside other work, that
# can make a step a hundred times slower. OpenMP reads these when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

__version__ = "0.3.0"

# The public names are in __init__.pyi. Each is imported on first use, so that `seqsym --help` does
# not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
