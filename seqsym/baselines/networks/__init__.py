"""The choice of networks, and the encoder and decoder that most methods share."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from seqsym.baselines.method import Method, Task
from seqsym.baselines.networks.compact import CompactNets
from seqsym.baselines.networks.layers import Encoder
from seqsym.baselines.networks.resnet import ResNets
from seqsym.baselines.networks.small import SmallNets
from seqsym.errors import SeqsymError

__all__ = ["Autoencoder", "Encoder", "Network", "networks"]

Network = Literal["resnet", "small", "compact"]


def networks(
    network: Network, task: Task, centring: bool | None = None
) -> ResNets | SmallNets | CompactNets:
    if network == "compact":
        return CompactNets(task, bool(centring))
    if centring:
        raise SeqsymError(f"The network {network} has no centring. Omit that setting.")
    if network == "small":
        return SmallNets(task.size)
    return ResNets(task.size, task.width, task.blocks)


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
        self.encoder = Encoder(self.nets, task.channels, a * m)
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
