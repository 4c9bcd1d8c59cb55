"""The readout is a decoder that the benchmark trains for a method that has none.

It learns to draw a frame from the frozen method's features. The method then gets the same errors,
retrieval and pictures as one that decodes.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from seqsym.baselines.method import Task, frame_error
from seqsym.baselines.networks.compact import CompactNetwork, fold_for
from seqsym.baselines.presets import readout_training
from seqsym.bench import stream
from seqsym.bench.checkpoint import read_weights
from seqsym.bench.data import RunData
from seqsym.bench.step import Stepper, kernels
from seqsym.console import notice, progress
from seqsym.scores.model import ScoredModel, scoring, seeded

READOUT = "readout.safetensors"
SEQUENCES = 32_000
"""The readout learns from one frame of each of the first sequences of the run's training stream."""
STANDARDISED_OVER = 2048
"""The features' means and spreads are taken over this many of those frames."""


class Readout(nn.Module):
    """The compact network's decoder, on standardised features."""

    mean: Tensor
    spread: Tensor

    def __init__(self, task: Task, features: int, mean_level: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        network = CompactNetwork(task, mean_level=mean_level, frame_fold=fold_for(task.size))
        self.decoder = network.decoder(features, task.channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.decoder((_real(features) - self.mean) / self.spread)

    def loss(self, frames: Tensor, features: Tensor) -> Tensor:
        return frame_error(self(features), frames).mean()

    def file_bytes(self) -> bytes:
        return save({name: x.cpu().contiguous() for name, x in self.state_dict().items()})

    def sha256(self) -> str:
        return hashlib.sha256(self.file_bytes()).hexdigest()


def _real(features: Tensor) -> Tensor:
    return (torch.view_as_real(features).flatten(1) if features.is_complex() else features).float()


def load_readout(path: Path, task: Task, device: torch.device) -> Readout:
    weights = read_weights(path)
    with seeded(0):
        # Any level that is not 0 builds the same decoder, since the weights replace its start.
        readout = Readout(task, len(weights["mean"]), mean_level=0.5)
    readout.load_state_dict(weights)
    return readout.to(device).eval()


def train_readout(model: ScoredModel, data: RunData, seed: int) -> Readout:
    notice(f"{model.name} has no decoder, so a readout is trained on its features.")
    training = readout_training(SEQUENCES)
    size, device = training.batch_size, model.device

    def examples(steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        for sequences in stream.batches(data, seed, size, range(steps), device):
            with scoring(model.model):
                features = model.features(sequences[:, 0].contiguous())
            yield sequences[:, 0], features

    first = examples(min(training.steps, STANDARDISED_OVER // size))
    sample = torch.cat([_real(features) for _, features in first])
    with seeded(seed):
        readout = Readout(data.task, sample.shape[1], data.mean_level).to(device)
    readout.mean, spread = sample.mean(0), sample.std(0)
    readout.spread = torch.where(spread > 0, spread, 1)

    stepper = Stepper(readout, training)
    with kernels(training, device), torch.enable_grad(), progress("Readout", training.steps) as bar:
        for step, (frames, features) in enumerate(examples(training.steps)):
            stepper(frames, step, features)
            bar.advance()
    return readout.eval()
