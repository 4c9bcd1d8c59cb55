"""Checking a folder against its manifest, and the manifest against the published fingerprints."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqsym.console import progress
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in, published_fingerprint
from seqsym.generators.fingerprint import Fingerprint
from seqsym.generators.recipe import split_named
from seqsym.shards.job import Job
from seqsym.shards.manifest import Manifest
from seqsym.shards.read import StoredSplit
from seqsym.shards.tars import damage, read_digests


class Finding(NamedTuple):
    ok: bool
    text: str


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that is finished."""
    if (folder / Job.FILE).exists():
        raise SeqsymError(f"{folder} is unfinished. Run the same `seqsym generate` command again.")
    return Manifest.read(folder)


def verify(folder: Path) -> Iterator[Finding]:
    manifest = read_manifest(folder)
    for name in manifest.unlisted(folder):
        yield Finding(False, f"{name} is not in the manifest; move it away")
    for name, written in manifest.splits.items():
        problems = _problems(StoredSplit(folder, manifest, name))
        yield from (Finding(False, problem) for problem in problems)
        if not problems:
            ok, verdict = _against_published(manifest, name)
            yield Finding(ok, f"{name}: {written.count:,} sequences match the manifest; {verdict}")


def _problems(stored: StoredSplit) -> list[str]:
    name, written = stored.split.name, stored.written
    problems, fingerprint = [], Fingerprint()
    shape = (stored.length, *stored.frame_shape)
    with progress(name, len(written.shards)) as bar:
        for number, shard in enumerate(written.shards):
            if problem := damage(stored.folder, shard):
                problems.append(problem)
            else:
                path, indices = stored.folder / shard.file, stored.indices_in(number)
                fingerprint.add(read_digests(path, name, indices, stored.encoding, shape))
            bar.advance()
    found = (fingerprint.whole, fingerprint.labels)
    if not problems and found != (written.fingerprint, written.labels_fingerprint):
        problems.append(f"{name}: the frames and labels do not have the manifest's fingerprint")
    return problems


def _against_published(manifest: Manifest, name: str) -> Finding:
    recipe, split, written = manifest.parsed_recipe(), split_named(name), manifest.splits[name]
    standard = built_in().get(recipe.name)
    if standard is None or standard.definition() != recipe.definition():
        return Finding(True, "no fingerprint is published for this recipe")
    for what, value, usual in (
        ("seed", manifest.seed, 0),
        ("count", written.count, standard.count(split)),
        ("length", written.length, standard.length(split)),
    ):
        if value != usual:
            return Finding(True, f"a fingerprint is published only for a {what} of {usual:,}")

    sources = list(manifest.sources.values())
    for kind, found, used in (
        ("frames", written.fingerprint, sources),
        ("labels", written.labels_fingerprint, sources[:1]),
    ):
        published = published_fingerprint(recipe.name, kind, used, name)
        if published == found:
            subject = "the fingerprint" if kind == "frames" else "the labels' fingerprint"
            return Finding(True, f"{subject} is the published one")
        if published:
            drifted = [source.name for source in used if not source.published]
            cause = (
                f"{drifted[0]} decoded to other pixels than ours, so a decoder or a package differs"
                if drifted
                else "the sources are right, so the generator or the files were changed"
            )
            return Finding(False, f"the fingerprint is NOT the published one: {cause}")
    return Finding(True, "no fingerprint is published for these sources")
