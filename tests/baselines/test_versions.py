"""Each built-in method's version is held to its losses.

losses.json has each model's parameter count, loss and gradient norm, for weights that are drawn
from their names. With the paper's network, the code that computed them gave the values of the
authors' code on the authors' checkpoints, as test_import.py checks where it has those.
"""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_json

import seqsym
from seqsym.baselines.method import can, total
from seqsym.baselines.registry import OURS, VERSIONS

LOSSES = read_json(Path(__file__).with_name("losses.json"))
SIZES = {"simclr": {}, "cpc": {"a": 8}, "msp-blocks": {"a": 4, "m": 16, "groups": 2}}
SIZES["latent-action"] = {"a": 4, "m": 16, "action_size": 8}
PRIORS = {"centring": True, "background": True, "mask_cue": "motion", "mean_level": 0.1}


def is_in_float32(name, network):
    return name == "registration" or network == "priors"


def computed(name, network):
    frames = (5, 2) if name == "msp-order2" else (2, 1)
    task = seqsym.Task(32 if network == "own" else 16, 3, *frames, width=2, blocks=2, actions=2)
    options = {"network": network, **SIZES.get(name, {"a": 4, "m": 16})}
    if network == "priors":
        options |= {"network": "compact", "frame_fold": 2, **PRIORS}
    model = OURS[name](task, **({} if network == "own" else options)).double()
    for key, parameter in model.named_parameters():
        draws = np.random.RandomState(int(hashlib.sha256(key.encode()).hexdigest()[:8], 16))
        drawn = torch.from_numpy(draws.standard_normal(parameter.shape))
        parameter.data = drawn / (parameter[0].numel() if parameter.ndim else 1) ** 0.5
    draws = np.random.RandomState(0)
    given = [torch.from_numpy(draws.rand(3, sum(frames), 3, task.size, task.size))]
    given += [torch.from_numpy(draws.rand(3, sum(frames) - 1, 2))] * can(model, "act")
    if is_in_float32(name, network):
        model, given = model.float(), [given[0].float()]
    if not can(model, "loss"):
        return [0, model.predict(given[0][:, :2]).square().mean().item(), 0]
    if can(model, "before_step"):
        model.before_step(1.0)
    loss = total(model.loss(*given))
    if network in ("compact", "priors") and can(model, "warmup_loss"):
        loss = loss + total(model.warmup_loss(*given))
    if network == "priors":
        loss = loss + total(model.background_path.losses(given[0]))
    loss.backward()
    gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    return [len(gradient), loss.item(), gradient.norm().item()]


def test_every_method_has_the_losses_of_its_version():
    assert {case.rpartition(" ")[0] for case in LOSSES} == {f"{n} v{VERSIONS[n]}" for n in OURS}


@pytest.mark.parametrize("case", LOSSES)
def test_a_method_computes_what_its_version_did(case):
    name, _, network = case.split()
    close = pytest.approx(LOSSES[case], rel=1e-3 if is_in_float32(name, network) else 1e-7)
    assert computed(name, network) == close, "Raise the method's version, and store its losses."
