"""Turns a run of the authors' code into one of ours. Each family knows the authors' name for it."""

import math
import re
from pathlib import Path
from typing import Literal

import torch
import yaml
from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from seqsym.baselines.method import Task
from seqsym.baselines.presets import Training, load_preset
from seqsym.baselines.registry import find_method
from seqsym.bench.checkpoint import save_weights
from seqsym.bench.config import Config, DataConfig
from seqsym.errors import SeqsymError, unknown
from seqsym.files import exclusive
from seqsym.generators.catalog import FAMILIES, load_recipe
from seqsym.generators.recipe import Recipe
from seqsym.scores.model import seeded
from seqsym.settings import MAX_TOML_BYTES, Settings, Values, validate
from seqsym.sources.local import load_tensors

METHODS = {
    "SeqAELSTSQ": "msp",
    "SeqAEMultiLSTSQ": "msp-blocks",
    "SeqAEHOLSTSQ": "msp-order2",
    "SeqAENeuralM": "neural-m",
    "SeqAENeuralTransition": "neural-transition",
    "CPC": "cpc",
    "ResNetwProjHead": "simclr",
}
OPTIONS = {
    "dim_a": "a",
    "dim_m": "m",
    "K": "groups",
    "temp": "temperature",
    "dim_mlp": "hidden",
    "dim_head": "projection",
}


class _ModelArguments(Settings):
    """These are all the arguments that we can reproduce. Any other would make another model."""

    dim_a: PositiveInt | None = None
    dim_m: PositiveInt | None = None
    K: PositiveInt | None = None
    temp: PositiveFloat | None = None
    dim_mlp: PositiveInt | None = None
    dim_head: PositiveInt | None = None
    k: PositiveFloat = 1
    n_blocks: PositiveInt = 3
    ch_x: PositiveInt | None = None  # This and the next are read off the weights.
    bottom_width: PositiveInt | None = None
    T_cond: PositiveInt | None = None
    predictive: bool = True
    n_order: Literal[2] = 2
    kernel_size: Literal[3] = 3
    normalize: Literal[True] = True
    loss_type: Literal["cossim"] = "cossim"
    alignment: Literal[False] = False
    change_of_basis: Literal[False] = False
    global_average_pooling: Literal[False] = False
    discretized: Literal[False] = False


class _DataArguments(BaseModel, extra="allow"):
    T: PositiveInt = 3


class _LoopArguments(BaseModel):
    reconst_iter: NonNegativeInt = 0
    temp: PositiveFloat | None = None
    loss_type: Literal["cossim"] = "cossim"


class _Model(BaseModel):
    name: str
    args: Values = {}


class _Data(BaseModel):
    name: str
    args: _DataArguments = _DataArguments()


class _Loop(BaseModel):
    args: _LoopArguments = _LoopArguments()


class _Theirs(BaseModel):
    model: _Model
    train_data: _Data
    training_loop: _Loop = _Loop()
    T_cond: PositiveInt = 2
    batchsize: PositiveInt = 32
    lr: PositiveFloat = 3e-4
    seed: NonNegativeInt = 1


def import_run(logdir: Path, out: Path, changes: Values | None = None) -> Config:
    """Write config.json and the weights. `changes` alter the recipe that will score the run."""
    theirs = _read_config(logdir / "config.yml")
    if theirs.model.name not in METHODS:
        raise unknown("model.name in config.yml:", theirs.model.name, METHODS)
    arguments = validate(_ModelArguments, theirs.model.args, f"model.args of {logdir}/config.yml")
    name, length, context = METHODS[theirs.model.name], theirs.train_data.args.T, theirs.T_cond
    if "T_cond" not in theirs.model_fields_set:
        context = arguments.T_cond or context
    if arguments.T_cond not in (None, context):
        raise SeqsymError(
            f"In {logdir}/config.yml, T_cond is {context}, and {arguments.T_cond} among "
            "model.args. Make them equal."
        )
    if not arguments.predictive:
        if name != "msp":
            raise SeqsymError(
                f"`predictive: false` can be imported for SeqAELSTSQ, not for {name}."
            )
        name, context = "msp-rec", length - 1
    step, tensors = _read_snapshot(logdir)

    method = find_method(name)
    given = arguments.model_dump(exclude_none=True)
    given |= theirs.training_loop.args.model_dump(include={"temp"}, exclude_none=True)
    options = {ours: given[key] for key, ours in OPTIONS.items() if key in given}
    preset = load_preset(method, "paper").training
    training = Training(
        steps=max(1, step),
        batch_size=theirs.batchsize,
        lr=theirs.lr,
        schedule="drop",
        warmup=min(1, theirs.training_loop.args.reconst_iter / max(1, step)),
        select=preset.get("select", "equivariance_error"),
    )
    recipe = _recipe(theirs.train_data, context, changes or {})
    config = Config(
        dataset=recipe.name,
        method=name,
        tier="paper",
        seed=theirs.seed,
        origin="imported",
        data=DataConfig(recipe=recipe.model_dump(mode="json", by_alias=True), sources={}),
        task=_task(tensors, arguments, recipe),
        options=method.resolve(
            {k: v for k, v in options.items() if k in method.options.model_fields}
        ),
        training=training,
        method_version=method.version,
    )
    with seeded(0):
        model = method.build(config.task, config.options)
    _fill(model, {_our_name(key, name): tensor for key, tensor in tensors.items()}, logdir)

    if out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise SeqsymError(f"{out} is not an empty folder. Choose another --out.")
    with exclusive(out):
        save_weights(model, out)
        config.write(out)
    return config


