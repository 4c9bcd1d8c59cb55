"""Tiers, which are data and a budget, and presets, which are a network and its training."""

import math
from typing import Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seqsym.baselines.registry import MethodSpec
from seqsym.errors import SeqsymError, unknown
from seqsym.files import PRESETS
from seqsym.settings import Settings, Values, by_owner, dotted, read_toml

Tier = Literal["quick", "paper"]
TIERS: dict[Tier, str] = {
    "quick": "128,000 sequences, for minutes on a CPU, from the embedded sample where there is one",
    "paper": "The paper's sources and budget, for numbers to put beside the paper's",
}
Preset = Literal["compact", "paper", "small"]
PRESET_NAMES = {
    "compact": "A small network trained with Muon; the quick tier's default",
    "paper": "The paper's networks and optimiser, for a GPU; the paper tier's default",
    "small": "Plain convs trained with Adam; the quick tier's default for your own methods",
}


class Training(Settings):
    """The settings that seqsym's training reads. A method's own settings are its options."""

    steps: PositiveInt
    batch_size: int = Field(ge=1, le=65_536)
    accumulate: PositiveInt = 1
    """A batch is taken in this many parts, to save memory."""
    lr: PositiveFloat
    schedule: Literal["drop", "one-cycle", "trapezoid", "cosine", "constant"]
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
        left, risen = 1 - step / self.steps, (step + 1) / min(100, 0.1 * self.steps)
        if self.schedule == "drop":
            return 1 if step < 0.8 * self.steps else 1 / 3
        if self.schedule == "one-cycle":
            return min((step + 1) / (0.1 * self.steps), (self.steps - step) / (0.9 * self.steps), 1)
        if self.schedule == "trapezoid":
            return min(risen, (self.steps - step) / (0.6 * self.steps), 1)
        if self.schedule == "cosine":
            return min(risen, (1 - math.cos(math.pi * left)) / 2)
        return 1


LENGTHS = {"steps", "sequences"}
"""Either of these says how long a run trains."""
TRAINING_KEYS = (*Training.model_fields, "sequences")


class Layer(NamedTuple):
    """The settings from one place, such as a preset or the command line, by their owners."""

    training: Values
    options: Values

    def under(self, stronger: "Layer") -> "Layer":
        lengths = LENGTHS & stronger.training.keys()
        if len(lengths) > 1:
            raise SeqsymError("Give --steps or --sequences, not both: the batch size links them.")
        kept = {k: v for k, v in self.training.items() if not (lengths and k in LENGTHS)}
        return Layer(kept | stronger.training, self.options | stronger.options)


def default_preset(method: MethodSpec, tier: Tier) -> Preset:
    if tier == "paper":
        return "paper"
    return "small" if method.preset == "default" else "compact"


def load_preset(method: MethodSpec, tier: Tier, preset: Preset | None = None) -> Layer:
    """Read the preset's file, and lay the method's own `presets` for the tier over it."""
    takes, preset = method.options.model_fields, preset or default_preset(method, tier)
    training, options = _read(preset, method.preset, tier)
    for key in () if method.code else options.keys() - takes.keys():
        raise unknown(f"key of {method.name} in {PRESETS / preset}:", key, [*TRAINING_KEYS, *takes])
    # A subclass of a built-in method need not take all the options in that one's file.
    layer = Layer(training, {key: value for key, value in options.items() if key in takes})

    tiers = getattr(method.cls, "presets", {})
    for name in tiers.keys() - TIERS.keys():
        raise unknown(f"tier in {method.name}.presets:", name, TIERS)
    owners = {"training": TRAINING_KEYS, "method": takes}
    own = by_owner(dict(dotted(tiers.get(tier, {}))), owners, f"key in {method.name}.presets:")
    return layer.under(Layer(own["training"], own["method"]))


def readout_training(sequences: int) -> Training:
    """Return the compact preset's training, for one pass over this many sequences."""
    values = _read("compact", "default", "quick").training
    # So short a training would not repay compiling.
    return Training(**values, steps=max(1, sequences // values["batch_size"]), compile=False)


def unused_options(method: MethodSpec, tier: Tier, preset: Preset | None = None) -> list[str]:
    """List the options in a built-in method's preset that this subclass of it does not take."""
    options = _read(preset or default_preset(method, tier), method.preset, tier).options
    return sorted(options.keys() - method.options.model_fields.keys())


def _read(preset: Preset, name: str, tier: Tier) -> Layer:
    path = PRESETS / preset / f"{name}.toml"
    values = read_toml(path)
    parent = values.pop("extends", None)
    values |= values.pop("tier", {}).get(tier, {})
    if parent == name:
        raise SeqsymError(f"{path} extends itself.")
    training = {key: values.pop(key) for key in TRAINING_KEYS if key in values}
    return (_read(preset, parent, tier) if parent else Layer({}, {})).under(Layer(training, values))
