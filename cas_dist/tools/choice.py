"""The tool that the settings name."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cas_dist.config import Config
from cas_dist.plugins import call_plugin, load_plugin
from cas_dist.tools.base import Guarded, Retrieve, Tool, shorten
from cas_dist.tools.sandbox import Sandbox

SEARCHES_IN_FLIGHT = 10_000  # the retrieval service batches them
PLUGIN_CALLS_IN_FLIGHT = 32


def make_tool(config: Config, retrieve: Retrieve | None) -> Tool:
    settings, timeout_s = config.tool, config.tool.timeout_s
    if retrieve is not None:
        if config.searches_index:  # a shard that has died may take minutes to load again
            timeout_s = config.cluster.timeout_s
        return Guarded(retrieve, timeout_s, settings.concurrency or SEARCHES_IN_FLIGHT)
    function: Callable[[str], Any]
    if settings.name == "none":
        function, slots = str, 1  # the protocol never calls it
    elif settings.name == "python":
        sandbox = Sandbox(config.python)
        function, slots = sandbox.run, len(os.sched_getaffinity(0))
        timeout_s += sandbox.wall_s  # a slow program is the policy's doing, and no failure
    else:
        function, slots = load_plugin(settings.name, "tool"), PLUGIN_CALLS_IN_FLIGHT
    slots = settings.concurrency or slots
    threads = ThreadPoolExecutor(slots)

    async def tool(request: str, threshold: float) -> str:
        output = await call_plugin(function, request, threads)
        if not isinstance(output, str):
            raise TypeError(f"the tool returned {type(output).__name__}, and not text")
        return shorten(output, settings.max_chars)

    return Guarded(tool, timeout_s, slots)
