"""The paper's residual blocks, written just as it describes them: the reference for ours.

Tests tie the two together, and benchmarks/ times one against the other.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.networks.resnet import DownBlock, UpBlock


def _standardised_conv(x: Tensor, conv: nn.Conv2d) -> Tensor:
    rows = conv.weight.flatten(1)
    rows = (rows - rows.mean(1, keepdim=True)) / (rows.std(1, keepdim=True) + 1e-5)
    return F.conv2d(x, rows.view_as(conv.weight), conv.bias, padding=1)


class LiteralDownBlock(DownBlock):
    def forward(self, x: Tensor) -> Tensor:
        h = _standardised_conv(F.relu(self.norm1(x)), self.conv1)
        h = _standardised_conv(F.relu(self.norm2(h)), self.conv2)
        return F.avg_pool2d(h, 2) + F.avg_pool2d(self.shortcut(x), 2)


class LiteralUpBlock(UpBlock):
    def enlarged(self, x: Tensor) -> Tensor:
        position = self.position.expand(len(x), -1, -1, -1)
        return torch.cat([F.interpolate(x, scale_factor=2), position], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        h = _standardised_conv(self.enlarged(F.relu(self.norm1(x))), self.conv1)
        h = _standardised_conv(F.relu(self.norm2(h)), self.conv2)
        return h + self.shortcut(self.enlarged(x))


def literal(model: nn.Module) -> nn.Module:
    """Return a copy of the model with the same parameters, computed the long way."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if type(module) in (DownBlock, UpBlock):
            module.__class__ = LiteralDownBlock if type(module) is DownBlock else LiteralUpBlock
    return model
