"""The choice of networks, and the encoder and decoder that most methods share."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from seqsym.baselines.method import Method, Task
from seqsym.baselines.resnet import ResNets
from seqsym.baselines.small import SmallNets

Network = Literal["resnet", "small"]


def networks(network: Network, task: Task) -> ResNets | SmallNets:
    if network == "small":
        return SmallNets(task.size)
    return ResNets(task.size, task.width, task.blocks)


class Encoder(nn.Module):
    """… × C × H × W frames to … × `outputs` numbers."""

    def __init__(self, nets: ResNets | SmallNets, channels: int, outputs: int) -> None:
        super().__init__()
        self.features, self.head = nets.features(channels), nets.head(outputs)

    def forward(self, frames: Tensor) -> Tensor:
        vectors = self.head(self.features(frames.reshape(-1, *frames.shape[-3:])))
        return vectors.unflatten(0, frames.shape[:-3])


class Autoencoder(Method):
    """A method that sees each frame as a matrix H of a × m numbers."""

    def __init__(
        self, task: Task, network: Network = "resnet", a: PositiveInt = 16, m: PositiveInt = 256
    ) -> None:
        super().__init__(task)
        self.a, self.m = a, m
        self.nets = networks(network, task)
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
