"""What a GPU would refuse, found without one."""

import pytest
import torch
from helpers import TINY_COUNTS
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from seqsym.baselines.registry import BUILT_IN
from seqsym.bench.plan import Request, plan
from seqsym.bench.step import total
from seqsym.bench.stream import batches
from seqsym.report import films
from seqsym.scores.model import ScoredModel, scoring
from seqsym.scores.suite import score_model


class Pretending(TorchFunctionMode):
    """Tags CPU tensors as another device's, and refuses what torch would refuse there."""

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind)

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        name, leaves = getattr(func, "__name__", ""), tree_leaves((args, kwargs or {}))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        there = any(getattr(x, "there", False) for x in tensors)
        if func is torch.device:
            return func(*args)
        if func == torch.Tensor.device.__get__:
            return self.device if there else func(*args)
        named = [
            torch.device(x)
            for x in leaves
            if isinstance(x, torch.device) or (isinstance(x, str) and x in ("cpu", "cuda", "mps"))
        ]
        if named or name == "cpu" or (name == "to" and len(tensors) > 1):
            there = named == [self.device] or (
                name == "to" and len(tensors) > 1 and hasattr(tensors[1], "there")
            )
            args, kwargs = tree_map(
                lambda x: "cpu" if isinstance(x, torch.device | str) and x == self.device else x,
                (args, kwargs),
            )
            args = (args[0].clone(), *args[1:]) if name in ("to", "cpu") else args
        elif there:
            mixed = [x for x in tensors if x.ndim and not hasattr(x, "there")]
            indexing = name in ("__getitem__", "__setitem__") and hasattr(args[0], "there")
            mixed = [x for x in mixed if not (indexing and x.dtype in (torch.long, torch.bool))]
            assert not mixed, f"{name} mixes devices"
            assert name not in ("numpy", "__array__"), "NumPy takes only tensors on the CPU"
        found = func(*args, **(kwargs or {}))
        for tensor in (x for x in tree_leaves(found) if isinstance(x, torch.Tensor)):
            if there:
                tensor.there = True
                assert self.device.type != "mps" or tensor.dtype != torch.float64, (
                    f"{name} is in float64"
                )
            else:
                vars(tensor).pop("there", None)
        return found


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("cuda", lambda x: x + torch.eye(2)),
        ("cuda", lambda x: x.numpy()),
        ("cuda", lambda x: torch.ones(3)[x.long()]),
        ("mps", lambda x: x.double()),
    ],
)
def test_the_pretence_refuses_what_the_device_would(kind, fault):
    with Pretending(kind) as mode, pytest.raises(AssertionError):
        fault(torch.ones(2, 2).to(mode.device))


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "mps") for name in (*BUILT_IN, "points")]
    + [("msp", "cuda"), ("simclr", "cuda"), ("isometry", "cuda")],
)
def test_no_method_or_score_mixes_devices(monkeypatch, name, kind):
    monkeypatch.setattr("seqsym.scores.diagonalize.ROUNDS", ((2, 0.02),))
    dataset = "mnist-accel" if name == "msp-order2" else "mnist-leaves"
    settings = {f"counts.{split}": [count] for split, count in TINY_COUNTS.items()}
    (run,) = plan(Request([name], "quick", [dataset], [1], settings))
    model = run.untrained(torch.device("cpu")).model
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.there = True
    with Pretending(kind) as mode:
        frames = next(batches(run.data, 1, 2, range(1), mode.device))
        assert total(model.loss(frames)).device == mode.device
        scored = ScoredModel(model, name, run.config.task.context, mode.device)
        scores = score_model(scored, run.data.split)
        if scored.can("rollout"):
            with scoring(model):
                films.swapped(scored, run.data.required("test"), "")
                films.factors_alone(scored, run.data.required("test"), scores, "")
    assert "probe-test" in scores.metrics
