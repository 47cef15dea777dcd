"""A user's own tool or reward, named as `module:function`."""

import asyncio
import inspect
import pkgutil
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from cas_dist.errors import InputError


def is_plugin(name: str) -> bool:
    return ":" in name


def load_plugin(name: str, setting: str) -> Callable[[Any], Any]:
    # `python -m cas_dist` looks in the working folder, and `cas` should be the same program.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        function: Callable[[Any], Any] = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(f"{setting}={name} cannot be loaded: {error!r}") from error
    if not callable(function):
        raise InputError(f"{setting}={name} is not a function")
    return function


async def call_plugin(
    function: Callable[[Any], Any], argument: Any, threads: Executor | None = None
) -> Any:
    """Off the event loop, so that a plain function that waits holds up no other episode."""
    value = await asyncio.get_running_loop().run_in_executor(threads, function, argument)
    return await value if inspect.isawaitable(value) else value
