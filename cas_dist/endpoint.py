"""Calls to an outside JSON service: cached on disk, bounded in retries, and silent on the key."""

import asyncio
import os
import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from aiolimiter import AsyncLimiter

from cas_dist.config import EndpointConfig
from cas_dist.errors import InputError, ServiceError
from cas_dist.hashing import fingerprint
from cas_dist.storage import read_record, write_record

RETRIED_STATUSES = {408, 429, 500, 502, 503, 504}
FIRST_WAIT_S, MAX_WAIT_S = 0.5, 30.0


@dataclass(frozen=True)
class Reply:
    value: Any


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has")
    return key


class Endpoint:
    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        key: str,
        limits: EndpointConfig,
        cache: Path | None,
    ) -> None:
        """`key` is the secret within `headers`, which is kept out of messages."""
        self._url, self._key, self._limits, self._cache = url, key, limits, cache
        self._client = httpx.AsyncClient(headers=headers, timeout=None)
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._pace = AsyncLimiter(1, 1 / limits.rate_per_s) if limits.rate_per_s else nullcontext()
        self._in_flight: dict[str, asyncio.Task[Any]] = {}

    async def post(self, body: dict[str, Any], read: Callable[[Any], Any]) -> Any:
        """What `read` makes of the reply. Equal requests are sent once; failures are not kept."""
        if self._cache is None:
            return await self._fetch(body, read, None)
        name = fingerprint(self._url, body)
        if (file := self._cache / name[:2] / f"{name}.json").exists():
            return read_record(file, Reply).value
        if name not in self._in_flight:
            self._in_flight[name] = task = asyncio.create_task(self._fetch(body, read, file))
            task.add_done_callback(lambda _: self._in_flight.pop(name))
        return await asyncio.shield(self._in_flight[name])

    async def _fetch(
        self, body: dict[str, Any], read: Callable[[Any], Any], file: Path | None
    ) -> Any:
        async with self._slots:
            response = await self._send(body)
        try:
            value = read(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._error("a reply that cannot be read", response.text) from None
        if file:
            write_record(file, Reply(value))
        return value

    async def _send(self, body: dict[str, Any]) -> httpx.Response:
        wait = 0.0
        for attempt in range(self._limits.retries + 1):
            await asyncio.sleep(min(wait, MAX_WAIT_S))
            wait = FIRST_WAIT_S * 2**attempt * random.uniform(0.5, 1)
            try:
                async with self._pace, asyncio.timeout(self._limits.timeout_s):
                    response = await self._client.post(self._url, json=body)
            except (httpx.RequestError, TimeoutError) as error:
                failure = self._error(f"no reply ({type(error).__name__})")
                continue
            if response.is_success:
                return response
            failure = self._error(f"status {response.status_code}", response.text)
            if response.status_code not in RETRIED_STATUSES:
                break
            if (asked := response.headers.get("retry-after", "")).isdecimal():
                wait = float(asked)
        raise failure

    def _error(self, what: str, text: str = "") -> ServiceError:
        text = text.replace(self._key, "[key]") if self._key else text
        return ServiceError(f"{self._url} gave {what}" + (f": {text[:200]!r}" if text else ""))
