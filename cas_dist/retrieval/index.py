"""An index folder: a manifest, the passages as Arrow, and their vectors as raw float32 rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cas_dist.config import Config, RetrievalConfig
from cas_dist.config.loading import required
from cas_dist.data.readers import read_corpus
from cas_dist.data.records import Passage
from cas_dist.errors import InputError
from cas_dist.hashing import file_fingerprint, fingerprint
from cas_dist.hub import find_model
from cas_dist.retrieval.encoder import Encoder, Vectors
from cas_dist.storage import read_record, require_vacant, staged, write_record

DEFAULT_ENCODER = "intfloat/e5-small-v2"
MANIFEST, PASSAGES, VECTORS = "manifest.json", "passages.arrow", "vectors.f32"
SCHEMA = pa.schema([(name, pa.string()) for name in ("id", "title", "text")])
PASSAGES_PER_BATCH = 1024


@dataclass(frozen=True)
class Manifest:
    corpus: str  # a hash of the corpus file
    encoder: str
    query_prefix: str
    passage_prefix: str
    passages: int
    dimension: int

    @property
    def fingerprint(self) -> str:
        return fingerprint(self)


class Index:
    """Read access. Text and vectors stay on disk until they are asked for."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(f"index={folder} is not an index; build it with `cas index`")
        self.manifest = read_record(folder / MANIFEST, Manifest)
        shape = (self.manifest.passages, self.manifest.dimension)
        self._table = pa.ipc.open_file(pa.memory_map(str(folder / PASSAGES))).read_all()
        stored = (len(self._table), (folder / VECTORS).stat().st_size)
        if stored != (shape[0], 4 * shape[0] * shape[1]):
            raise InputError(f"index={folder}: its passages or vectors do not match its manifest")
        self.vectors: Vectors = np.memmap(folder / VECTORS, np.float32, "r", shape=shape)

    def passages(self, rows: Iterable[int]) -> tuple[Passage, ...]:
        return tuple(Passage(**self._table.slice(row, 1).to_pylist()[0]) for row in rows)

    def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        wanted = pc.is_in(self._table["id"], pa.array(ids, pa.string()))
        return {row["id"]: Passage(**row) for row in self._table.filter(wanted).to_pylist()}


def manifest_of(config: Config) -> Manifest:
    """What a calibration is bound to. Web snippets have an encoder, and no index."""
    if config.tool.name == "web":
        prefixes = config.retrieval.query_prefix, config.retrieval.passage_prefix
        return Manifest("web", config.encoder or DEFAULT_ENCODER, *prefixes, 0, 0)
    return Index(required(config, "index")).manifest


def index_fingerprint(config: Config) -> str | None:
    return manifest_of(config).fingerprint if config.searches else None


def encoder_input(passage: Passage) -> str:
    return f'"{passage.title}"\n{passage.text}' if passage.title else passage.text


def open_index(folder: Path, corpus: str | None, encoder: str | None) -> Index:
    """Open an index, refusing one that was made from another corpus or encoder than those named."""
    index = Index(folder)
    if encoder not in (None, index.manifest.encoder):
        raise InputError(f"index={folder} was built with {index.manifest.encoder}, not {encoder}")
    if corpus is not None and file_fingerprint(Path(corpus)) != index.manifest.corpus:
        raise InputError(f"index={folder} was built from another corpus than {corpus} is now")
    return index


def plan_index(folder: Path, corpus: str | None, encoder: str | None) -> int:
    """Check all that can be checked cheaply, and return how many passages need encoding."""
    if corpus is None or (folder / MANIFEST).exists():
        open_index(folder, corpus, encoder)
        return 0
    require_vacant(folder, "index")
    find_model(encoder or DEFAULT_ENCODER, "encoder")
    return sum(1 for _ in read_corpus(Path(corpus)))


def build_index(
    folder: Path,
    corpus: Path,
    encoder: str | None,
    config: RetrievalConfig,
    advance: Callable[[int], None] = lambda passages: None,
) -> None:
    import torch

    encoder = encoder or DEFAULT_ENCODER
    encode, passages, count = Encoder(encoder), read_corpus(corpus), 0
    with staged(folder) as scratch:
        scratch.mkdir()
        with (
            pa.ipc.new_file(str(scratch / PASSAGES), SCHEMA) as table,
            (scratch / VECTORS).open("wb") as file,
        ):
            while batch := list(islice(passages, PASSAGES_PER_BATCH)):
                vectors = encode([encoder_input(each) for each in batch], config.passage_prefix)
                file.write(vectors.tobytes())
                table.write_table(pa.Table.from_pylist([vars(each) for each in batch], SCHEMA))
                count += len(batch)
                advance(len(batch))
        manifest = Manifest(
            corpus=file_fingerprint(corpus),
            encoder=encoder,
            query_prefix=config.query_prefix,
            passage_prefix=config.passage_prefix,
            passages=count,
            dimension=vectors.shape[1],
        )
        write_record(scratch / MANIFEST, manifest)
    torch.cuda.empty_cache()  # an engine may need this GPU next
