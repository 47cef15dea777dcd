"""The service over someone else's server of Search-R1's `/retrieve` protocol."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from cas_dist.config import Config, EndpointConfig
from cas_dist.data.corpus import split_contents
from cas_dist.data.records import Passage
from cas_dist.endpoint import Endpoint, read_key
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.retrieval.service import Found, RetrievalService

TOKEN_VARIABLE = "CAS_RETRIEVER_TOKEN"
PROBES = ["the longest river", "who wrote the first novel", "how a vaccine works", "prime numbers"]


class RemoteService(RetrievalService):
    def __init__(self, config: Config) -> None:
        lane = partial(_retrieve, _endpoint(config.retriever))
        super().__init__([lane] * config.retriever.concurrency, config.retrieval)


def server_fingerprint(config: Config) -> str:
    """By what it finds, so that a calibration follows a server that moves, and no other."""
    results = _probe(config.retriever)
    scores = np.concatenate([each.similarities for each in results])
    if config.has_retrieval_threshold and not (scores.any() and all(map(_falls, results))):
        raise InputError(
            f"{config.retriever.url} gives no scores that fall with rank, which calibration "
            "needs; use retrieval.rule=top_k"
        )
    return fingerprint([each.passages[:1] for each in results])


@cache
def _probe(settings: EndpointConfig) -> list[Found]:
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        return thread.submit(asyncio.run, _retrieve(_endpoint(settings), PROBES, 3)).result()


def _falls(found: Found) -> bool:
    return bool((np.diff(found.similarities) <= 0).all())


def _endpoint(settings: EndpointConfig) -> Endpoint:
    token = read_key(TOKEN_VARIABLE)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return Endpoint(f"{settings.url}", headers, token, settings, cache=None)


async def _retrieve(server: Endpoint, queries: list[str], k: int) -> list[Found]:
    def read(reply: Any) -> list[Found]:
        return [_found(hits[:k]) for _, hits in zip(queries, reply["result"], strict=True)]

    # `cas serve` must not truncate, since this job calibrates for itself.
    body = {"queries": queries, "topk": k, "return_scores": True, "calibrated": False}
    return list(await server.post(body, read))


def _found(hits: list[dict[str, Any]]) -> Found:
    passages = []
    for document in (hit["document"] for hit in hits):
        if "contents" in document:
            title, text = split_contents(document["contents"])
        else:
            title, text = document.get("title") or "", document["text"]
        passages.append(Passage(str(document.get("id", fingerprint(title, text))), title, text))
    return Found(tuple(passages), np.array([hit.get("score", 0) for hit in hits], np.float32))
