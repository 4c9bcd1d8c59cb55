"""What exists only so that the programs and the runs of older releases keep working.

Both earlier releases were numbered 0.1.0. The first is commit 12e417c, and the second is 32935fa.
"""

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType

from seqsym.code_hash import Code, files_imported, hash_of_files

VERSION = "0.1.0"
"""The older releases recorded this version of seqsym in their results."""

LATER_METHODS = {"nft-two-step", "lie-m", "registration"}
"""Version 0.1.0 lacked these built-in methods, so a user's method may have such a name."""

BUILT_IN_HASHES = {
    None,  # The first release did not hash its own code.
    "78ac7a2c3166a689aa582d02a45ca4dcc194aa4d96a3fdd6ec2c92cd87c96450",  # the msp methods
    "b7c4b705ee8dce293f5f59a7c04d9ed49d53d60a783987b64a06af74b15b7960",  # the neural methods
    "5fa862d894ae201ec9e003324f531853b96511c3a542a86883632849ede7cf29",  # simclr and cpc
    "f715862bdf9dc0a60507408e30f5d25c72abeee8ee182b671a5433cc103f6e29",  # nft
    "a86b1821ced27052ea63ac307fb6da36e87a2392626992723940bd58656ef80c",  # isometry
    "ea867f321847bc80d7ae266cabb7acd67cd6957cd74bf700a4288e2f8dc26eb2",  # Autoencoder
    "1c010c1126e35093c03c42887ea3b80d5838bdbe5f1253a7b9af51cb137854c3",  # Predictor
}
"""The hashes of the built-in methods' code in those releases. Given a run's settings, today's code
computes what theirs did, so a run that has one of these hashes may go on."""

PRESETS = {"quick": "small", "paper": "paper"}
"""The first release recorded no preset, since each tier had just this one."""

COMPACT = {
    "muon_rows": 0,
    "mask_cue": "error",
    "mean_level": 0,
    "frame_fold": 1,
    "decoder_width": 0,
}
"""These settings make today's `compact` preset into that of the second release."""

_ALWAYS_PRINTED = {"steps", "batch_size", "lr", "schedule", "beta2", "clip", "warmup", "select"}
_ALWAYS_PRINTED |= {"precision", "deterministic", "compile"}


def is_printed_command(keys: Collection[str]) -> bool:
    """Whether a command that sets these keys is one that an older release printed beside a row.

    Such a command gives every setting that its release had, and so none of the later ones.
    """
    return _ALWAYS_PRINTED.issubset(keys) and COMPACT.keys().isdisjoint(keys)


def keep_importable(package: str, modules: Mapping[str, ModuleType]) -> None:
    """Let programs import these modules from `package`, where the first release had them."""
    sys.modules.update({f"{package}.{name}": module for name, module in modules.items()})


def file_with_hash(code: Code, main: Path) -> Path | None:
    """Find the file that defines a user's class, for a run of the first release.

    That release recorded a hash, but not the files that it covered. They were the class's own file
    and a base class's, each with the files beside it that it imports. The file that the user named,
    `main`, was not among them if it only imports the class. No file is run to find this out.
    """
    symbol, near = (code.reference or "").rpartition(":")[2], _with_neighbours(main)
    roots = [*main.parents[:3], *map(Path, sys.path), *_folders_named_in(main)]
    reached = files_imported(main, [root.resolve() for root in roots if root.is_dir()])
    for key, path in reached.items():
        theirs = _with_neighbours(path, key.count("/"))
        for file, files in ((main, near | theirs), (path, theirs)):
            if hash_of_files([symbol], files) == code.sha256:
                return file
    return None


def _with_neighbours(path: Path, depth: int = 0) -> set[Path]:
    return set(files_imported(path, [path.parents[depth]]).values())


def _folders_named_in(path: Path) -> list[Path]:
    """Guess, from a file's text, which folders it adds to `sys.path`."""
    lines = re.findall(rb"sys\.path.*", path.read_bytes())
    named = re.findall(rb"""["']([^"'\0]{1,250})["']""", b" ".join(lines))
    return [home / os.fsdecode(name) for name in named for home in path.parents[:2]]
