"""Turns what was stored in format 1 into format 2, as it is read. No other code knows of format 1.

The releases at commits 12e417c, 32935fa and 00dfc20 wrote format 1, each with more keys than the
one before. Every table here describes those releases, so none of them changes with today's code.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from seqsym.code_hash import files_imported
from seqsym.files import content_key, json_hash

Values = dict[str, Any]
Kind = Literal["config", "result", "entry", "verified"]

TRAINING = {"optimizer": "adam", "weight_decay": 0.0, "ema": 0.0, "muon_rows": 0, "accumulate": 1}
PRIORS = {"centring": False, "background": False, "mask_cue": "error", "mean_level": 0.0}
PRIORS |= {"frame_fold": 1, "decoder_width": 0}
"""Format 1 left out these settings while they had these values."""

RELEASED_CODE = {
    None,  # 12e417c did not hash its own code.
    # 32935fa
    "78ac7a2c3166a689aa582d02a45ca4dcc194aa4d96a3fdd6ec2c92cd87c96450",  # the msp methods
    "b7c4b705ee8dce293f5f59a7c04d9ed49d53d60a783987b64a06af74b15b7960",  # the neural methods
    "5fa862d894ae201ec9e003324f531853b96511c3a542a86883632849ede7cf29",  # simclr and cpc
    "f715862bdf9dc0a60507408e30f5d25c72abeee8ee182b671a5433cc103f6e29",  # nft
    "a86b1821ced27052ea63ac307fb6da36e87a2392626992723940bd58656ef80c",  # isometry
    "ea867f321847bc80d7ae266cabb7acd67cd6957cd74bf700a4288e2f8dc26eb2",  # Autoencoder
    "1c010c1126e35093c03c42887ea3b80d5838bdbe5f1253a7b9af51cb137854c3",  # Predictor
    # 00dfc20
    "7d7d7d1cf0dd21a77b7583d4b36857ba8baae102f4d96d832a7ae39ecd047d08",  # the msp methods
    "7164c1a8db7eaabde8757bb59d24b3fae5ffb53b4127bcf050973e5855e54715",  # the neural methods
    "46c8d1714f1d508f0fb8a89b5669a6d7f8643aeb38cf23f4c89061bb6847b738",  # simclr and cpc
    "e6661703ee4d6495979b6b1105e760a90aa92183885644f6d8fcc8d9ccb41034",  # the nft methods
    "238d819a96af52bdf9337d0b4a7f418c5723c484816e5cc6bf75ff05aed16d7c",  # isometry
    "687b283a0c9fc44ba86a351e635844c94b603788534f890f97a76a3a6938b90a",  # lie-m
    "9db55e9d80cecceb16d8d2a3bce26e701434d56143154ae848397d9b485603a2",  # registration
    "1d672b7b5759367e3ac09e468820ac176f92eaaff8297263117568895d9f4d37",  # Autoencoder
    "7a679ed529688b4450dd60d68347ecd38898768a33a3f30d2329f81adbc0ab7a",  # Predictor
}
"""Format 1 always hashed the built-in code. Any hash but these is of an edited checkout."""

RUN_DEFAULTS: Values = {"format_version": 1, "status": "finished", "origin": "bench", "dev": False}
RUN_DEFAULTS |= {"declares": [], "changes": {}, "skipped": {}, "own_scores": {}, "maps": {}}
"""The key of a verified mark was a hash of its run without these, and without optional nulls."""


def migrated(kind: Kind, values: Values, path: Path) -> Values:
    """Return the values of a format 1 record at `path`, as format 2 has them."""
    convert = {"config": _config, "result": _result, "entry": _entry, "verified": _verified}[kind]
    return convert(values, path) | {"format_version": 2}


def _config(config: Values, _path: Path) -> Values:
    options = config["options"]
    codes = {role: _listed(config[role]) for role in ("code", "network") if config.get(role)}
    return config | {
        **_provenance(config),
        **codes,
        "training": TRAINING | config["training"],
        # A subclass need not take every prior. Those that it does take are off by default.
        "options": options if config.get("code") else _priors(options) | options,
    }


def _provenance(record: Values) -> Values:
    """Every built-in method had version 1, and a run that names no preset had its tier's."""
    found, code = {}, record.get("built_in_sha256")
    if record.get("origin", "bench") == "bench":
        found["preset"] = record.get("preset") or {"quick": "small"}.get(record["tier"], "paper")
    return found | {
        "method_version": 1,
        "built_in_sha256": None if code in RELEASED_CODE else code,
    }


def _priors(options: Values) -> Values:
    """Return the priors of a built-in method, which for SimCLR and CPC are just `centring`."""
    if "network" not in options:
        return {}
    return {"centring": False} if "temperature" in options else PRIORS


def _listed(code: Values) -> Values:
    """List the files of a hash from 12e417c, which were as a rule the named one and its imports."""
    where, _, name = (code["reference"] or "").rpartition(":")
    if code.get("files") or not (main := Path(where)).is_absolute():
        return code
    files = {key: str(path) for key, path in files_imported(main, [main.parent]).items()}
    return code | {"names": [name], "files": files}


