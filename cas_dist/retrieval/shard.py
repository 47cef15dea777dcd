"""FAISS search over one run of an index's rows, and the merging of such searches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import RetrievalConfig
from cas_dist.display import byte_size
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.retrieval.encoder import Vectors
from cas_dist.retrieval.index import Index

GPU_SCRATCH_BYTES = 2**30


class Hits(NamedTuple):
    similarities: NDArray[np.float32]  # [queries, k]; −inf where nothing was found
    rows: NDArray[np.int64]  # [queries, k], in the whole index; −1 there


def faiss_file(index: Index, number: int, config: RetrievalConfig) -> Path:
    """Of a shard that is not exact."""
    key = fingerprint(config.factory, config.shards)
    return index.folder / f"approximate-{key}" / f"shard-{number}.faiss"


def shard_bytes(index: Index, config: RetrievalConfig) -> int:
    """The memory of the largest shard, on its device."""
    if config.is_exact:
        return exact_shard_bytes(index.manifest.passages, index.manifest.dimension, config)
    size = max(faiss_file(index, n, config).stat().st_size for n in range(config.shards))
    return size + GPU_SCRATCH_BYTES * (config.device == "cuda")


def exact_shard_bytes(passages: int, dimension: int, config: RetrievalConfig) -> int:
    values = -(-passages // config.shards) * dimension
    return 2 * values + GPU_SCRATCH_BYTES if config.device == "cuda" else 4 * values


def require_room(size: int, count: int, rooms: Sequence[float]) -> None:
    """For `count` shards, on machines or GPUs that have this much memory free."""
    if sum(room // size for room in rooms) < count:
        raise InputError(
            f"the index needs {count} × {byte_size(size)} of memory, and there is "
            f"{' + '.join(map(byte_size, rooms))}; spread it over more machines or GPUs with "
            "retrieval.shards, or compress it with retrieval.factory"
        )


class Shard:
    """Use it from one thread, since a GPU index crashes under two."""

    def __init__(self, folder: Path, number: int, config: RetrievalConfig, gpu: int | None) -> None:
        import faiss

        index = Index(folder)
        rows = index.shard_rows(number, config.shards)
        self._first, self._vectors, self._exact = rows.start, index.vectors[rows], config.is_exact
        if self._exact:
            self._faiss: Any = faiss.IndexFlatIP(index.manifest.dimension)
        else:
            self._faiss = faiss.read_index(str(faiss_file(index, number, config)))
            set_search_parameters(self._faiss, config.search_parameters)
        if gpu is not None:
            self._faiss = _on_gpu(self._faiss, gpu, shard_bytes(index, config))
        if self._exact:
            self._faiss.add(self._vectors)  # in one call, so that FAISS reserves its memory once

    def search(self, queries: Vectors, k: int) -> Hits:
        similarities, rows = self._faiss.search(queries, k)
        found = rows >= 0  # FAISS pads with −1, which the offset would turn into a real passage
        if not self._exact:  # APS would magnify the error of a compressed similarity
            for number, query in enumerate(queries):
                real = found[number]
                similarities[number, real] = self._vectors[rows[number, real]] @ query
        return Hits(np.where(found, similarities, -np.inf), np.where(found, rows + self._first, -1))


def merge_hits(parts: Sequence[Hits], k: int) -> Hits:
    """The best first."""
    similarities = np.concatenate([part.similarities for part in parts], axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    best = np.lexsort((rows, -similarities))[:, :k]
    return Hits(np.take_along_axis(similarities, best, 1), np.take_along_axis(rows, best, 1))


def set_search_parameters(index: Any, parameters: str) -> None:
    import faiss

    faiss.ParameterSpace().set_index_parameters(index, parameters)  # type: ignore[arg-type]


def gpu_count() -> int:
    import faiss

    if not (count := faiss.get_num_gpus()):
        raise InputError("retrieval.device=cuda needs faiss-gpu and a GPU")
    return int(count)


def _on_gpu(index: Any, gpu: int, size: int) -> Any:
    import faiss
    import torch

    gpu_count()
    require_room(size, 1, [torch.cuda.mem_get_info(gpu)[0]])
    resources, options = faiss.StandardGpuResources(), faiss.GpuClonerOptions()
    resources.setTempMemory(GPU_SCRATCH_BYTES)
    options.useFloat16 = True
    return faiss.index_cpu_to_gpu(resources, gpu, index, options)
