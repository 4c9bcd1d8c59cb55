"""The contrastive methods. They decode nothing, so only the probes score them."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.method import Method, Task, can, gpu_ready, in_float64
from seqsym.baselines.networks import Network, networks
from seqsym.baselines.networks.layers import encoded
from seqsym.baselines.networks.sequence_net import SequenceNet
from seqsym.ranks import gathered


def contrastive_loss(views: Tensor, temperature: float) -> Tensor:
    """Each of B × V × D views must pick out the next view of its row, cyclically, from all."""
    views = gathered(views)
    # A low temperature magnifies rounding, so this uses float64, which autocast leaves alone.
    directions = F.normalize(in_float64(views), dim=-1).flatten(0, 1)
    logits = (directions @ directions.T / temperature).to(
        torch.promote_types(views.dtype, torch.float32)
    )
    logits = logits.to(views.device)
    places = torch.arange(len(logits), device=views.device)
    positives = places.view(views.shape[:2]).roll(-1, dims=1).flatten()
    return F.cross_entropy(logits.masked_fill(places[:, None] == places, -torch.inf), positives)


@gpu_ready
class SimCLR(Method):
    """SimCLR, with the frames of a sequence as its views."""

    whole_batch = True

    def __init__(
        self,
        task: Task,
        network: Network = "resnet",
        hidden: PositiveInt = 512,
        projection: PositiveInt = 512,
        temperature: PositiveFloat = 0.01,
        centring: bool = False,
    ) -> None:
        super().__init__(task)
        self.nets = nets = networks(network, task, centring)
        self.temperature = temperature
        # A network may offer the features that come before its own linear layers.
        has_trunk = can(nets, "features")
        self.convs = (
            nets.features(task.channels) if has_trunk else nets.encoder(task.channels, hidden)
        )
        self.head = nn.Sequential(
            nn.Linear(nets.feature_count if has_trunk else hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, projection),
        )

    def features(self, frame: Tensor) -> Tensor:
        return self.convs(frame)

    def loss(self, frames: Tensor) -> Tensor:
        views = self.head(self.convs(frames.flatten(0, 1))).unflatten(0, frames.shape[:2])
        return contrastive_loss(views, self.temperature)


@gpu_ready
class CPC(Method):
    """Contrastive predictive coding: a predicted latent must pick out the true one."""

    whole_batch = True

    def __init__(
        self,
        task: Task,
        network: Network = "resnet",
        a: PositiveInt = 512,
        m: PositiveInt = 1,
        temperature: PositiveFloat = 0.01,
        centring: bool = False,
    ) -> None:
        super().__init__(task)
        self.a, self.m, self.temperature = a, m, temperature
        self.nets = networks(network, task, centring)
        self.encoder = self.nets.encoder(task.channels, a * m)
        self.sequence_net = SequenceNet(task.context, a)

    @staticmethod
    def unsuitable(task: Task) -> str | None:
        return task.unless_two_plus_one()

    def features(self, frame: Tensor) -> Tensor:
        return self.encoder(frame)

    def loss(self, frames: Tensor) -> Tensor:
        latents = encoded(self.encoder, frames[:, : self.task.context + 1])
        latents = latents.unflatten(-1, (self.m, self.a)).mT
        views = torch.stack([self.sequence_net(latents[:, :-1]), latents[:, -1]], dim=1)
        return contrastive_loss(views.flatten(2), self.temperature)
