"""Tiers, which are data and a budget, and presets, which are a network and its training."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seqsym.baselines.registry import MethodSpec
from seqsym.errors import SeqsymError, unknown
from seqsym.files import PRESETS
from seqsym.settings import Settings, Values, read_toml

Tier = Literal["quick", "paper"]
TIERS: dict[Tier, str] = {
    "quick": "128,000 sequences, for minutes on a CPU; the MNIST family comes from the sample",
    "paper": "The paper's sources and budget, for numbers to put beside the paper's",
}
Preset = Literal["compact", "paper", "small"]
PRESET_NAMES = {
    "compact": "A small network trained with Muon; the quick tier's default",
    "paper": "The paper's networks and optimiser, for a GPU; the paper tier's default",
    "small": "Plain convs trained with Adam; the quick tier's default for your own methods",
}
STEP_RULES = ("sequences", "fit_budget")
"""These keys of a preset only decide the steps and the batch size, so no run records them."""


class Training(Settings):
    """The keys of a preset that seqsym reads. The others are the method's options."""

    ADDED = ("optimizer", "weight_decay", "ema", "muon_rows", "accumulate")

    steps: PositiveInt
    batch_size: int = Field(ge=1, le=65_536)
    accumulate: PositiveInt = Field(default=1, exclude=True)
    """A batch is taken in this many parts, to save memory. No run records that, so that a stopped
    run can go on with another number."""
    lr: PositiveFloat
    schedule: Literal["drop", "one-cycle", "trapezoid", "constant"]
    optimizer: Literal["adam", "muon"] = "adam"
    muon_rows: NonNegativeInt = 0
    """Muon orthogonalises a matrix in groups of this many rows, or whole if this is 0."""
    weight_decay: NonNegativeFloat = 0
    """Muon decays only the hidden matrices, and Adam decays all parameters, as AdamW does."""
    beta2: float = Field(default=0.999, ge=0, lt=1)
    clip: NonNegativeFloat = 0
    """A gradient is scaled down to this norm if it is larger. With 0 there is no limit."""
    warmup: float = Field(default=0, ge=0, le=1)
    """This share of the steps, at the start, uses the method's `warmup_loss`."""
    ema: float = Field(default=0, ge=0, lt=1)
    """A moving average of the weights has this decay, and is scored. With 0 there is none."""
    select: Literal["equivariance_error", "prediction_error", "far_error", "transition_probe"] = (
        "equivariance_error"
    )
    """This score on `val` names the best of a search."""
    precision: Literal["tf32", "float32", "bfloat16", "auto"] = "tf32"
    """Training computes in this precision. On a CPU, TF32 means float32. "auto" means TF32, except
    that a CPU which is fast at bfloat16 uses that in the network's `MixedPrecision` layers."""
    deterministic: bool = False
    """Whether a GPU keeps to kernels that give the same result every time."""
    compile: Literal["auto", True, False, "graphs", "no-graphs"] = "auto"
    """Whether the step goes through `torch.compile`; "auto" is yes on a CUDA GPU. It then has CUDA
    graphs if the method and its network are `gpu_ready`, or as the last two values say."""

    @property
    def sequences(self) -> int:
        return self.steps * self.batch_size

    def rate(self, step: int) -> float:
        """Return the learning rate at a step, counted from 0, as a share of `lr`."""
        if self.schedule == "drop":
            return 1 if step < 0.8 * self.steps else 1 / 3
        if self.schedule == "one-cycle":
            return min((step + 1) / (0.1 * self.steps), (self.steps - step) / (0.9 * self.steps), 1)
        if self.schedule == "trapezoid":
            rise = min(100, 0.1 * self.steps)
            return min((step + 1) / rise, (self.steps - step) / (0.6 * self.steps), 1)
        return 1


def default_preset(method: MethodSpec, tier: Tier) -> Preset:
    if tier == "paper":
        return "paper"
    return "small" if method.preset == "default" else "compact"


def load_preset(method: MethodSpec, tier: Tier, preset: Preset | None = None) -> Values:
    """Read the preset's file, and lay the method's own `presets` for the tier over it."""
    keys = [*Training.model_fields, *STEP_RULES, *method.options.model_fields]
    preset = preset or default_preset(method, tier)
    values = _read(preset, method.preset, tier, keys if method.code is None else None)
    own = own_settings(method, tier)
    _check_keys(own, keys, f"{method.name}.presets")
    # A subclass of a built-in method need not take all the options in that one's file.
    return {key: value for key, value in values.items() if key in keys} | own


def readout_training(sequences: int) -> Training:
    """Return the compact preset's training, for one pass over this many sequences."""
    values = _read("compact", "default", "quick", None)
    values["compile"] = False  # So short a training would not repay that.
    values = {key: value for key, value in values.items() if key not in STEP_RULES}
    return Training(**values, steps=max(1, sequences // values["batch_size"]))


def own_settings(method: MethodSpec, tier: Tier) -> Values:
    own = getattr(method.cls, "presets", {})
    for name in own.keys() - TIERS.keys():
        raise unknown(f"tier in {method.name}.presets:", name, TIERS)
    return own.get(tier, {})


def unused_options(method: MethodSpec, tier: Tier, preset: Preset | None = None) -> list[str]:
    """List the options in a built-in method's preset that this subclass of it does not take."""
    parents = _read(preset or default_preset(method, tier), method.preset, tier, None)
    return sorted(parents.keys() - load_preset(method, tier, preset).keys())


def _read(preset: Preset, name: str, tier: Tier, keys: list[str] | None) -> Values:
    path = PRESETS / preset / f"{name}.toml"
    values = read_toml(path)
    parent = values.pop("extends", None)
    values |= values.pop("tier", {}).get(tier, {})
    if keys:
        _check_keys(values, [*keys, "extends"], path)
    if parent == name:
        raise SeqsymError(f"{path} extends itself.")
    return (_read(preset, parent, tier, keys) if parent else {}) | values


def _check_keys(values: Values, keys: list[str], where: object) -> None:
    for key in values:
        if key not in keys:
            raise unknown(f"key in {where}:", key, keys)
