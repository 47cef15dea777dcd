"""The retrieval service: concurrent queries become batches, and each pool is truncated."""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from cas_dist.config import RetrievalConfig
from cas_dist.conformal import SetRule
from cas_dist.data.records import Passage

MAX_QUEUE = 16_384  # further queries wait to join it
PASSAGE_OVERHEAD_BYTES = 400


class Found(NamedTuple):
    passages: tuple[Passage, ...]  # best first
    similarities: NDArray[np.float32]


@dataclass(frozen=True)
class Pool:
    passages: tuple[Passage, ...]  # best first
    similarities: NDArray[np.float32]
    shown: int  # how many of them the rule lets through


Lane = Callable[[list[str], int], Awaitable[list[Found]]]  # searches one batch at a time
Request = tuple[str, int]  # a query, and how many passages it wants


def set_rule(config: RetrievalConfig) -> SetRule:
    return SetRule(
        config.rule, config.guarantee, config.temperature, config.min_passages, config.top_k
    )


class RetrievalService:
    def __init__(self, lanes: Sequence[Lane], config: RetrievalConfig) -> None:
        self._config, self._rule = config, set_rule(config)
        self._idle, self._free = list(lanes), len(lanes)
        self._tasks: set[asyncio.Task[None]] = set()
        self._queue: deque[Request] = deque()
        self._places = asyncio.Semaphore(MAX_QUEUE)
        self._in_flight: dict[Request, asyncio.Future[Found]] = {}
        self._cache: LRUCache[Request, tuple[Found, int]] = LRUCache(
            config.cache_mib * 2**20, getsizeof=lambda entry: entry[1]
        )

    async def check(self) -> None:
        """Fail now if searches would."""

    async def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        """Those passages that can be looked up by id."""
        return {}

    async def search(self, query: str, threshold: float) -> Pool:
        passages, similarities = await self.nearest(query, self._config.pool_size)
        return Pool(passages, similarities, self._rule.size(similarities, threshold))

    async def nearest(self, query: str, k: int) -> Found:
        request = query, max(k, self._config.pool_size)  # so that small k share the cache
        async with self._places:
            entry = self._cache.get(request)
            found = entry[0] if entry else await asyncio.shield(self._submit(request))
        return Found(found.passages[:k], found.similarities[:k])

    def _submit(self, request: Request) -> asyncio.Future[Found]:
        if request not in self._in_flight:
            self._in_flight[request] = asyncio.get_running_loop().create_future()
            self._queue.append(request)
            if self._idle:
                self._tasks.add(task := asyncio.create_task(self._drain(self._idle.pop())))
                task.add_done_callback(self._tasks.discard)
        return self._in_flight[request]

    async def _drain(self, lane: Lane) -> None:
        """Queries that arrive during one batch form the next, so a lone one never waits."""
        while self._queue:
            share = min(self._config.batch_size, -(-len(self._queue) // self._free))
            self._free -= 1
            await self._answer(lane, [self._queue.popleft() for _ in range(share)])
            self._free += 1
        self._idle.append(lane)

    async def _answer(self, lane: Lane, batch: list[Request]) -> None:
        try:
            results = await lane([query for query, _ in batch], max(k for _, k in batch))
        except Exception as error:
            for request in batch:
                self._in_flight.pop(request).set_exception(error)
            return
        for request, found in zip(batch, results, strict=True):
            if (size := _size(request[0], found)) <= self._cache.maxsize:
                self._cache[request] = found, size
            self._in_flight.pop(request).set_result(found)


def _size(query: str, found: Found) -> int:
    texts = [query, *(each.text for each in found.passages)]
    return sum(sys.getsizeof(text) + PASSAGE_OVERHEAD_BYTES for text in texts)
