"""Actors on CPUs keep the memory that they free, so their heaps would slowly fill with holes."""

import ctypes

STEPS_BETWEEN_TRIMS = 8  # the step after a trim has to fault its pages in again


def trim_heap_at_times(step: int) -> None:
    if step and step % STEPS_BETWEEN_TRIMS == 0:
        ctypes.CDLL(None).malloc_trim(0)
