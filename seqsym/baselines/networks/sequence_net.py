"""The paper's network from a context's latents to the next latent."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.networks.resnet import standardised

HIDDEN = 128


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(HIDDEN), nn.LayerNorm(HIDDEN)
        self.conv1, self.conv2, self.shortcut = (nn.Linear(HIDDEN, HIDDEN) for _ in range(3))
        nn.init.xavier_uniform_(self.conv1.weight, math.sqrt(2))
        nn.init.xavier_uniform_(self.conv2.weight, math.sqrt(2))
        nn.init.xavier_uniform_(self.shortcut.weight)

    def forward(self, x: Tensor) -> Tensor:
        h = F.linear(F.relu(self.norm1(x)), standardised(self.conv1.weight), self.conv1.bias)
        h = F.linear(F.relu(self.norm2(h)), standardised(self.conv2.weight), self.conv2.bias)
        return h + self.shortcut(x)


class SequenceNet(nn.Module):
    """Maps B × context × a × m latents to B × a × m. Its 1×1 convs along m are linear layers."""

    def __init__(self, context: int, a: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(context * a, HIDDEN),
            _Block(),
            _Block(),
            nn.LayerNorm(HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, a),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents.flatten(1, 2).mT).mT
