"""An index folder: a manifest, the passages as Arrow, and their vectors as raw float32 rows."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.retrieval.encoder import Vectors
from cas_dist.retrieval.passages import Passages
from cas_dist.storage import read_record

DEFAULT_ENCODER = "intfloat/e5-small-v2"
MANIFEST, PASSAGES, VECTORS = "manifest.json", "passages.arrow", "vectors.f32"


@dataclass(frozen=True)
class Manifest:
    corpus: str  # a hash of its files
    encoder: str
    query_prefix: str
    passage_prefix: str
    passages: int
    dimension: int
    agreement: float = 1.0  # between the first vector and the encoder's; lower in an import

    @property
    def fingerprint(self) -> str:
        return fingerprint({k: value for k, value in asdict(self).items() if k != "agreement"})


class Index:
    """Read access. Text and vectors stay on disk until they are asked for."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(f"index={folder} is not an index; build it with `cas index`")
        self.folder, self.manifest = folder, read_record(folder / MANIFEST, Manifest)
        shape = (self.manifest.passages, self.manifest.dimension)
        try:
            self.passages = Passages(folder / PASSAGES)
        except pa.ArrowInvalid as error:
            raise InputError(f"index={folder}: {PASSAGES} is damaged") from error
        stored = (len(self.passages), (folder / VECTORS).stat().st_size)
        if stored != (shape[0], 4 * shape[0] * shape[1]):
            raise InputError(f"index={folder}: its passages or vectors do not match its manifest")
        self.vectors: Vectors = np.memmap(folder / VECTORS, np.float32, "r", shape=shape)

    def shard_rows(self, number: int, shards: int) -> slice:
        return slice(*(len(self.passages) * n // shards for n in (number, number + 1)))
