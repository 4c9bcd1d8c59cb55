"""Presets: how each method is built and trained in each tier."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from seqsym.baselines.registry import MethodSpec
from seqsym.content import PRESETS
from seqsym.settings import Settings, Table, read_toml

Tier = Literal["quick", "paper"]
TIERS = {
    "quick": "Small networks, for minutes on a CPU; the MNIST family comes from the sample",
    "paper": "The paper's networks, schedule and sources, for a GPU",
}


class Training(Settings):
    """The keys of a preset that seqsym reads. The others are the method's options."""

    steps: PositiveInt
    batch_size: int = Field(ge=1, le=65_536)
    lr: PositiveFloat
    schedule: Literal["drop", "one-cycle", "constant"]
    beta2: float = Field(0.999, ge=0, lt=1)
    clip: NonNegativeFloat = 0
    """The largest gradient norm; 0 for no limit."""
    warmup: float = Field(0, ge=0, le=1)
    """The share of the steps, at the start, that use the method's `warmup_loss`."""
    select: Literal["equivariance_error", "prediction_error", "transition_probe"] = (
        "equivariance_error"
    )
    """The score on `val` that names the best of a search."""
    precision: Literal["tf32", "float32", "bfloat16"] = "tf32"
    """Of training. TF32 is float32 on a CPU."""
    deterministic: bool = False
    """Whether a GPU keeps to kernels that give the same result every time."""
    compile: Literal["auto", True, False] = "auto"
    """Whether the step goes through `torch.compile`; "auto" is yes on a GPU."""

    def rate(self, step: int) -> float:
        """The learning rate at a step, counted from 0, as a share of `lr`."""
        if self.schedule == "drop":
            return 1 if step < 0.8 * self.steps else 1 / 3
        if self.schedule == "one-cycle":
            return min((step + 1) / (0.1 * self.steps), (self.steps - step) / (0.9 * self.steps), 1)
        return 1


def load_preset(method: MethodSpec, tier: Tier) -> Table:
    return _read(method.preset, tier)


def _read(name: str, tier: Tier) -> Table:
    values = read_toml(PRESETS / tier / f"{name}.toml")
    parent = values.pop("extends", None)
    return (_read(parent, tier) if parent else {}) | values