def _read_config(path: Path) -> _Theirs:
    if not path.is_file():
        raise SeqsymError(f"There is no {path}. Give the log folder of one of the authors' runs.")
    if path.stat().st_size > MAX_TOML_BYTES:
        raise SeqsymError(f"{path} is over 1 MiB, which is too large for a config.")
    try:
        return validate(_Theirs, yaml.safe_load(path.read_bytes()), path)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise SeqsymError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None


def _read_snapshot(logdir: Path) -> tuple[int, dict[str, Tensor]]:
    matches = (re.fullmatch(r"snapshot_model_iter_(\d+)", path.name) for path in logdir.iterdir())
    snapshots = {int(match[1]): logdir / match[0] for match in matches if match}
    if not snapshots:
        raise SeqsymError(f"There is no snapshot_model_iter_N in {logdir}.")
    step, path = max(snapshots.items())
    tensors = load_tensors(path)
    if not (isinstance(tensors, dict) and all(map(torch.is_tensor, tensors.values()))):
        raise SeqsymError(f"{path} is damaged, or holds more than tensors, so it is not loaded.")
    return step, tensors


def _recipe(data: _Data, context: int, changes: Values) -> Recipe:
    given = data.args
    known = (f.recipe.from_authors(data.name, given.model_dump()) for f in FAMILIES.values())
    if not (found := next(filter(None, known), None)):
        raise SeqsymError(f"Unknown train_data.name in config.yml: '{data.name}'.")
    name, values = found[0], found[1] | {"context": context, "predicted": given.T - context}
    for split, length in load_recipe(name).lengths:
        values[f"lengths.{split}"] = max(length, given.T)
    return load_recipe(name, values | changes)


def _task(tensors: dict[str, Tensor], arguments: _ModelArguments, recipe: Recipe) -> Task:
    first, head = tensors.get("enc.phi.0.weight"), tensors.get("enc.linear.weight")
    head = tensors.get("projhead.0.weight", head)
    if first is None or head is None or (first.ndim, head.ndim) != (4, 2):
        raise SeqsymError("The snapshot has no encoder of the authors' form.")
    blocks = arguments.n_blocks
    if len(first) != int(32 * arguments.k) or head.shape[1] >> blocks < len(first):
        raise SeqsymError("The snapshot's encoder does not have the config's k and n_blocks.")
    size = math.isqrt(head.shape[1] // (len(first) << blocks)) << blocks
    return Task(size, first.shape[1], recipe.context, recipe.predicted, arguments.k, blocks)


def _our_name(key: str, method: str) -> str:
    for pattern, replacement in (
        (r"^enc\.phi\.", "convs." if method == "simclr" else "encoder.features."),
        (r"^enc\.linear\.", "encoder.head."),
        (r"^M_net\.phi\.", "reader.features."),
        (r"^M_net\.linear\.", "reader.head."),
        (r"^projhead\.", "head."),
        (r"^dec\.linear\.", "decoder.0."),
        (r"^dec\.net\.(\d+)", lambda match: f"decoder.{int(match[1]) + 2}"),
        (r"^ar\.4\.", "ar.3."),
        (r"^ar\.7\.", "ar.5."),
        (r"^ar\.", "sequence_net.layers."),
        (r"\.parametrizations\.weight\.original$", ".weight"),
        (r"\.c([12])\.", r".conv\1."),
        (r"\.b([12])\.", r".norm\1."),
        (r"\.c_sc\.", ".shortcut."),
        (r"\.pe\.emb$", ".position"),
    ):
        key = re.sub(pattern, replacement, str(key))
    return key


def _fill(model: nn.Module, tensors: dict[str, Tensor], logdir: Path) -> None:
    # Their 1×1 convs along m are our linear layers.
    tensors = {k: v.squeeze(-1) if k.startswith("sequence_net") else v for k, v in tensors.items()}
    wanted = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    found = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    for key in {**wanted, **found}:
        if wanted.get(key) != found.get(key):
            raise SeqsymError(
                f"The snapshot in {logdir} does not fit its config.yml: {key} should be "
                f"{wanted.get(key, 'absent')}, and is {found.get(key, 'absent')}."
            )
    model.load_state_dict(tensors)
