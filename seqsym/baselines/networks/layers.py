"""The layers that the built-in networks share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Encoder(nn.Module):
    """Turns … × C × H × W frames into `outputs` numbers, by a network's `features` and `head`."""

    def __init__(self, nets: Any, channels: int, outputs: int) -> None:
        super().__init__()
        self.features, self.head = nets.features(channels), nets.head(outputs)

    def forward(self, frames: Tensor) -> Tensor:
        return encoded(lambda flat: self.head(self.features(flat)), frames)


def encoded(encoder: Callable[[Tensor], Tensor], frames: Tensor) -> Tensor:
    """Encode frames that have any leading axes, with an encoder that takes N × C × H × W."""
    return encoder(frames.reshape(-1, *frames.shape[-3:])).unflatten(0, frames.shape[:-3])


class Activation(nn.Module):
    """A norm over the whole map, then SiLU. On a CPU it costs a third of a group norm."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        return F.silu(F.layer_norm(pixels, pixels.shape[1:])).permute(0, 3, 1, 2)


class AuxiliaryLoss(nn.Module):
    """A part of a model that has a loss of its own, which training adds to the method's."""

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        """Return the named terms, from this process's whole batch of sequences."""
        raise NotImplementedError


class MixedPrecision(nn.Sequential):
    """Layers that may train in bfloat16, while the method around them keeps to float32.

    Training switches that on under `precision = "auto"`, on a CPU that is fast at it.
    """

    use_bfloat16 = False

    def forward(self, x: Tensor) -> Tensor:
        if not (self.use_bfloat16 and self.training):
            return super().forward(x)  # type: ignore[no-untyped-call]
        with torch.autocast(x.device.type, torch.bfloat16):
            for layer in self:
                x = layer(x)
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    _backward_on_one_thread(x)
        return x.float()


def _backward_on_one_thread(output: Tensor) -> None:
    """Keep the backward pass of a CPU's bfloat16 conv to one thread.

    Its threads spin at a barrier after each image's gradient.
    No setting shortens that spin, and beside other work it costs a time slice every time.
    """
    if torch.compiler.is_compiling() or not output.is_cpu or output.grad_fn is None:
        return
    if (threads := torch.get_num_threads()) > 1:
        output.grad_fn.register_prehook(lambda _: torch.set_num_threads(1))
        output.grad_fn.register_hook(lambda *_: torch.set_num_threads(threads))
