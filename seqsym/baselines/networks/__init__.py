"""The choice of networks, and the encoder and decoder that most methods share."""

import inspect
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from seqsym.baselines.method import Method, Task, can
from seqsym.baselines.networks.background import Background, Cue, MotionBackground
from seqsym.baselines.networks.compact import CompactNetwork
from seqsym.baselines.networks.layers import encoded
from seqsym.baselines.networks.resnet import PaperNetwork
from seqsym.baselines.networks.small import SmallNetwork
from seqsym.errors import SeqsymError
from seqsym.plugins import Lookup

Network = str
NETWORKS = Lookup[Any](
    "network",
    "seqsym.networks",
    {"resnet": PaperNetwork, "small": SmallNetwork, "compact": CompactNetwork},
    lambda found: isinstance(found, type) and can(found, "encoder"),
    "a class with encoder() and decoder()",
    "--network FILE.py:Class, or with `network=` in Python",
)
PLAIN: dict[str, Any] = {
    "centring": False,
    "background": False,
    "mask_cue": "error",
    "mean_level": 0,
    "frame_fold": 1,
    "decoder_width": 0,
}
"""The priors, which are the options that tell a network about its data, each with the value that
turns it off."""


def networks(network: Network | type, task: Task, centring: bool = False, **priors: Any) -> Any:
    """Return the object that builds a method's encoders and decoders, from its name or its class.

    Each prior that is on goes to the network's constructor, which must have it as an argument.
    """
    cls = network if isinstance(network, type) else NETWORKS.find(network).value
    priors = {"centring": centring, **priors}
    on = {key: value for key, value in priors.items() if value and value != PLAIN[key]}
    for key in sorted(on.keys() - inspect.signature(cls).parameters.keys() if on else ()):
        raise SeqsymError(f"The network {network} has no {key}. Omit that setting.")
    return cls(task, **on)


class Autoencoder(Method):
    """A method that sees each frame as a matrix H of a × m numbers.

    Args:
        task: What the method is told about its dataset.
        network: A network's name, or FILE.py:Class.
        a: The number of rows of H, which a transition mixes.
        m: The number of columns of H.
        centring: Whether the network shifts each frame's centre of mass to the middle.
        background: Whether a still background takes a path round the latent.
        mask_cue: What teaches that path where the object is: "motion", or the prediction "error".
        mean_level: The grey level at which the decoder starts; by default it starts near black.
        frame_fold: The side of the squares of pixels that the network folds into one pixel each.
        decoder_width: The fewest channels in a conv of the decoder.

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
        centring: bool = False,
        background: bool = False,
        mask_cue: Cue = "error",
        mean_level: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        frame_fold: PositiveInt = 1,
        decoder_width: NonNegativeInt = 0,
    ) -> None:
        super().__init__(task)
        self.a, self.m = a, m
        self.nets = networks(
            network,
            task,
            centring,
            mean_level=mean_level,
            frame_fold=frame_fold,
            decoder_width=decoder_width,
        )
        self.encoder = self.nets.encoder(task.channels, a * m)
        self.decoder = self.nets.decoder(a * m, task.channels)
        path = MotionBackground if mask_cue == "motion" else Background
        self.background_path = path(task.channels) if background else None

    def figure(self, frames: Tensor) -> Tensor:
        """Return the frames' foreground, which is all of them unless there is a background path."""
        return frames if self.background_path is None else self.background_path.foreground(frames)

    def encode(self, frames: Tensor) -> Tensor:
        """Turn … × C × H × W frames into … × a × m latents."""
        return encoded(self.encoder, self.figure(frames)).unflatten(-1, (self.m, self.a)).mT

    def decode(self, latents: Tensor) -> Tensor:
        """Turn … × a × m latents into … × C × H × W frames."""
        frames = self.decoder(latents.mT.reshape(-1, self.m * self.a))
        return frames.unflatten(0, latents.shape[:-2])

    def decode_over(self, latents: Tensor, frame: Tensor) -> Tensor:
        """Decode B × T latents. A background path lays them on the background of these B frames."""
        frames = self.decode(latents)
        return frames if self.background_path is None else self.background_path.under(frames, frame)

    def features(self, frame: Tensor) -> Tensor:
        """Turn B × C × H × W frames into the B × (m · a) numbers that the probes read."""
        return self.encoder(self.figure(frame))