def _result(result: Values, path: Path) -> Values:
    settings, run = result["settings"], path.parent.parent.parent
    has_our_code = result.get("built_in_sha256") or not result.get("source_sha256")
    added = (TRAINING if "steps" in settings else {}) | (_priors(settings) if has_our_code else {})
    result = result | _provenance(result) | _sources(result) | _redefined(result)
    if path.parent.parent.name == "other-data" and not result.get("trained_on"):
        result["trained_on"] = _data_of(run)
    return result | {"format_version": 2, "settings": added | settings}


def _data_of(run: Path) -> str:
    """Return a hash of the data that a run was trained on."""
    if (result := run / "result.json").exists():
        return json.loads(result.read_bytes())["data"]["identity"]
    return json_hash(str(run.resolve()))


def _sources(result: Values) -> Values:
    """Find the sources that alone keep a run from being standard. Only its reasons told that."""
    data, reasons = result["data"], result["reasons"]
    names = [source["name"] for source in data["sources"].values() if not source["published"]]
    found: Values = {}
    if (result["dataset"], result["tier"], data["standard"]) == ("3dshapes", "quick", True):
        # The quick tier's source of 3dshapes was the published file, and is now the sample.
        names, reasons = ["3dshapes"], ["3dshapes is not the embedded sample of pictures", *reasons]
        found = {"standard": False, "reasons": reasons, "data": data | {"standard": False}}
    are_all = sorted(why.partition(" ")[0] for why in reasons) == sorted(names)
    return found | {"other_sources": names if are_all else []}


def _redefined(result: Values) -> Values:
    """Set apart the scores whose definition has been corrected.

    On clips, the unrelated control could take a stranger that moves alike. Retrieval was measured
    in the features of a method that rolls out no frames. The transition probe with no `definition`
    read the features in the place of a transition that is no matrix.
    """
    metrics = {split: dict(scores) for split, scores in result["metrics"].items()}
    test = metrics.get("test", {})
    may_have_a_transition = (
        {"equivariance_error", "retrieval"} & test.keys()
        or result.get("source_sha256")
        or result.get("origin") == "external"
    )
    outdated = []
    if "equivariance_error" not in test:
        outdated += [("test", name) for name in ("retrieval", "retrieval_chance") if name in test]
    if "clips" in result["data"]["sources"]:
        outdated += [(s, "unrelated_error") for s in metrics if "unrelated_error" in metrics[s]]
    for split in ("probe-test", "val"):
        probe = metrics.get(split, {}).get("transition_probe")
        if probe and "definition" not in probe:
            if may_have_a_transition and "orthogonality" not in test:
                outdated.append((split, "transition_probe"))
            else:
                metrics[split]["transition_probe"] = probe | {"definition": 2}
    superseded: Values = {}
    for split, name in outdated:
        superseded.setdefault(split, {})[name] = metrics[split].pop(name)
    return {"metrics": metrics, "superseded": superseded}


def _entry(entry: Values, path: Path) -> Values:
    return entry | {"runs": [_submitted(run, path) for run in entry["runs"]], "keeps_name": True}


def _submitted(run: Values, path: Path) -> Values:
    new = _result(run, path)
    if run["standard"] and not new["standard"]:
        new["near_copy"] = "The frames are the published file's, and not the sample's."
    return new


def _verified(marks: Values, path: Path) -> Values:
    """Give each mark the key that its run has in format 2."""
    entry, keys = path.parent.parent / "results" / path.name, {}
    for run in json.loads(entry.read_bytes())["runs"] if entry.exists() else ():
        if run["format_version"] == 1:
            hashed = {k: v for k, v in run.items() if v != RUN_DEFAULTS.get(k) or k == "commit"}
            keys[json_hash(hashed)] = content_key(_submitted(run, entry))
    return marks | {"runs": {keys.get(key, key): mark for key, mark in marks["runs"].items()}}


def checkpoint_in(folder: Path) -> Values | None:
    """Read the folder's checkpoint of format 1, if it has one. A damaged one raises ValueError.

    It is a safetensors file, whose header outlines the state in JSON and names its tensors.
    """
    import torch
    from safetensors import SafetensorError, safe_open

    if not (path := folder / "checkpoint.safetensors").exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            names, header = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(error) from None
    if "outline" not in header or not header.keys() <= {"format_version", "outline", "sha256"}:
        raise ValueError("its header is altered")
    digest = hashlib.sha256(header["outline"].encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    if header.get("sha256") not in (None, digest.hexdigest()):
        raise ValueError("it does not have the hash that it records")

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(filled, value))
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return tensors[value["tensor"]]
        return {key: filled(item) for key, item in value["dict"]}

    outline = json.loads(header["outline"])
    state, progress = filled(outline["state"]), outline["progress"]
    average = {f"module.{n}": tensor for n, tensor in enumerate(state.get("average", ()))}
    random = {"torch": state["random"], "cuda": state["cuda_random"]}
    return {
        "progress": progress,
        "model": state["model"],
        "parts": {
            "optimizer": {
                "state": state["optimizer"],
                "param_groups": state.get("param_groups", ()),
            },
            **(
                {"average": average | {"n_averaged": torch.tensor(progress["step"])}}
                if average
                else {}
            ),
        },
        "random": random | {name: state.get(f"{name}_random") for name in ("numpy", "python")},
    }
