"""A part that its owner froze and put in evaluation mode stays as it was given."""

import json
from pathlib import Path

import pytest
import torch
from helpers import only_run, own_method, read_json, tiny_bench
from torch import nn

import seqsym
from seqsym.baselines.method import start_training
from seqsym.files import PRESETS


def test_only_parts_that_are_both_frozen_and_in_evaluation_mode_stay_so():
    def part():
        return nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())

    parts = part().requires_grad_(False).eval(), part().eval(), part().requires_grad_(False)
    start_training(nn.ModuleList(parts))
    modes = [[module.training for module in one.modules()] for one in parts]
    assert modes == [[False] * 3, [True] * 3, [True] * 3]


@pytest.mark.parametrize("head", ["Conv3d(3, 3, 1)", "LazyConv3d(3, 1)"])
def test_training_leaves_a_frozen_batch_norm_as_it_was(cli, head):
    mine = own_method(
        "def start(s): s.norm = torch.nn.BatchNorm3d(3).requires_grad_(False).eval(); "
        f"s.head = torch.nn.{head}",
        "def loss(s, x): return super().loss(s.head(s.norm(x)))",
    )
    cli(tiny_bench(mine), "--dev")
    assert not seqsym.load(only_run()).norm.running_mean.any()


def test_the_example_trains_only_its_head_on_frames_normalised_as_its_model_expects(cli):
    from transformers import Dinov2Config, Dinov2Model

    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 56}
    (backbone := Dinov2Model(Dinov2Config(**size))).save_pretrained("tiny")
    expects = {"image_mean": [0.5, 0.25, 0.0], "image_std": [0.5, 0.5, 0.25]}
    Path("tiny/preprocessor_config.json").write_text(json.dumps(expects))
    example = (PRESETS / "example_frozen.py").read_text(encoding="utf-8")
    Path("net.py").write_text(f"{example}\nclass Tiny(DINOv2):\n    name = 'tiny'\n")
    cli(tiny_bench("neural-m"), "--dev --set network=net.py:Tiny")

    assert read_json(only_run() / "result.json")["declares"] == ["pretraining"]
    frozen, fed = seqsym.load(only_run()).encoder[0], []
    torch.testing.assert_close(frozen.backbone.state_dict(), backbone.state_dict(), rtol=0, atol=0)
    frozen.backbone.register_forward_pre_hook(lambda _, given: fed.extend(given))
    frozen(torch.ones(1, 3, 32, 32))
    expected = torch.tensor([1, 1.5, 4])[:, None, None].expand(1, 3, 56, 56)
    torch.testing.assert_close(fed[0], expected)
