"""FAISS factory indexes, made from an index's vectors and kept inside its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from filelock import FileLock

from cas_dist.config import RetrievalConfig
from cas_dist.display import byte_size, stage
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.retrieval.encoder import Encoder
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.shard import Hits, Shard, faiss_file, merge_hits, set_search_parameters
from cas_dist.storage import read_record, staged, write_record

TRAINING_ROWS = 1_000_000
ROWS_PER_ADD = 65_536
RECALL_QUERIES, QUERY_WORDS = 500, 10


@dataclass(frozen=True)
class Recall:
    factory: str
    search_parameters: str
    k: int
    queries: int
    recall: float  # the share of exact search's best k that it finds


def measured_recall(index: Index, config: RetrievalConfig) -> Recall:
    """Builds the shards and measures them, unless that has been done."""
    folder = faiss_file(index, 0, config).parent
    file = folder / f"recall-{fingerprint(config.search_parameters, config.pool_size)}.json"
    if not file.exists():
        with _faiss_faults(config), FileLock(index.folder / ".approximate.lock"):
            _build(index, config)
            write_record(file, _measure(index, config))
    return read_record(file, Recall)


def _build(index: Index, config: RetrievalConfig) -> None:
    import faiss

    files = {number: faiss_file(index, number, config) for number in range(config.shards)}
    if not (missing := {number: file for number, file in files.items() if not file.exists()}):
        return
    rows, dimension = index.vectors.shape
    empty = faiss.index_factory(dimension, config.factory, faiss.METRIC_INNER_PRODUCT)
    set_search_parameters(faiss.clone_index(empty), config.search_parameters)
    if not empty.is_trained:
        with stage(f"Training {config.factory}"):
            empty.train(index.vectors[_sample(rows, TRAINING_ROWS)])
    _require_room(empty, index, config)
    with stage(f"Building {config.factory}", len(missing) * rows // config.shards) as advance:
        for number, file in missing.items():
            part = faiss.clone_index(empty)
            vectors = index.vectors[index.shard_rows(number, config.shards)]
            for first in range(0, len(vectors), ROWS_PER_ADD):
                part.add(added := vectors[first : first + ROWS_PER_ADD])
                advance(len(added))
            with staged(file) as scratch:
                faiss.write_index(part, str(scratch))


def _require_room(empty: Any, index: Index, config: RetrievalConfig) -> None:
    """A shard's size, from the growth of a small one."""
    import faiss

    small = faiss.clone_index(empty)
    small.add(index.vectors[:1000])
    base, grown = (len(faiss.serialize_index(each)) for each in (empty, small))
    needed = base + (grown - base) / small.ntotal * len(index.vectors) / config.shards
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"building a shard of {config.factory} needs about {byte_size(needed)} of memory, and "
            f"{byte_size(free)} is free; raise retrieval.shards"
        )


def _measure(index: Index, config: RetrievalConfig) -> Recall:
    """Queries lie further from passages than passages do, so these are encoded as queries."""
    import faiss

    passages = index.passages.at(_sample(len(index.passages), RECALL_QUERIES))
    openings = [" ".join(each.text.split()[:QUERY_WORDS]) for each in passages]
    k = min(config.pool_size, len(index.passages))
    with stage("Measuring recall"):
        queries = Encoder(index.manifest.encoder, "cpu").encode(
            openings, index.manifest.query_prefix
        )
        exact = Hits(*faiss.knn(queries, index.vectors, k, faiss.METRIC_INNER_PRODUCT))
        shards = (Shard(index.folder, n, config, gpu=None) for n in range(config.shards))
        found = merge_hits([shard.search(queries, k) for shard in shards], k)
    shared = [np.isin(best, rows) for best, rows in zip(exact.rows, found.rows, strict=True)]
    return Recall(config.factory, config.search_parameters, k, len(queries), float(np.mean(shared)))


def _sample(rows: int, size: int) -> Any:
    return np.sort(np.random.default_rng(0).choice(rows, min(size, rows), replace=False))


@contextmanager
def _faiss_faults(config: RetrievalConfig) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        settings = f"{config.factory} {config.search_parameters}".strip()
        cause = str(error).rpartition("failed: ")[2].strip()
        raise InputError(f"FAISS refuses retrieval.factory={settings}: {cause}") from error
