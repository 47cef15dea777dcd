"""The service over an index: an encoder, and replicas of its shards."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from cas_dist.config import RetrievalConfig
from cas_dist.data.records import Passage
from cas_dist.errors import InputError
from cas_dist.retrieval.encoder import Encoder, Vectors, encoder_input
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.service import Found, RetrievalService
from cas_dist.retrieval.shard import Hits, Shard, gpu_count, merge_hits, require_room, shard_bytes

ENCODER_TOLERANCE = 0.001

SearchShard = Callable[[Vectors, int], Awaitable[Hits]]
Replica = Sequence[SearchShard]


class DenseService(RetrievalService):
    def __init__(self, folder: Path, replicas: Sequence[Replica], config: RetrievalConfig) -> None:
        self._index, self._lanes = Index(folder), [partial(self._search, each) for each in replicas]
        self._encode = Encoder(self._index.manifest.encoder, config.device).encode
        self._thread = ThreadPoolExecutor(1)  # a tokenizer serves one caller at a time
        super().__init__(self._lanes, config)

    async def check(self) -> None:
        """Confirm that the encoder is still the one that made the vectors, and the shards live."""
        manifest, passage = self._index.manifest, self._index.passages[0]
        [vector] = await self._run(self._encode, [encoder_input(passage)], manifest.passage_prefix)
        stored = self._index.vectors[0]
        agreement = vector @ stored if vector.shape == stored.shape else 0
        if abs(agreement - manifest.agreement) > ENCODER_TOLERANCE:
            raise InputError(f"the encoder {manifest.encoder} has changed since it built the index")
        await asyncio.gather(*(lane([passage.title], 1) for lane in self._lanes))

    async def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        return self._index.passages.find(ids)

    async def _search(self, shards: Replica, queries: list[str], k: int) -> list[Found]:
        vectors = await self._run(self._encode, queries, self._index.manifest.query_prefix)
        hits = merge_hits(await asyncio.gather(*(shard(vectors, k) for shard in shards)), k)
        return list(await self._run(self._fetch, hits))

    def _fetch(self, hits: Hits) -> list[Found]:
        return [
            Found(self._index.passages.at(rows[rows >= 0]), similarities[rows >= 0])
            for similarities, rows in zip(*hits, strict=True)
        ]

    async def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))


def local_service(folder: Path, config: RetrievalConfig) -> DenseService:
    """The service with its shards in this process."""
    count, gpus = config.shards * config.replicas, gpu_count() if config.device == "cuda" else 0
    if not gpus:
        require_room(shard_bytes(Index(folder), config), count, [psutil.virtual_memory().available])
    shards = [
        _in_own_thread(folder, n % config.shards, config, n % gpus if gpus else None)
        for n in range(count)
    ]
    return DenseService(folder, replicas_of(shards, config), config)


def replicas_of(shards: Sequence[SearchShard], config: RetrievalConfig) -> list[Replica]:
    return [shards[n : n + config.shards] for n in range(0, len(shards), config.shards)]


def _in_own_thread(*arguments: Any) -> SearchShard:
    thread = ThreadPoolExecutor(1)
    shard = thread.submit(Shard, *arguments).result()
    return lambda queries, k: asyncio.wrap_future(thread.submit(shard.search, queries, k))
