"""The search tool: a call to the retrieval service, with a time limit."""

import asyncio
from collections.abc import Awaitable, Callable

from cas_dist.errors import RunError
from cas_dist.retrieval.service import Pool

Retrieve = Callable[[str, float], Awaitable[Pool]]  # from a query and q̂


class ToolError(RunError):
    """The tool gave no result, through no fault of the policy."""


class SearchTool:
    def __init__(self, retrieve: Retrieve, timeout_s: float) -> None:
        self._retrieve = retrieve
        self._timeout_s = timeout_s

    async def __call__(self, query: str, threshold: float) -> Pool:
        try:
            return await asyncio.wait_for(self._retrieve(query, threshold), self._timeout_s)
        except TimeoutError as error:
            raise ToolError(f"no result within tool.timeout_s={self._timeout_s:g}") from error
        except Exception as error:
            raise ToolError(repr(getattr(error, "cause", error))) from error
