"""SIGTERM and Ctrl-C, held back until the run can be saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from cas_dist.errors import ActorLost, Stopped


class StopRequest:
    def __init__(self) -> None:
        self._signal: int | None = None

    def check(self) -> None:
        if self._signal is not None:
            raise Stopped(self._signal)

    def note(self, number: int, frame: FrameType | None) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self._signal = number


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Raises `Stopped` at the end, if a signal came."""
    request = StopRequest()
    handlers = {each: signal.signal(each, request.note) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield request
        request.check()
    except ActorLost:
        request.check()  # the signal may have reached the actors too, and then none should restart
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
