"""The Method interface, the networks, and the built-in methods."""

import sys

from seqsym import plugins as code
from seqsym.baselines import method as adapter
from seqsym.baselines.networks import literal, resnet, sequence_net, small

# Programs may import these from where the first release had them.
__all__ = ["adapter", "code", "literal", "resnet", "sequence_net", "small"]
sys.modules |= {f"{__name__}.{name}": globals()[name] for name in __all__}
