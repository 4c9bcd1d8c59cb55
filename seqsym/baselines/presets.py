"""Tiers, which are data and a budget, and presets, which are a network and its training."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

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


class Training(Settings):
    """The keys of a preset that seqsym reads. The others are the method's options."""

    ADDED = ("optimizer", "weight_decay", "ema")

    steps: PositiveInt
    batch_size: int = Field(ge=1, le=65_536)
    lr: PositiveFloat
    schedule: Literal["drop", "one-cycle", "trapezoid", "constant"]
    optimizer: Literal["adam", "muon"] = "adam"
    weight_decay: NonNegativeFloat = 0
    """Muon's of the hidden matrices, or Adam's of all parameters, as in AdamW."""
    beta2: float = Field(default=0.999, ge=0, lt=1)
    clip: NonNegativeFloat = 0
    """The largest gradient norm; 0 for no limit."""
    warmup: float = Field(default=0, ge=0, le=1)
    """The share of the steps, at the start, that use the method's `warmup_loss`."""
    ema: float = Field(default=0, ge=0, lt=1)
    """The decay of a moving average of the weights, which is then what is scored; 0 for none."""
    select: Literal["equivariance_error", "prediction_error", "transition_probe"] = (
        "equivariance_error"
    )
    """The score on `val` that names the best of a search."""
    precision: Literal["tf32", "float32", "bfloat16", "auto"] = "tf32"
    """Of training. TF32 is float32 on a CPU. "auto" is TF32, but on a CPU that is fast at bfloat16
    it is that in the network's `MixedPrecision` layers."""
    deterministic: bool = False
    """Whether a GPU keeps to kernels that give the same result every time."""
    compile: Literal["auto", True, False, "graphs", "no-graphs"] = "auto"
    """Whether the step goes through `torch.compile`; "auto" is yes on a CUDA GPU. It then has CUDA
    graphs if the method and its network are `gpu_ready`, or as the last two values say."""

    @property
    def sequences(self) -> int:
        return self.steps * self.batch_size

    def rate(self, step: int) -> float:
        """The learning rate at a step, counted from 0, as a share of `lr`."""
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
    """The preset's file, and over it what the method's class has in `presets` for the tier."""
    keys = [*Training.model_fields, "sequences", *method.options.model_fields]
    preset = preset or default_preset(method, tier)
    values = _read(preset, method.preset, tier, keys if method.code is None else None)
    own = own_settings(method, tier)
    _check_keys(own, keys, f"{method.name}.presets")
    # A subclass of a built-in method need not take all the options in that one's file.
    return {key: value for key, value in values.items() if key in keys} | own


def own_settings(method: MethodSpec, tier: Tier) -> Values:
    own = getattr(method.cls, "presets", {})
    for name in own.keys() - TIERS.keys():
        raise unknown(f"tier in {method.name}.presets:", name, TIERS)
    return own.get(tier, {})


def unused_options(method: MethodSpec, tier: Tier, preset: Preset | None = None) -> list[str]:
    """The options in its parent's preset that a subclass's constructor does not take."""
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
