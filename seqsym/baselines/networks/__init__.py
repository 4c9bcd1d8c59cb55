"""The choice of networks, and the encoder and decoder that most methods share."""

import inspect
from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from seqsym.baselines.method import Method, Task, can
from seqsym.baselines.networks.background import Background
from seqsym.baselines.networks.compact import CompactNetwork
from seqsym.baselines.networks.layers import Encoder, encoded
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
    "--network FILE.py:Class, or with `network=` in Python",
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
    """A method that sees each frame as a matrix H of a × m numbers.

    Args:
        task: What it is told about its dataset.
        network: A name, or FILE.py:Class.
        a: The rows of H, which a transition mixes.
        m: Its columns.
        centring: Whether the network shifts each frame's centre of mass to the middle.
        background: Whether a still background goes round the latent.

    Attributes:
        encoder: N × C × H × W frames -> N × (m · a) numbers, which are H column by column.
        decoder: N × (m · a) numbers -> N × C × H × W frames in 0…1.
    """

    def __init__(
        self,
        task: Task,
        network: Network = "resnet",
        a: PositiveInt = 16,
        m: PositiveInt = 256,
        centring: bool | None = None,
        background: bool | None = None,
    ) -> None:
        super().__init__(task)
        self.a, self.m = a, m
        self.nets = networks(network, task, centring)
        self.encoder = self.nets.encoder(task.channels, a * m)
        self.decoder = self.nets.decoder(a * m, task.channels)
        self.background_path = Background(task.channels) if background else None

    def figure(self, frames: Tensor) -> Tensor:
        """What moves in the frames: all of them, unless there is a path for the background."""
        return frames if self.background_path is None else self.background_path.figure(frames)

    def encode(self, frames: Tensor) -> Tensor:
        """… × C × H × W frames -> … × a × m latents."""
        return encoded(self.encoder, self.figure(frames)).unflatten(-1, (self.m, self.a)).mT

    def decode(self, latents: Tensor) -> Tensor:
        """… × a × m latents -> … × C × H × W frames."""
        frames = self.decoder(latents.mT.reshape(-1, self.m * self.a))
        return frames.unflatten(0, latents.shape[:-2])

    def decode_over(self, latents: Tensor, frame: Tensor) -> Tensor:
        """`decode` of B × T latents, on the background of B frames if there is a path for that."""
        frames = self.decode(latents)
        return frames if self.background_path is None else self.background_path.under(frames, frame)

    def features(self, frame: Tensor) -> Tensor:
        """B × C × H × W frames -> B × (m · a) numbers, for the probes."""
        return self.encoder(self.figure(frame))
