"""A network in one file, for `seqsym bench --set network=baselines/example_network.py:MLP`."""

from torch import Tensor, nn

import seqsym


class MLP:
    """Every built-in method asks it for the encoders and decoders that it needs."""

    def __init__(self, task: seqsym.Task) -> None:
        self.size = task.size

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        """N × channels × H × W -> N × outputs."""
        return nn.Sequential(nn.Flatten(), *layers(channels * self.size**2, outputs))

    def decoder(self, inputs: int, channels: int) -> nn.Module:
        """N × inputs -> N × channels × H × W, in 0…1."""
        frame = nn.Unflatten(1, (channels, self.size, self.size))
        return nn.Sequential(*layers(inputs, channels * self.size**2), frame, DarkSigmoid())


class DarkSigmoid(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x - 3).sigmoid()  # it starts near black, as most pixels are


def layers(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, outputs)]
