"""The Method interface, the networks, and the built-in methods."""

from seqsym import older
from seqsym import plugins as code
from seqsym.baselines import method as adapter
from seqsym.baselines.networks import literal, resnet, sequence_net, small

__all__ = ["adapter", "code", "literal", "resnet", "sequence_net", "small"]
older.keep_importable(__name__, {name: globals()[name] for name in __all__})
