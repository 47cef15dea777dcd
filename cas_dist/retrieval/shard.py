"""Exact FAISS search over one run of an index's rows, and the merging of such searches."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_dist.retrieval.encoder import Vectors
from cas_dist.retrieval.index import Index


class Hits(NamedTuple):
    similarities: NDArray[np.float32]  # [queries, k], best first
    rows: NDArray[np.int64]  # [queries, k], in the whole index


class Shard:
    def __init__(self, folder: Path, number: int, shards: int) -> None:
        import faiss

        vectors = Index(folder).vectors
        self._first, end = (len(vectors) * n // shards for n in (number, number + 1))
        self._faiss = faiss.IndexFlatIP(vectors.shape[1])
        self._faiss.add(vectors[self._first : end])

    def search(self, queries: Vectors, k: int) -> Hits:
        similarities, rows = self._faiss.search(queries, k)
        # FAISS pads with row −1, which the offset would turn into a real passage.
        found = min(k, self._faiss.ntotal)
        return Hits(similarities[:, :found], rows[:, :found] + self._first)


def merge_hits(parts: Sequence[Hits], k: int) -> Hits:
    similarities = np.concatenate([part.similarities for part in parts], axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    best = np.lexsort((rows, -similarities))[:, :k]
    return Hits(np.take_along_axis(similarities, best, 1), np.take_along_axis(rows, best, 1))
