"""This module describes a dataset to people, in its card (README.md) and on the terminal."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from seqsym.files import json_hash
from seqsym.generators.catalog import standard_sources
from seqsym.markup import markdown_text
from seqsym.shards.manifest import Manifest, shard_name

_CARD = """\
---
configs:
- config_name: default
  description: fingerprint {fingerprint}
  data_files:
{data_files}
---

# {name}

{description}

![Some of the sequences, each from left to right](preview.png)

Written by seqsym with seed {seed}; manifest.json has the full recipe. The dataset follows Miyato,
Koyama and Fukumizu, "Unsupervised Learning of Equivariant Structure from Sequences" (NeurIPS 2022).
{warning}
| split | sequences | frames | shards | fingerprint |
|---|---:|---:|---:|---|
{splits}

## Reading it

These are plain WebDataset shards. In a sample, `{encoding}` is {frames},
and `json` has the exact factors that were rendered.

```python
import webdataset

shards = webdataset.WebDataset("{pattern}", shardshuffle=False, empty_check=False)
for frames, labels in shards.decode({decoder}).to_tuple("{encoding}", "json"):
    print(frames.shape, labels["velocity"])
    break
```

`empty_check=False` allows more DataLoader workers than shards. Hugging Face's `load_dataset` takes
this folder too. `seqsym verify` checks the shards against the manifest.

## Sources and credits

{sources}
"""
_SAMPLE = "\n**Made from the embedded sample.** Scores on it are not comparable with the paper's.\n"


def dataset_card(manifest: Manifest) -> str:
    height, width, channels = manifest.frame_shape
    credits = {name: source.credit for name, source in standard_sources().items()}
    as_png = manifest.encoding == "png"
    example = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    last = len(manifest.splits[example].shards) - 1
    return _CARD.format(
        # If it had to guess the splits, Hugging Face would drop `long` and mix `probe-train` into
        # `train`.
        data_files="\n".join(
            f"  - {{split: {name.replace('-', '_')}, path: '{name}-*.tar'}}"
            for name in manifest.splits
        ),
        # Hugging Face's cache tells folders apart only by their names and this header, so the
        # header must change whenever the data does.
        fingerprint=json_hash(
            [manifest.encoding, *(s.fingerprint for s in manifest.splits.values())]
        ),
        name=markdown_text(manifest.dataset),
        description=markdown_text(str(manifest.recipe.get("description", ""))),
        seed=manifest.seed,
        warning=_SAMPLE if manifest.sample else "",
        splits="\n".join(
            f"| {name} | {s.count:,} | {s.length} | {len(s.shards)} | `{s.fingerprint[:16]}` |"
            for name, s in manifest.splits.items()
        ),
        encoding=manifest.encoding,
        frames=f"one strip of {height} × {width} frames, left to right"
        if as_png
        else f"a uint8 array, frames × {height} × {width} × {channels}",
        pattern=f"{example}-{{000000..{last:06d}}}.tar" if last else shard_name(example, 0),
        decoder=('"rgb8"' if channels == 3 else '"l8"') if as_png else "",
        sources="\n".join(
            f"- {role.capitalize()}: {credits.get(source.name, 'The maker’s own files.')} "
            f"Content hash `{source.sha256[:16]}`."
            for role, source in manifest.sources.items()
        )
        or "None: every frame is drawn by a program.",
    )


def summary(folder: Path, manifest: Manifest, splits: Iterable[str]) -> Iterator[str]:
    """Yield a few lines for the terminal, which say what was written."""
    sources = " and ".join(info.name for info in manifest.sources.values())
    yield (
        f"{folder}: {manifest.dataset}, from {sources}"
        if sources
        else f"{folder}: {manifest.dataset}"
    )
    for name in splits:
        split = manifest.splits[name]
        megabytes = sum((folder / shard.file).stat().st_size for shard in split.shards) / 1e6
        yield (
            f"  {name:<11} {split.count:>7,} sequences of {split.length:>2} frames"
            f" {megabytes:>6,.0f} MB in {len(split.shards):>2} shard(s)  {split.fingerprint[:16]}"
        )
    if manifest.flaws:
        replaced = {flaw.model for flaw in manifest.flaws if flaw.replacement}
        lacking = {flaw.model for flaw in manifest.flaws if not flaw.replacement}
        yield (
            f"  {len(replaced):,} broken model(s) replaced, and {len(lacking):,} rendered without "
            f"a texture or MTL file: see `flaws` in {manifest.FILE}"
        )


def parted(card: str) -> tuple[str, str]:
    """Split a card into its YAML header and the rest."""
    header = match[0] if (match := re.match(r"---\n.*?\n---\n", card, re.DOTALL)) else ""
    return header, card[len(header) :]


def is_our_header(header: str) -> bool:
    """Return whether a card's header has only such lines as we write, so that we may replace it."""
    lines = header.splitlines()[1:-1]
    ours = ("configs:", "- config_name: default", "  description: f", "  data_files:", "  - {split")
    return bool(lines) and all(line.startswith(ours) for line in lines)
