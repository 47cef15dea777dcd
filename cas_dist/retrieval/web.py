"""Web search through Serper. It gives no scores, so the encoder scores its snippets."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import Config
from cas_dist.data.records import Passage
from cas_dist.endpoint import Endpoint, read_key
from cas_dist.errors import InputError
from cas_dist.retrieval.binding import manifest_of
from cas_dist.retrieval.encoder import Encoder, encoder_input
from cas_dist.retrieval.service import Pool, set_rule

KEY_VARIABLE = "SERPER_API_KEY"


def serper_key() -> str:
    if key := read_key(KEY_VARIABLE):
        return key
    raise InputError(f"tool=web needs {KEY_VARIABLE} in the environment of every node")


class WebService:
    """One serves the whole job, so that one rate limit holds."""

    def __init__(self, config: Config) -> None:
        key, url = serper_key(), f"{config.web.url}".rstrip("/") + "/search"
        self._serper = Endpoint(url, {"X-API-KEY": key}, key, config.web, Path(config.cache, "web"))
        self._config, self._manifest = config.retrieval, manifest_of(config)
        self._encode = Encoder(self._manifest.encoder, "cpu").encode
        self._thread = ThreadPoolExecutor(1)

    async def check(self) -> None:
        """It has started. A trial search would cost a credit."""

    async def search(self, query: str, threshold: float) -> Pool:
        size = self._config.pool_size
        results = await self._serper.post({"q": query, "num": size}, _organic)
        found = [Passage(*result) for result in results[:size]]
        scores = await asyncio.wrap_future(self._thread.submit(self._score, query, found))
        order = np.argsort(-scores, kind="stable")
        shown = set_rule(self._config).size(scores[order], threshold)
        return Pool(tuple(found[rank] for rank in order), scores[order], shown)

    async def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        return {}

    def _score(self, query: str, found: list[Passage]) -> NDArray[np.float32]:
        if not found:
            return np.empty(0, np.float32)
        [asked] = self._encode([query], self._manifest.query_prefix)
        snippets = self._encode(list(map(encoder_input, found)), self._manifest.passage_prefix)
        return np.asarray(snippets @ asked)


def _organic(reply: dict[str, Any]) -> list[list[str]]:
    return [
        [str(result.get(name) or "") for name in ("link", "title", "snippet")]
        for result in reply.get("organic") or []
    ]
