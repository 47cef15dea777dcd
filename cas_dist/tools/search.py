"""The search tool: a call to the retrieval service, and the record of what it showed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from cas_dist.data.records import Question
from cas_dist.episode import Search
from cas_dist.errors import RunError
from cas_dist.retrieval.service import Pool
from cas_dist.rewards import normalize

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


def record_search(
    question: Question, earlier: Sequence[Search], query: str, pool: Pool, shown: int
) -> Search:
    """Label a search. It is covered when it shows evidence that is new to the episode."""
    seen = {id for search in earlier for id in search.passage_ids[: search.shown]}
    if question.gold_passage_ids:
        evidence_left = not seen.issuperset(question.gold_passage_ids)
    else:
        evidence_left = question.has_evidence_labels and not any(s.covered for s in earlier)
    repeated = any(normalize(query) == normalize(search.query) for search in earlier)
    labelled = evidence_left and not repeated
    ranks = (
        rank
        for rank, passage in enumerate(pool.passages)
        if passage.id not in seen and question.is_evidence(passage)
    )
    return Search(
        query=query,
        passage_ids=tuple(passage.id for passage in pool.passages),
        similarities=pool.similarities,
        shown=shown,
        dropped=pool.shown - shown,
        labelled=labelled,
        evidence_rank=next(ranks, None) if labelled else None,
    )
