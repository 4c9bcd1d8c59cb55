"""The choice of networks, and the encoder and decoder that most methods share."""

import inspect
from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from seqsym.baselines.method import Method, Task, can
from seqsym.baselines.networks.compact import CompactNetwork
from seqsym.baselines.networks.layers import Encoder
from seqsym.baselines.networks.resnet import PaperNetwork
from seqsym.baselines.networks.small import SmallNetwork
from seqsym.errors import SeqsymError
from seqsym.plugins import Lookup

__all__ = ["Autoencoder", "Encoder", "Network", "networks"]

Network = str
NETWORKS = Lookup[Any](
    "network",
    "seqsym.networks",
    {"resnet": PaperNetwork, "small": SmallNetwork, "compact": CompactNetwork},
    lambda found: isinstance(found, type) and can(found, "encoder"),
    "a class with encoder() and decoder()",
    "--set network=FILE.py:Class",
)


def takes_centring(network: type) -> bool:
    return "centring" in inspect.signature(network).parameters


def networks(network: Network | type, task: Task, centring: bool | None = None) -> Any:
    """What builds a method's encoders and decoders, from its name or its class."""
    cls = network if isinstance(network, type) else NETWORKS.find(network).value
    if centring and not takes_centring(cls):
        raise SeqsymError(f"The network {network} has no centring. Omit that setting.")
    return cls(task, centring=centring) if centring else cls(task)


class Autoencoder(Method):
    """A method that sees each frame as a matrix H of a × m numbers."""

    def __init__(
        self,
        task: Task,
        network: Network = "resnet",
        a: PositiveInt = 16,
        m: PositiveInt = 256,
        centring: bool | None = None,
    ) -> None:
        super().__init__(task)
        self.a, self.m = a, m
        self.nets = networks(network, task, centring)
        self.encoder = self.nets.encoder(task.channels, a * m)
        self.decoder = self.nets.decoder(a * m, task.channels)

    def encode(self, frames: Tensor) -> Tensor:
        """… × C × H × W -> … × a × m."""
        return self.encoder(frames).unflatten(-1, (self.m, self.a)).mT

    def decode(self, latents: Tensor) -> Tensor:
        """… × a × m -> … × C × H × W."""
        frames = self.decoder(latents.mT.reshape(-1, self.m * self.a))
        return frames.unflatten(0, latents.shape[:-2])

    def features(self, frame: Tensor) -> Tensor:
        return self.encoder(frame)
