"""Adaptive prediction sets (APS) over a pool of passages in score order."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax


def aps_scores(similarities: ArrayLike, temperature: float) -> NDArray[np.float64]:
    """For each passage, the probability mass of those ranked above it."""
    mass = softmax(np.asarray(similarities, dtype=float) / temperature)
    return np.concatenate(([0.0], np.cumsum(mass[:-1]))).clip(max=1.0)


def aps_set_size(similarities: ArrayLike, temperature: float, threshold: float) -> int:
    """How many passages to show: those that score at most `threshold`, and at least one."""
    return max(1, int((aps_scores(similarities, temperature) <= threshold).sum()))
