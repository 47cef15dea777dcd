"""Telling a collapse from a bad step."""

from collections.abc import Sequence

import numpy as np

from cas_dist.config import GuardConfig
from cas_dist.evaluation.metrics import Summary

WATCHED = ("exact_match", "valid")
MIN_SUCCESSES = 20  # questions in the best stretch; with fewer, chance alone could fall as far


def collapse(
    history: Sequence[Summary], config: GuardConfig, questions_per_step: int
) -> str | None:
    """What has stayed far below its best stretch, in each of the last steps."""
    length = config.patience
    if length is None or len(history) < 2 * length:
        return None
    for name in WATCHED:
        values = np.array([row[name] or 0.0 for row in history])
        peak = np.convolve(values[:-length], np.ones(length) / length, "valid").max()
        is_sure = peak * length * questions_per_step >= MIN_SUCCESSES
        if is_sure and values[-length:].max() < config.floor * peak:
            return (
                f"{name} fell from {peak:.1%} to {values[-length:].mean():.1%} for {length} steps"
            )
    return None
