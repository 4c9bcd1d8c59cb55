"""The device that a run uses, and the record of what it ran on."""

import platform
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from seqsym import __version__, ranks
from seqsym.baselines.presets import TIERS, Tier, Training
from seqsym.console import notice
from seqsym.errors import SeqsymError, unknown
from seqsym.files import ROOT


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, number = name.partition(":")
    if name == "mps" and not torch.backends.mps.is_available():
        raise SeqsymError("Cannot use --device mps: there is no Apple GPU here. Use --device cpu.")
    if name not in ("cpu", "mps") and (kind != "cuda" or (colon and not number.isdecimal())):
        raise SeqsymError(f"Unknown device '{name}'. Use cpu, cuda, cuda:N or mps.")
    if kind == "cuda" and not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this torch is built without CUDA"
        raise SeqsymError(f"Cannot use --device {name}: {cause}. Use --device cpu.")
    if number and int(number) >= torch.cuda.device_count():
        raise SeqsymError(f"There is no {name}; the last is cuda:{torch.cuda.device_count() - 1}.")
    return torch.device(name)


def choose_devices(names: Sequence[str]) -> list[torch.device]:
    """Return the named devices. By default that is every GPU, or else the CPU."""
    if names and list(names) != ["cuda"]:
        return [choose_device(name) for name in names]
    if (device := choose_device(names[0] if names else None)).type == "cpu":
        return [device]
    return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]


def choose_tier(tier: Tier | None, device: torch.device) -> Tier:
    """Return the tier, after a notice that says why it was chosen."""
    why = "as asked"
    if tier is None and device.type == "cuda":
        tier, why = "paper", "because there is a CUDA GPU"
    elif tier is None:
        tier, why = "quick", "because no CUDA GPU is in use"
    elif tier not in TIERS:
        raise unknown("tier", tier, TIERS)
    notice(f"Tier: {tier}, {why}.")
    return tier


def hardware(device: torch.device) -> str:
    """Describe the device, with the number of them if several processes train together."""
    return f"{ranks.count()} × {_name(device)}" if ranks.count() > 1 else _name(device)


def _name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"Apple GPU, {platform.machine()}"
    name = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        models = (
            line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")
        )
        name = next((line.partition(":")[2].strip() for line in models), name)
    threads = torch.get_num_threads()
    return f"{name}, {threads} {'threads' if threads > 1 else 'thread'}"


def fast_at_bfloat16(device: torch.device) -> bool:
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # The first says that the CPU has the instructions, and the second that torch may use them.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def precision(training: Training, device: torch.device) -> str:
    """Name the precision that training really computes in on this device."""
    if training.precision not in ("auto", "tf32"):
        return training.precision
    if device.type == "cuda":
        return "tf32"
    return "bfloat16" if training.precision == "auto" and fast_at_bfloat16(device) else "float32"


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "pillow")}
    return {"seqsym": __version__, "python": platform.python_version(), **libraries}


def commit() -> str | None:
    """Return seqsym's commit if it runs from a checkout, with "-dirty" if that is edited."""
    if not (ROOT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()
