"""A dataset's shards, written by a cluster."""

from dataclasses import dataclass
from pathlib import Path

from seqsym.bench.config import Paths
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import load_data
from seqsym.generators.data import Locations
from seqsym.launch.slurm import LOGS, Cluster
from seqsym.shards.job import Job, check_free, check_space
from seqsym.shards.manifest import Manifest
from seqsym.shards.parts import Part
from seqsym.shards.verify import read_manifest
from seqsym.shards.write import write_dataset
from seqsym.sources.download import without_downloads


@dataclass(frozen=True)
class _Share:
    """What a compute node does. It is sent the sources' paths, and not their content."""

    job: Job
    paths: Paths
    folder: Path
    workers: int | None
    part: Part

    def __call__(self) -> None:
        with without_downloads():
            locations = Locations(self.paths.source, self.paths.backgrounds)
            data = load_data(self.job.parsed_recipe(), locations)
            if (data.sources, data.renderer()) != (self.job.sources, self.job.renderer):
                raise SeqsymError("This node has other sources or another renderer than the first.")
            write_dataset(data, self.job, self.folder, self.workers, self.part)


def write_on(
    cluster: Cluster,
    jobs: int,
    locations: Locations,
    job: Job,
    folder: Path,
    workers: int | None = None,
) -> Manifest:
    """Send the shards out as at most `jobs` parts, and wait for the manifest."""
    check_free(folder, job)
    check_space(folder, job, job.pieces())
    count, paths = min(jobs, len(job.pieces())), Paths.of(locations, None)
    parts = [Part(number, count) for number in range(1, count + 1)]
    shares = [_Share(job, paths, folder.resolve(), workers, part) for part in parts]
    endings = zip(parts, cluster.run(shares, folder.absolute().parent / LOGS), strict=True)
    if failures := [f"Part {part}: {why}" for part, why in endings if why]:
        heading = "Not every part succeeded. The same command again writes only what is missing."
        raise SeqsymError("\n".join([heading, *failures]))
    return read_manifest(folder)
