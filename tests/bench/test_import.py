"""Our methods against the authors' code, through the checkpoints that it wrote."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import TINY_SCORING, read_json

import seqsym
from seqsym.baselines.method import frame_error
from seqsym.baselines.registry import BUILT_IN


def close(ours, theirs):
    np.testing.assert_allclose(ours.detach(), theirs, rtol=1e-4, atol=1e-5)


@pytest.fixture
def logdir(shared):
    """A copy of one of their runs, with changes to its config."""

    def copy(name="msp", **changes):
        folder = Path("log")
        shutil.copytree(
            shared(f"reference/checkpoints/{name}"), folder, copy_function=shutil.copyfile
        )
        folder.chmod(0o755)
        config = yaml.safe_load((folder / "config.yml").read_text())
        for path, value in changes.items():
            *tables, key = path.split("__")
            table = config
            for step in tables:
                table = table[step]
            table[key] = value
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        return folder

    return copy


@pytest.mark.parametrize(
    "name", sorted(BUILT_IN.keys() - {"nft", "nft-two-step", "isometry", "latent-action"})
)
def test_each_method_equals_the_authors(cli, shared, name):
    folder = shared(f"reference/checkpoints/{name}")
    cli("import", folder, "--out run")
    expected, theirs = (
        np.load(folder / "expected.npz"),
        yaml.safe_load((folder / "config.yml").read_text()),
    )
    model = seqsym.load("run").double()
    assert type(model) is BUILT_IN[name]
    assert sum(p.numel() for p in model.parameters()) == expected["parameters"]

    frames = torch.from_numpy(expected["frames"]).permute(0, 1, 4, 2, 3).double() / 255
    loss = model.loss(frames[:, :-2])
    loss.backward()
    close(loss, expected["loss"])
    close(torch.cat([p.grad.flatten() for p in model.parameters()]).norm(), expected["grad_norm"])

    if "prediction" in expected:
        model, frames, shown = model.float(), frames.float(), theirs["T_cond"]
        context, truth = frames[:, :shown], frames[:, shown : shown + 2]
        predicted = model.predict(context, steps=2)
        close(predicted.permute(0, 1, 3, 4, 2), expected["prediction"])
    if "transition" in expected:
        np.testing.assert_allclose(
            model.transition(context).detach(), expected["transition"], atol=1e-4
        )
    if "equivariance_error" in expected:
        rolled = model.rollout(context[:, -1], model.transition(context).roll(1, 0), steps=2)
        close(frame_error(predicted, truth), expected["prediction_error"])
        close(frame_error(rolled, truth), expected["equivariance_error"])


def their_tensors(k, blocks, channels, grid, latent):
    """A state dict of another size, laid out from the description of their networks."""
    shapes, widths = {}, [int(32 * k) << level for level in range(blocks + 1)]

    def layer(name, *shape, weight="weight"):
        shapes.update({f"{name}.{weight}": shape, f"{name}.bias": shape[:1]})

    def block(name, inputs, outputs, appended=0):
        standardised = "parametrizations.weight.original"
        layer(f"{name}.c1", outputs, inputs + appended, 3, 3, weight=standardised)
        layer(f"{name}.c2", outputs, outputs, 3, 3, weight=standardised)
        layer(f"{name}.c_sc", outputs, inputs + appended, 1, 1)
        layer(f"{name}.b1", inputs)
        layer(f"{name}.b2", outputs)

    layer("enc.phi.0", widths[0], channels, 3, 3)
    for n in range(blocks):
        block(f"enc.phi.{n + 1}", widths[n], widths[n + 1])
        block(f"dec.net.{n}", widths[-n - 1], widths[-n - 2], 64)
        shapes[f"dec.net.{n}.pe.emb"] = (64, grid << n + 1, grid << n + 1)
    layer(f"enc.phi.{blocks + 1}", widths[-1])
    layer("enc.linear", latent, widths[-1] * grid**2)
    layer("dec.linear", widths[-1], latent)
    layer(f"dec.net.{blocks}", widths[0])
    layer(f"dec.net.{blocks + 2}", channels, widths[0], 3, 3)
    return {name: torch.randn(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("theirs", "ours", "blocks", "channels", "grid"),
    [("SmallNORBDataset", "smallnorb", 4, 1, 6), ("ThreeDimShapesDataset", "3dshapes", 3, 3, 8)],
)
def test_other_sizes_and_the_last_snapshot(cli, theirs, ours, blocks, channels, grid):
    sizes = {"k": 0.25, "n_blocks": blocks, "ch_x": channels, "bottom_width": grid}
    config = {
        "T_cond": 3,
        "model": {"fn": "no.py", "name": "SeqAELSTSQ", "args": {"dim_a": 2, "dim_m": 5, **sizes}},
        "train_data": {"name": theirs, "args": {"T": 4, "root": "/nowhere"}},
    }
    Path("config.yml").write_text(yaml.safe_dump(config))
    tensors = their_tensors(0.25, blocks, channels, grid, 10)
    torch.save(tensors, "snapshot_model_iter_100")
    for other in ("snapshot_model_iter_99", "snapshot_manager_iter_200"):
        Path(other).write_text("not to be read")
    assert f"msp on {ours}, seed 1, at step 100" in cli("import . --out run").stdout
    model, frames = seqsym.load("run"), torch.rand(1, 3, channels, grid << blocks, grid << blocks)
    assert model.predict(frames, steps=3).shape == frames.shape
    assert torch.equal(model.decoder[-2].weight, tensors[f"dec.net.{blocks + 2}.weight"])


def test_their_datasets_become_our_recipes(cli, logdir):
    cli("import", logdir(train_data__args__backgrnd=True), "--out run")
    assert read_json("run/config.json")["dataset"] == "mnist-bg-4"


def test_an_imported_run_is_scored_by_eval(cli, logdir):
    cli("import", logdir("msp-order2", train_data__args__T=10), "--out run", TINY_SCORING)
    assert "`seqsym eval`" in cli.refuses("table run")
    cli("eval run --source sample")
    result = read_json("run/result.json")
    assert (result["origin"], result["dataset"]) == ("imported", "mnist-accel")
    assert "the paper tier takes seeds 1, 2 and 3" in result["reasons"]
    assert not any("recipe" in reason for reason in result["reasons"])
    assert len(result["metrics"]["test"]["equivariance_error"]) == 15


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model__name": "SeqAE"}, "Unknown model.name"),
        ({"model__args__alignment": True}, "'alignment' should be False"),
        ({"model__args__kernel_size": 5}, "'kernel_size' should be 3"),
        ({"model__args__dim_a": 8}, "does not fit its config.yml"),
        ({"model__args__k": 2}, "config's k"),
        ({"train_data__name": "Cars"}, "Unknown train_data.name"),
    ],
)
def test_what_we_cannot_reproduce_is_refused(cli, logdir, changes, cause):
    assert cause in cli.refuses("import", logdir(**changes), "--out run")
    assert not Path("run").exists()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_but_tensors_and_plain_yaml_is_loaded(cli, logdir):
    torch.save({"x": Payload()}, logdir() / "snapshot_model_iter_6")
    assert "more than tensors" in cli.refuses("import log --out run")
    Path("log/config.yml").write_text("model: !!python/object/apply:os.mkdir [ran]")
    assert "not plain YAML" in cli.refuses("import log --out run")
    assert not Path("ran").exists()


def test_a_folder_in_use_is_left_alone(cli, logdir):
    assert "not an empty folder" in cli.refuses("import", logdir(), "--out log")


def test_the_context_length_may_stand_among_the_models_arguments(cli, logdir):
    cli("import", logdir("neural-transition", model__args__T_cond=2), "--out run")
    assert seqsym.load("run").task.context == 2
