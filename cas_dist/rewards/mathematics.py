"""Equality of mathematical answers, in processes that are killed when they take too long."""

import asyncio
import logging
import multiprocessing
import resource
from collections.abc import Sequence

from pebble import ProcessExpired, ProcessPool

WORKERS = 2
SPARE_MEMORY = 2**30


class MathChecker:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        # Forking would copy an engine and its threads' locks.
        self._pool = ProcessPool(
            WORKERS,
            initializer=_prepare,
            context=multiprocessing.get_context("spawn"),
        )

    async def __call__(self, answer: str, golds: Sequence[str]) -> bool:
        """An answer that cannot be checked in time is wrong."""
        if answer in golds or not (answer and golds):
            return answer in golds
        check = self._pool.schedule(equal, [answer, golds], timeout=self._timeout_s)
        try:
            return bool(await asyncio.wrap_future(check))
        except (TimeoutError, ProcessExpired):
            return False


def equal(answer: str, golds: Sequence[str]) -> bool:
    """With no time limit: math-verify's own needs the main thread, and cannot stop native code."""
    from math_verify import parse, verify

    given, *wanted = (parse(rf"\boxed{{{text}}}", parsing_timeout=0) for text in (answer, *golds))
    return any(verify(gold, given, timeout_seconds=None) for gold in wanted)


def _prepare() -> None:
    import psutil

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    equal(r"\frac{1}{2}", ["0.5"])  # the parser's slow first use must not count against an answer
    limit = psutil.Process().memory_info().vms + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
