"""Making one shard, with a receipt from which the manifest can be put together."""

from pathlib import Path

from seqsym.files import file_hash, write_whole
from seqsym.generators.data import Data
from seqsym.generators.fingerprint import Digest
from seqsym.generators.flaws import Flaw
from seqsym.generators.sequences import Generator
from seqsym.shards.job import WORK, Job, Piece
from seqsym.shards.manifest import Manifest, Shard
from seqsym.shards.tally import Tally
from seqsym.shards.tars import damage, read_digests, write_shard


class Receipt(Shard, ser_json_bytes="hex", val_json_bytes="hex"):
    digests: list[Digest]
    flaws: set[Flaw]

    def shard(self) -> Shard:
        return Shard(file=self.file, count=self.count, sha256=self.sha256)


class Scribe:
    """Does one shard at a time, in this process or in a worker."""

    def __init__(self, data: Data, job: Job, folder: Path, tally: Tally | None = None) -> None:
        self.data, self.job, self.folder, self.tally = data, job, folder, tally or Tally({})
        self.before = Manifest.read(folder) if (folder / Manifest.FILE).exists() else None
        self._listed = {shard.file: shard for shard in self.before.shards()} if self.before else {}
        self._generators: dict[str, Generator] = {}

    def __call__(self, piece: Piece) -> None:
        """See to it that the shard is there, undamaged, with its receipt."""
        if (receipt := self._stored(piece)) and not damage(self.folder, receipt):
            return
        listed = self._listed.get(piece.file)
        intact = listed and not damage(self.folder, listed)
        receipt = self._read(piece, listed) if listed and intact else self._write(piece)
        write_whole(self._path(piece), receipt.model_dump_json())

    def is_in(self, piece: Piece) -> bool:
        """Whether some part or an earlier job has written the shard."""
        known = piece.file in self._listed or self._path(piece).exists()
        return known and (self.folder / piece.file).exists()

    def receipt(self, piece: Piece) -> Receipt:
        while not (receipt := self._stored(piece)):
            self(piece)
        return receipt

    def _path(self, piece: Piece) -> Path:
        return self.folder / WORK / f"{piece.file}.json"

    def _stored(self, piece: Piece) -> Receipt | None:
        try:
            return Receipt.model_validate_json(self._path(piece).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _read(self, piece: Piece, listed: Shard) -> Receipt:
        shape = (self.job.splits[piece.split].length, *self.job.frame_shape)
        path, encoding = self.folder / piece.file, self.job.encoding
        digests = read_digests(path, piece.split, piece.indices, encoding, shape)
        return Receipt(**dict(listed), digests=digests, flaws=set())

    def _write(self, piece: Piece) -> Receipt:
        if piece.split not in self._generators:
            length = self.job.splits[piece.split].length
            self._generators = {piece.split: self.data.split(piece.split, self.job.seed, length)}
        sequences, path = self._generators[piece.split], self.folder / piece.file
        digests = write_shard(path, sequences, piece.indices, self.job.encoding, self.tally)
        return Receipt(
            file=piece.file,
            count=len(digests),
            sha256=file_hash(path),
            digests=digests,
            flaws=sequences.take_flaws(),
        )
