"""The tuned training step: all of its GPU path that a CPU can check, and the rest on a GPU."""

import pytest
import torch
from helpers import TINY_RUN, only_run, read_json, wait_until

import seqsym
from seqsym.baselines.method import gpu_ready, is_gpu_ready, total
from seqsym.baselines.muon import Muon, newton_schulz, newton_schulz_by_gram, orthogonalised
from seqsym.baselines.networks.layers import MixedPrecision
from seqsym.baselines.networks.literal import literal
from seqsym.baselines.networks.small import SmallNetwork
from seqsym.baselines.presets import Training
from seqsym.baselines.registry import BUILT_IN, OURS
from seqsym.bench.checkpoint import Progress, load_checkpoint, save_checkpoint
from seqsym.bench.cost import step_flops
from seqsym.bench.step import Stepper
from seqsym.bench.stream import ahead
from seqsym.generators.sequences import as_floats
from seqsym.scores.model import tf32


def training(**changes):
    return Training(**{"steps": 99, "batch_size": 2, "lr": 1e-3, "schedule": "constant"} | changes)


def tiny(name):
    """The paper's networks, as small as they go; and a batch for them."""
    task = seqsym.Task(8, 3, *((5, 2) if name == "msp-order2" else (2, 1)), width=1, blocks=1)
    options = {"simclr": {}, "cpc": {"a": 8}, "points": {"channels": 4}}.get(name, {"m": 20})
    return OURS[name](task, **options), torch.rand(2, task.context + task.predicted, 3, 8, 8)


def test_a_paper_step_is_within_230_gflop():
    task = seqsym.Task(32, 3, 2, 1, width=2)
    with torch.device("meta"):
        model = BUILT_IN["msp"](task)
    assert round(step_flops(literal(model), task, 32) / 1e9) == 369
    assert step_flops(model, task, 32) <= 230e9


@pytest.mark.parametrize("name", [*BUILT_IN, "points"])
def test_the_loss_traces_as_one_graph(name):
    torch.compiler.reset()
    model, frames = tiny(name)
    stepper = Stepper(model, training(precision="bfloat16"))
    traced = torch.compile(stepper.loss, backend="eager", fullgraph=True)
    assert total(traced("loss", frames, frames)) == total(stepper.loss("loss", frames, frames))


@pytest.mark.parametrize("name", [*BUILT_IN, "points"])
def test_a_step_reads_nothing_back_and_keeps_to_its_device(name):
    """Tensors on the meta device have no values, and do not mix with those on the CPU."""
    model, frames = tiny(name)
    model.optimizer = lambda lr: torch.optim.SGD(model.parameters(), lr)  # none is fused on meta
    stepper = Stepper(model.to("meta"), training(clip=1, warmup=0.5))
    for step in (0, 98):
        assert stepper(frames.to("meta"), step)[""].device.type == "meta"


def test_the_solve_does_not_wait_to_check_for_errors():
    model, frames = tiny("msp-order2")
    stepper = Stepper(model, training(clip=1))
    with torch.profiler.profile() as profile:
        stepper(frames, 0)
    called = {event.key for event in profile.key_averages()}
    assert "aten::linalg_solve_ex" in called
    assert "aten::_linalg_check_errors" not in called


@pytest.mark.slow
def test_bfloat16_still_learns():
    frames = as_floats(seqsym.dataset("mnist-spin", source="sample").batch(range(4)).frames)
    model = BUILT_IN["msp"](seqsym.Task(32, 3, 2, 1), network="small", m=32)
    stepper = Stepper(model, training(precision="bfloat16", clip=100))
    kinds = []
    model.decoder.register_forward_hook(lambda _module, _input, output: kinds.append(output.dtype))
    losses = [stepper(frames, step)[""] for step in range(60)]
    assert set(kinds) == {torch.bfloat16}
    assert losses[-1] < 0.3 * losses[0]


def test_only_a_bfloat16_convs_backward_keeps_to_one_thread(monkeypatch):
    events = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", events.append)
    layers = MixedPrecision(torch.nn.Conv2d(1, 1, 1), torch.nn.Linear(2, 2))
    layers[1].bias.register_hook(lambda _: events.append("linear"))
    for use_bfloat16, expected in ((False, ["linear"]), (True, ["linear", 1, 4])):
        events.clear()
        layers.use_bfloat16 = use_bfloat16
        layers(torch.ones(1, 1, 2, 2)).sum().backward()
        assert events == expected


