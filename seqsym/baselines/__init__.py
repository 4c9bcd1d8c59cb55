"""The Method interface, the networks, and the built-in methods."""

import sys

from seqsym.baselines.networks import literal, resnet, sequence_net, small

# Programs may import these from where earlier releases had them.
for _module in (literal, resnet, sequence_net, small):
    sys.modules[_module.__name__.replace(".networks", "")] = _module
