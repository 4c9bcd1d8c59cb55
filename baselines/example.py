"""A method in one file: `seqsym bench --method baselines/example.py:Phases`."""

import torch
from torch import Tensor, nn

import seqsym


class Phases(seqsym.Method):
    """Each row of a complex latent turns by an angle, which is read off the last two frames."""

    def __init__(self, task: seqsym.Task, rows: int = 16, columns: int = 32) -> None:
        super().__init__(task)
        frame, latent = (task.channels, task.size, task.size), (rows, columns, 2)
        self.encoder = nn.Sequential(nn.Flatten(), *self.layers(frame, latent))
        self.decoder = nn.Sequential(nn.Flatten(), *self.layers(latent, frame))

    def layers(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> list[nn.Module]:
        first, last = torch.Size(inputs).numel(), torch.Size(outputs).numel()
        hidden = [nn.Linear(first, 256), nn.LayerNorm(256), nn.GELU()]
        return [*hidden, nn.Linear(256, last), nn.Unflatten(1, outputs)]

    def encode(self, frame: Tensor) -> Tensor:
        return torch.view_as_complex(self.encoder(frame))

    def features(self, frame: Tensor) -> Tensor:
        return self.encoder(frame).flatten(1)

    def transition(self, context: Tensor) -> Tensor:
        return (self.encode(context[:, -1]) * self.encode(context[:, -2]).conj()).sum(-1).angle()

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        latent, turn = self.encode(frame), torch.exp(1j * moves)[..., None]
        path = [self.decoder(torch.view_as_real(latent * turn**t)) for t in range(1, steps + 1)]
        return torch.sigmoid(torch.stack(path, dim=1) - 3)  # starts near black, as most pixels are

    def loss(self, frames: Tensor) -> Tensor:
        context, truth = frames.split([self.task.context, self.task.predicted], dim=1)
        return (self.predict(context, self.task.predicted) - truth).square().sum((2, 3, 4)).mean()