def test_a_resumed_optimiser_keeps_the_channels_last_layout(tmp_path):
    model, frames = tiny("msp")
    stepper = Stepper(model.to(memory_format=torch.channels_last), training())
    stepper(frames, 0)
    save_checkpoint(tmp_path, stepper, Progress())
    resumed = Stepper(tiny("msp")[0].to(memory_format=torch.channels_last), training())
    load_checkpoint(tmp_path, resumed)
    for one in (stepper, resumed):
        one(frames, 1)
    torch.testing.assert_close(resumed.model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_if_compiling_fails_training_goes_on_eagerly(cli, monkeypatch):
    def broken(*_):
        raise RuntimeError("no C++ compiler\nand a long story")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    command = f"bench --method msp --steps 3 {TINY_RUN}"
    notices = cli(command, "--set compile=true --set deterministic=true").stderr
    assert notices.count("goes on eagerly. RuntimeError: no C++ compiler\n") == 1
    assert not torch.are_deterministic_algorithms_enabled()
    cli(command, "--out eager")
    failed, eager = (read_json(only_run(out) / "result.json") for out in ("runs", "eager"))
    assert failed["weights_sha256"] == eager["weights_sha256"]
    assert failed["compiled"] is False
    assert failed["settings"]["deterministic"]


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "torch.set_float32_matmul_precision('medium')",
        "torch.set_float32_matmul_precision('high'); matmul.fp32_precision = 'ieee'",
        "matmul.allow_tf32 = True",
        "matmul.fp32_precision = 'tf32'",
    ],
)
def test_a_users_own_precision_is_overruled_and_put_back(setting):
    def readings():
        found = []
        for read in (torch.get_float32_matmul_precision, lambda: matmul.allow_tf32):
            try:
                found.append(read())
            except RuntimeError:  # the user has mixed torch's two ways
                found.append(None)
        return [*found, matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision]

    matmul = torch.backends.cuda.matmul
    with tf32(False):
        exec(setting)
        before = readings()
        with tf32(True):
            assert readings()[:3] == ["high", True, "tf32"]
            with tf32(False):
                assert readings() == ["highest", False, "ieee", "ieee"]
                assert not torch.backends.cudnn.allow_tf32
        assert readings() == before


def test_only_code_that_says_so_itself_gets_cuda_graphs():
    class Sub(BUILT_IN["msp"]):
        pass

    class Net(SmallNetwork):
        pass

    task = seqsym.Task(8, 1, 2, 1)
    models = BUILT_IN["msp"](task, "small"), Sub(task, "small"), BUILT_IN["msp"](task, Net)
    assert list(map(is_gpu_ready, models)) == [True, False, False]
    assert is_gpu_ready(gpu_ready(Sub)(task, gpu_ready(Net)))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, ZeroDivisionError])
def test_a_fault_in_a_compiled_step_is_not_blamed_on_the_compiler(capsys, monkeypatch, error):
    def loss(_frames):
        raise error

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    model, frames = tiny("msp")
    model.loss = loss
    with pytest.raises(error):
        Stepper(model, training(compile=True))(frames, 0)
    assert "Compiling" not in capsys.readouterr().err


def test_our_muon_takes_the_steps_of_torchs_and_leaves_the_rest_to_adam():
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((32, 16, 2, 2), (48, 20), (3, 40))]
    theirs = [torch.nn.Parameter(parameter.detach().flatten(1).clone()) for parameter in ours]
    before = [parameter.detach().clone() for parameter in theirs]
    optimizers = [
        Muon(ours, 0.1, lr=0.01),
        torch.optim.Muon(theirs[:2], 0.01, 0.1, 0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[2:], 0.01),
    ]
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, start in zip(ours, theirs, before, strict=True):
        assert (mine.flatten(1) - other).norm() < 0.03 * (other - start).norm()


@pytest.mark.parametrize("rows", [0, 4, 5, 99])
def test_muon_orthogonalises_each_group_of_rows_as_if_it_stood_alone(rows):
    matrices = [torch.randn(shape) for shape in ((12, 30), (30, 12), (8, 30), (12, 12))]
    for matrix, found in zip(matrices, orthogonalised(matrices, rows), strict=True):
        wide, found = (matrix.T, found.T) if len(matrix) > matrix.shape[1] else (matrix, found)
        apart = [newton_schulz(group[None])[0] for group in wide.split(rows or len(wide))]
        torch.testing.assert_close(found, torch.cat(apart), rtol=0, atol=1e-4)


@pytest.mark.parametrize("rank", [0, 1, 4, 32])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e4])
def test_the_gram_form_of_muon_is_accurate_for_gradients_of_any_rank_and_size(rank, scale):
    stack = scale * torch.randn(3, 32, rank) @ torch.randn(3, rank, 256)
    exact = newton_schulz(stack.double()).float()
    torch.testing.assert_close(newton_schulz_by_gram(stack), exact, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("message", "blames_the_graph"),
    [("CUDA error: operation not permitted when stream is capturing", True), ("index 9", False)],
)
def test_only_a_failed_capture_is_blamed_on_the_graph(monkeypatch, message, blames_the_graph):
    def loss(_frames):
        raise IndexError(message)

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    model, frames = tiny("msp")
    model.loss = loss
    stepper = Stepper(model, training(compile=True))
    stepper.graphs = True
    with pytest.raises(seqsym.SeqsymError if blames_the_graph else IndexError, match=message):
        stepper(frames, 0)


def test_compiling_turns_the_mix_order_reduction_off():
    stepper = Stepper(tiny("msp")[0], training(compile=True))
    assert stepper.compiled.get_compiler_config()["triton.mix_order_reduction"] is False


def test_rendering_ahead_keeps_the_order_and_is_one_item_ahead():
    begun = []
    made = ahead(lambda item: begun.append(item) or -item, range(5))
    assert next(made) == 0
    wait_until(lambda: begun == [0, 1], seconds=10)
    assert list(made) == [-1, -2, -3, -4]
