"""The retrieval service: concurrent queries become batches, and each pool is truncated."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import RetrievalConfig
from cas_dist.conformal import KEEP_POOL, SetRule
from cas_dist.data.records import Passage
from cas_dist.errors import InputError
from cas_dist.retrieval.encoder import Encoder, Vectors
from cas_dist.retrieval.index import Index, encoder_input
from cas_dist.retrieval.shard import Hits, Shard, merge_hits

SAME_ENCODER_SIMILARITY = 0.999

SearchShard = Callable[[Vectors, int], Awaitable[Hits]]


@dataclass(frozen=True)
class Pool:
    passages: tuple[Passage, ...]  # best first
    similarities: NDArray[np.float32]
    shown: int  # how many of them the rule lets through


def set_rule(config: RetrievalConfig) -> SetRule:
    return SetRule(
        config.rule, config.guarantee, config.temperature, config.min_passages, config.top_k
    )


class RetrievalService:
    def __init__(
        self, folder: Path, shards: Sequence[SearchShard], config: RetrievalConfig
    ) -> None:
        self._index = Index(folder)
        self._encode = Encoder(self._index.manifest.encoder, "cpu")
        self._shards = shards
        self._config = config
        self._waiting: dict[str, asyncio.Future[Hits]] = {}
        self._server: asyncio.Task[None] | None = None

    async def check(self) -> None:
        """Confirm that the encoder is still the one that made the vectors, and the shards live."""
        manifest = self._index.manifest
        [passage] = self._index.passages([0])
        [vector] = self._encode([encoder_input(passage)], manifest.passage_prefix)
        stored = self._index.vectors[0]
        if vector.shape != stored.shape or vector @ stored < SAME_ENCODER_SIMILARITY:
            raise InputError(f"the encoder {manifest.encoder} has changed since it built the index")
        await self.search(passage.text, KEEP_POOL)

    async def search(self, query: str, threshold: float) -> Pool:
        if query not in self._waiting:
            self._waiting[query] = asyncio.get_running_loop().create_future()
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        similarities, rows = await asyncio.shield(self._waiting[query])
        shown = set_rule(self._config).size(similarities, threshold)
        return Pool(self._index.passages(rows), similarities, shown)

    async def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        return self._index.find(ids)

    async def _serve(self) -> None:
        """Queries that arrive during one batch form the next, so a lone one never waits."""
        while queries := list(islice(self._waiting, self._config.batch_size)):
            try:
                similarities, rows = await self._search_batch(queries)
            except Exception as error:
                for query in queries:
                    self._waiting.pop(query).set_exception(error)
            else:
                for number, query in enumerate(queries):
                    self._waiting.pop(query).set_result(Hits(similarities[number], rows[number]))

    async def _search_batch(self, queries: list[str]) -> Hits:
        vectors = await asyncio.to_thread(self._encode, queries, self._index.manifest.query_prefix)
        k = self._config.pool_size
        return merge_hits(await asyncio.gather(*(shard(vectors, k) for shard in self._shards)), k)


def local_service(folder: Path, config: RetrievalConfig) -> RetrievalService:
    """The service with its shards in this process."""
    shards = [Shard(folder, number, config.shards) for number in range(config.shards)]
    return RetrievalService(folder, [partial(_in_thread, shard) for shard in shards], config)


async def _in_thread(shard: Shard, queries: Vectors, k: int) -> Hits:
    return await asyncio.to_thread(shard.search, queries, k)
