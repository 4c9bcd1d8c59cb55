"""A small trained head on a frozen encoder from Hugging Face. It needs `pip install transformers`.

seqsym bench --method msp --set network=baselines/example_frozen.py:DINOv2
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel, ImageProcessingMixin

import seqsym
from seqsym.baselines.networks import networks
from seqsym.bench.machine import fast_at_bfloat16

SIDE = 56
"""The encoder is fed frames of this size. At its usual 224 pixels, scoring would take hours."""


class DINOv2:
    """To use another vision transformer, subclass this and change `name`."""

    name = "facebook/dinov2-small"
    declares = "pretraining"

    def __init__(self, task: seqsym.Task) -> None:
        self.task = task

    def encoder(self, channels: int, outputs: int) -> nn.Module:
        frozen = Frozen(self.name, self.task.channels)
        width = frozen(torch.zeros(1, channels, self.task.size, self.task.size)).shape[1]
        head = nn.Linear(width, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, outputs)
        return nn.Sequential(frozen, *head)

    def decoder(self, inputs: int, channels: int) -> nn.Module:
        return networks("compact", self.task).decoder(inputs, channels)


class Frozen(nn.Module):
    """Gives all of the encoder's tokens, for one frame or for several stacked as channels."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.channels = channels
        # seqsym leaves a part as it is if that is frozen and in evaluation mode.
        self.backbone = AutoModel.from_pretrained(name).requires_grad_(False).eval()
        expects, _ = ImageProcessingMixin.get_image_processor_dict(name)
        self.register_buffer("mean", torch.tensor(expects["image_mean"])[:, None, None])
        self.register_buffer("std", torch.tensor(expects["image_std"])[:, None, None])

    def forward(self, stacked: Tensor) -> Tensor:
        frames = stacked.reshape(-1, self.channels, *stacked.shape[-2:])
        frames = F.interpolate(frames, SIDE, mode="bilinear", antialias=True)
        with torch.autocast(frames.device.type, torch.bfloat16, fast_at_bfloat16(frames.device)):
            tokens = self.backbone((frames - self.mean) / self.std).last_hidden_state
        return tokens.float().reshape(len(stacked), -1)
