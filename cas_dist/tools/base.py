"""A tool takes the policy's request and q̂, and gives a pool of passages or a text."""

import asyncio
from collections.abc import Awaitable, Callable

from cas_dist.errors import RunError
from cas_dist.retrieval.service import Pool

Retrieve = Callable[[str, float], Awaitable[Pool]]
Tool = Callable[[str, float], Awaitable[Pool | str]]

GAP = "…"


class ToolError(RunError):
    """The tool gave no result, through no fault of the policy."""


class Guarded:
    """Turns a tool's exceptions and delays into `ToolError`. Waiting for a slot is no delay."""

    def __init__(self, tool: Tool, timeout_s: float, slots: int) -> None:
        self._tool, self._timeout_s, self._slots = tool, timeout_s, asyncio.Semaphore(slots)

    async def __call__(self, request: str, threshold: float) -> Pool | str:
        try:
            async with self._slots, asyncio.timeout(self._timeout_s):
                return await self._tool(request, threshold)
        except TimeoutError as error:
            raise ToolError(f"no result within tool.timeout_s={self._timeout_s:g}") from error
        except Exception as error:
            raise ToolError(repr(getattr(error, "cause", error))) from error


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends."""
    if len(text) <= limit:
        return text
    tail = max(0, limit - 1) // 2
    return (text[: limit - 1 - tail] + GAP + text[len(text) - tail :]) if limit else ""
